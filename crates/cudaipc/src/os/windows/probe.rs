//! The file that a publisher keeps at its address, which tells of it without waking it.

use std::fs::{self, File, OpenOptions};
use std::io::{self, ErrorKind, Read, Write};
use std::os::windows::fs::OpenOptionsExt;
use std::path::Path;
use std::time::Duration;

use windows_sys::Win32::Foundation::{ERROR_ACCESS_DENIED, ERROR_SHARING_VIOLATION};
use windows_sys::Win32::Storage::FileSystem::{
    FILE_FLAG_DELETE_ON_CLOSE, FILE_SHARE_DELETE, FILE_SHARE_READ,
};

use super::handle::code;
use crate::os::new_token;
use crate::{Address, Result};

/// The file has these words, and then 16 hex digits that tell it from any other.
const HEADING: &str = "cudaipc stream ";
const FILE_BYTES: usize = HEADING.len() + 16;

impl Address {
    /// Makes the file. It cannot be removed while it is open, and Windows removes it when it is
    /// closed, even if this process is killed. The caller owns the address.
    pub(super) fn create_file(&self, path: &Path) -> Result<File> {
        let mut options = OpenOptions::new();
        options.write(true).create_new(true);
        options.share_mode(FILE_SHARE_READ).custom_flags(FILE_FLAG_DELETE_ON_CLOSE);
        let create = || {
            // One is left only when the machine loses power.
            if self.socket_file().is_some() {
                fs::remove_file(path)?;
            }
            let mut file = options.open(path)?;
            file.write_all(format!("{HEADING}{:016x}", new_token()).as_bytes()).map(|()| file)
        };
        // The last publisher's file stays for as long as anybody is still looking at it.
        let may_pass = |error: &io::Error| {
            matches!(code(error), ERROR_ACCESS_DENIED | ERROR_SHARING_VIOLATION) && !path.is_dir()
        };
        let mut outcome = create();
        for _ in 0..20 {
            if outcome.as_ref().is_err_and(may_pass) {
                std::thread::sleep(Duration::from_millis(10));
                outcome = create();
            }
        }
        outcome.map_err(|error| match error.kind() {
            ErrorKind::NotFound => self
                .unusable("its directory does not exist; create that, or choose another address"),
            _ if path.exists() => self.unusable(
                "something that is not a stream is there; move it, or choose another address",
            ),
            _ => self.unusable(format!(
                "{error}; choose a name that a file may have, in a folder that this user can write"
            )),
        })
    }

    /// Tells the file that is there from any that replaces it.
    pub(crate) fn socket_file(&self) -> Option<u64> {
        let path = self.path()?;
        path.metadata().ok().filter(|it| it.is_file() && it.len() == FILE_BYTES as u64)?;
        let mut text = [0; FILE_BYTES];
        File::open(path).ok()?.read_exact(&mut text).ok()?;
        u64::from_str_radix(str::from_utf8(&text).ok()?.strip_prefix(HEADING)?, 16).ok()
    }

    /// Whether its file is just as a publisher makes it.
    pub(crate) fn has_our_lock(&self) -> bool {
        self.socket_file().is_some()
    }

    /// Whether it has such a file, and a process has that open for writing.
    pub(crate) fn may_have_publisher(&self) -> bool {
        let mut options = OpenOptions::new();
        options.read(true).share_mode(FILE_SHARE_READ | FILE_SHARE_DELETE);
        let is_held =
            |path| options.open(path).is_err_and(|it| code(&it) == ERROR_SHARING_VIOLATION);
        self.has_our_lock() && self.path().is_some_and(is_held)
    }
}
