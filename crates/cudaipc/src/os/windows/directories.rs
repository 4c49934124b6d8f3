//! Hearing of files that are created in a directory or deleted from it.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::fs::{self, OpenOptions};
use std::io;
use std::os::windows::fs::OpenOptionsExt;
use std::os::windows::io::AsRawHandle;
use std::path::{Path, PathBuf};
use std::ptr::null_mut;
use std::sync::Arc;

use windows_sys::Win32::Foundation::{ERROR_IO_PENDING, ERROR_NOTIFY_ENUM_DIR, SetLastError};
use windows_sys::Win32::Storage::FileSystem::{
    FILE_FLAG_BACKUP_SEMANTICS, FILE_FLAG_OVERLAPPED, FILE_LIST_DIRECTORY,
    FILE_NOTIFY_CHANGE_DIR_NAME, FILE_NOTIFY_CHANGE_FILE_NAME, ReadDirectoryChangesW,
};

use super::handle::{AsHandle, BorrowedHandle, Handle, code};
use super::place::default_folder;
use super::port;
use super::signal::Signal;
use crate::sync::Mutex;
use crate::{Error, Result};

/// A set of watched directories. It has input while it has changes to tell.
pub(crate) struct Directories(Arc<Watches>);

struct Watches {
    signal: Signal,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    open: BTreeMap<i32, (PathBuf, Handle)>,
    changed: BTreeSet<i32>,
    last_number: i32,
}

impl Directories {
    pub(crate) fn new() -> Result<Self> {
        Ok(Self(Arc::new(Watches { signal: Signal::new()?, state: Mutex::default() })))
    }

    /// Watches the directory of `file`. Gives that directory's number and the file's name.
    pub(crate) fn add(&self, file: &Path) -> Result<(i32, OsString)> {
        let file = std::path::absolute(file).map_err(Error::os("watch a directory"))?;
        let (directory, state) = (file.parent().unwrap_or(&file), &mut *self.0.state.lock());
        let number = match state.open.iter().find(|(_, (path, _))| path == directory) {
            Some((number, _)) => *number,
            None => self.open(state, directory).map_err(Error::os("watch a directory"))?,
        };
        Ok((number, file.file_name().unwrap_or_default().into()))
    }

    fn open(&self, state: &mut State, path: &Path) -> io::Result<i32> {
        if path == default_folder() {
            fs::create_dir_all(path)?;
        }
        let flags = FILE_FLAG_BACKUP_SEMANTICS | FILE_FLAG_OVERLAPPED;
        let directory =
            OpenOptions::new().access_mode(FILE_LIST_DIRECTORY).custom_flags(flags).open(path);
        let directory = Handle::from(directory?);
        port::register(&directory)?;
        state.last_number = state.last_number % (i32::MAX - 1) + 1;
        self.0.watch(state.last_number, &directory)?;
        state.open.insert(state.last_number, (path.into(), directory));
        Ok(state.last_number)
    }

    /// Closing a directory ends the wait for its changes.
    pub(crate) fn remove(&self, directory: i32) {
        self.0.state.lock().open.remove(&directory);
    }

    /// The directories that have changed. No file is named, since Windows has several spellings for
    /// each, so any may have changed.
    pub(crate) fn changes(&self) -> Vec<(i32, Option<OsString>)> {
        let mut state = self.0.state.lock();
        self.0.signal.set_input(false);
        std::mem::take(&mut state.changed).into_iter().map(|number| (number, None)).collect()
    }
}

impl Watches {
    /// Waits for the next change.
    fn watch(self: &Arc<Self>, number: i32, directory: &Handle) -> io::Result<()> {
        let names = FILE_NOTIFY_CHANGE_FILE_NAME | FILE_NOTIFY_CHANGE_DIR_NAME;
        let (directory, this) = (directory.as_raw_handle(), self.clone());
        // SAFETY: it is one overlapped call on a registered file, and the allocator aligns the
        // buffer well enough. Unlike others, this call succeeds once it is queued.
        unsafe {
            let begin = |to: *mut u8, len, it| {
                let none = null_mut();
                if ReadDirectoryChangesW(directory, to.cast(), len, 0, names, none, it, None) != 0 {
                    SetLastError(ERROR_IO_PENDING);
                }
                0
            };
            port::start(vec![0; 1024], begin, move |it| this.on_change(number, it)).map(drop)
        }
    }

    fn on_change(self: &Arc<Self>, number: i32, outcome: io::Result<()>) {
        let mut state = self.state.lock();
        let Some((_, directory)) = state.open.get(&number) else { return };
        // It fails once the directory has been deleted, and a new one may then take its path. Having
        // more changes than the buffer holds is no failure.
        let is_alive =
            outcome.is_ok() || outcome.is_err_and(|it| code(&it) == ERROR_NOTIFY_ENUM_DIR);
        if !is_alive || self.watch(number, directory).is_err() {
            state.open.remove(&number);
        }
        state.changed.insert(number);
        self.signal.set_input(true);
    }
}

impl AsHandle for Directories {
    fn handle(&self) -> BorrowedHandle<'_> {
        self.0.signal.handle()
    }
}
