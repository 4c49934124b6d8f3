//! Claiming an address, and accepting the subscribers that open its pipe.

use std::collections::{BTreeMap, VecDeque};
use std::fs::{self, File};
use std::io;
use std::os::windows::io::AsRawHandle;
use std::sync::Arc;

use windows_sys::Win32::Foundation::{ERROR_ACCESS_DENIED, ERROR_ALREADY_EXISTS};
use windows_sys::Win32::Storage::FileSystem::{FILE_FLAG_OVERLAPPED, PIPE_ACCESS_DUPLEX};
use windows_sys::Win32::System::Pipes::{
    ConnectNamedPipe, CreateNamedPipeW, PIPE_REJECT_REMOTE_CLIENTS, PIPE_TYPE_BYTE,
    PIPE_UNLIMITED_INSTANCES,
};
use windows_sys::Win32::System::Threading::{CreateMutexW, OpenProcess, PROCESS_DUP_HANDLE};

use super::handle::{AsHandle, BorrowedHandle, Handle, code, opened, wide};
use super::place::default_folder;
use super::port;
use super::signal::Signal;
use super::socket::{PIPE_BYTES, Socket};
use super::users::{Credentials, ONE_USER, User};
use crate::sync::Mutex;
use crate::{Access, Address, Error, Result};

/// How many subscribers can connect before any is accepted. Each needs an instance of the pipe.
const BACKLOG: usize = 16;

pub(crate) struct Listener {
    // Dropped in this order, so that the pipe and the file go while the address is still ours.
    backlog: Arc<Backlog>,
    _file: Option<File>,
    /// The pipe cannot serve as this, since a stopped publisher keeps its connections for a while.
    _claim: Handle,
    pipe: Vec<u16>,
}

struct Backlog {
    /// It has input while there is something for `accept` to do.
    signal: Signal,
    instances: Mutex<Instances>,
}

#[derive(Default)]
struct Instances {
    listening: BTreeMap<u64, Handle>,
    connected: VecDeque<Handle>,
    made: u64,
}

impl Listener {
    pub(crate) fn bind(address: &Address, access: &Access) -> Result<Self> {
        if *access != Access::default() {
            return Err(Error::Invalid(format!(
                "permissions and a group cannot be set: {ONE_USER}; leave them out"
            )));
        }
        // The names depend on where the folder really is, so it must exist before they are made.
        if address.path().is_some_and(|path| path.starts_with(default_folder())) {
            let _ = fs::create_dir_all(default_folder());
        }
        // The name is the same in every session, as the pipe's is.
        let (user, name) = (User::this()?, wide(format!(r"Global\{}", address.key())));
        // SAFETY: the pointers are valid for the reads, and the handle is new.
        let claim = unsafe { opened(CreateMutexW(&user.only, 0, name.as_ptr())) };
        let claim = match code(&io::Error::last_os_error()) {
            ERROR_ALREADY_EXISTS | ERROR_ACCESS_DENIED => Err(Error::AddressInUse(address.clone())),
            _ => claim.map_err(Error::os("lock the address")),
        }?;
        let backlog = Arc::new(Backlog { signal: Signal::new()?, instances: Mutex::default() });
        let mut this = Self { backlog, _file: None, _claim: claim, pipe: wide(address.pipe()) };
        this.refill(&mut this.backlog.instances.lock()).map_err(|error| match error {
            Error::Os { source, .. } if source.kind() == io::ErrorKind::PermissionDenied => {
                address.unusable("another user has its pipe; choose another address")
            }
            error => error,
        })?;
        // Those who wait for the file must find the pipe ready.
        this._file = address.path().map(|path| address.create_file(path)).transpose()?;
        Ok(this)
    }

    fn refill(&self, instances: &mut Instances) -> Result<()> {
        while instances.listening.len() + instances.connected.len() < BACKLOG {
            let pipe = self.new_instance()?;
            instances.made += 1;
            let (raw, id, backlog) = (pipe.as_raw_handle(), instances.made, self.backlog.clone());
            let on_connected = move |_| {
                let instances = &mut *backlog.instances.lock();
                instances.connected.extend(instances.listening.remove(&id));
                backlog.signal.set_input(true);
            };
            // SAFETY: it is one overlapped call on a registered file.
            match unsafe {
                port::start(Vec::new(), |_, _, it| ConnectNamedPipe(raw, it), on_connected)
            } {
                Ok(Some(_)) => _ = instances.listening.insert(id, pipe),
                // A subscriber has come already, and may have left again. A read will tell.
                _ => instances.connected.push_back(pipe),
            }
        }
        self.backlog.signal.set_input(!instances.connected.is_empty());
        Ok(())
    }

    fn new_instance(&self) -> Result<Handle> {
        let (user, name, size) = (User::this()?, self.pipe.as_ptr(), PIPE_BYTES as u32);
        let access = PIPE_ACCESS_DUPLEX | FILE_FLAG_OVERLAPPED;
        let (mode, most) = (PIPE_TYPE_BYTE | PIPE_REJECT_REMOTE_CLIENTS, PIPE_UNLIMITED_INSTANCES);
        // SAFETY: the pointers are valid for the reads, and the handle is new.
        let pipe = unsafe {
            opened(CreateNamedPipeW(name, access, mode, most, size, size, 0, &user.only))
        };
        let pipe = pipe.map_err(Error::os("create a pipe"))?;
        // Whoever made the first instance has decided who may open all of them.
        if !user.owns(&pipe)? {
            return Err(Error::os("create a pipe")(io::Error::from(
                io::ErrorKind::PermissionDenied,
            )));
        }
        port::register_pipe(&pipe).map_err(Error::os("watch a pipe"))?;
        Ok(pipe)
    }

    /// The next waiting connection, if any.
    pub(crate) fn accept(&self) -> Result<Option<Socket>> {
        let instances = &mut *self.backlog.instances.lock();
        match (instances.connected.pop_front(), self.refill(instances)) {
            // After an error the signal still has input, so the next call tries again.
            (Some(pipe), _) => Socket::accepted(pipe).map(Some),
            (None, refilled) => refilled.map(|()| None),
        }
    }

    /// Its file cannot be deleted or replaced.
    pub(crate) fn is_unreachable(&self) -> bool {
        false
    }

    /// Tells why `peer` may not subscribe, if it may not.
    pub(crate) fn admit(&self, peer: &Credentials) -> Result<(), String> {
        // SAFETY: it is given no pointers, and the handle is new.
        match unsafe { opened(OpenProcess(PROCESS_DUP_HANDLE, 0, peer.pid)) } {
            Err(error) if code(&error) == ERROR_ACCESS_DENIED => Err(format!(
                "Windows does not let the publisher give memory to process {}; if that runs as an \
                 administrator, run the publisher as one too, or neither",
                peer.pid
            )),
            _ => Ok(()),
        }
    }
}

impl Drop for Listener {
    /// Closing an instance ends the wait for its subscriber.
    fn drop(&mut self) {
        *self.backlog.instances.lock() = Instances::default();
    }
}

impl AsHandle for Listener {
    fn handle(&self) -> BorrowedHandle<'_> {
        self.backlog.signal.handle()
    }
}
