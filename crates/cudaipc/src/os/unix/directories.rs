//! Hearing of files that are created in a directory or deleted from it.

use std::ffi::{OsStr, OsString};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rustix::fs::inotify::{self, CreateFlags, WatchFlags};

use super::fork::CloseOnFork;
use crate::{Error, Result};

/// A set of watched directories. It is readable while it has changes to tell.
pub(crate) struct Directories(CloseOnFork);

impl Directories {
    pub(crate) fn new() -> Result<Self> {
        let inotify = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK);
        Ok(Self(CloseOnFork::new(inotify.map_err(Error::os("watch a directory"))?)))
    }

    /// Watches the directory of `file`. Gives that directory's number and the file's name.
    pub(crate) fn add(&self, file: &Path) -> Result<(i32, OsString)> {
        let file = std::path::absolute(file).map_err(Error::os("watch a directory"))?;
        let changes =
            WatchFlags::CREATE | WatchFlags::DELETE | WatchFlags::MOVE | WatchFlags::MOVE_SELF;
        let number = inotify::add_watch(&self.0, file.parent().unwrap_or(&file), changes)
            .map_err(Error::os("watch a directory"))?;
        Ok((number, file.file_name().unwrap_or_default().into()))
    }

    pub(crate) fn remove(&self, directory: i32) {
        let _ = inotify::remove_watch(&self.0, directory);
    }

    /// The directory and the file of each change. With no file, any may have changed. A negative
    /// number stands for every directory.
    pub(crate) fn changes(&self) -> Vec<(i32, Option<OsString>)> {
        let mut buffer = [MaybeUninit::uninit(); 4096];
        let (mut reader, mut changes) = (inotify::Reader::new(&self.0, &mut buffer), Vec::new());
        while let Ok(event) = reader.next() {
            let name = event.file_name().map(|name| OsStr::from_bytes(name.to_bytes()).into());
            changes.push((event.wd(), name));
            if reader.is_buffer_empty() {
                break;
            }
        }
        changes
    }
}

impl AsFd for Directories {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
