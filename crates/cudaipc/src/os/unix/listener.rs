//! Claiming an address: a stale socket is taken over, and anything else is left alone.

use std::fs::{self, File, Metadata, TryLockError};
use std::io::ErrorKind;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::{FileTypeExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;
use rustix::net;

use super::fork::CloseOnFork;
use super::socket::{FLAGS, Socket};
use super::users::Credentials;
use crate::{Access, Address, Error, Result};

pub(crate) struct Listener {
    // Dropped in this order, so that the files go while the lock is still held.
    socket_file: Option<OwnFile>,
    socket: CloseOnFork,
    _lock: Option<Lock>,
    access: Access,
    gid: u32,
}

impl Listener {
    pub(crate) fn bind(address: &Address, access: &Access) -> Result<Self> {
        let gid = access.gid()?;
        let lock = address.path().map(|path| Lock::take(address, path)).transpose()?;
        if let Some(path) = address.path() {
            remove_if_stale(address, path)?;
        }

        let socket = Socket::unconnected()?;
        // The file takes the unbound socket's mode, so it is private from its first instant.
        // A sandbox that ignores this is covered too: nobody can connect before `listen`.
        let _ = rustix::fs::fchmod(&socket, Mode::RUSR | Mode::WUSR);
        net::bind(&socket, &address.to_socket_address()?).map_err(|error| match error {
            Errno::ADDRINUSE => Error::AddressInUse(address.clone()),
            error => cannot_create(address, error),
        })?;
        let socket_file = address.path().and_then(OwnFile::at);
        if let Some(path) = address.path() {
            if access.group.is_some() {
                std::os::unix::fs::lchown(path, None, Some(gid)).map_err(|error| {
                    address.unusable(format!(
                        "it cannot be given to group {gid}: {error}; choose a group of this user"
                    ))
                })?;
            }
            fs::set_permissions(path, fs::Permissions::from_mode(access.permissions))
                .map_err(Error::os("set the socket's permissions"))?;
        }
        net::listen(&socket, libc::SOMAXCONN).map_err(Error::os("listen"))?;
        Ok(Self { socket_file, socket, _lock: lock, access: access.clone(), gid })
    }

    /// The next waiting connection, if any.
    pub(crate) fn accept(&self) -> Result<Option<Socket>> {
        match net::accept_with(&self.socket, FLAGS) {
            Ok(socket) => Ok(Some(Socket(CloseOnFork::new(socket)))),
            Err(Errno::AGAIN | Errno::CONNABORTED | Errno::INTR) => Ok(None),
            Err(error) => Err(Error::os("accept a subscriber")(error)),
        }
    }

    /// Whether its socket file has been deleted or replaced, so that nobody can connect.
    pub(crate) fn is_unreachable(&self) -> bool {
        self.socket_file.as_ref().is_some_and(|file| !file.is_there())
    }

    /// Tells why `peer` may not subscribe, if it may not.
    pub(crate) fn admit(&self, peer: &Credentials) -> Result<(), String> {
        self.access.admit(self.gid, peer)
    }
}

impl AsFd for Listener {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

fn cannot_create(address: &Address, error: Errno) -> Error {
    match error {
        Errno::NOENT | Errno::NOTDIR => {
            address.unusable("its directory does not exist; create that, or choose another address")
        }
        Errno::MFILE | Errno::NFILE => Error::os("create a socket")(error),
        _ => address.unusable(format!(
            "{error}; choose a directory that this user can write, and a name that no other user \
             has left a socket or a .lock file under"
        )),
    }
}

fn remove_if_stale(address: &Address, path: &Path) -> Result<()> {
    let Ok(found) = fs::symlink_metadata(path) else {
        return Ok(());
    };
    if !found.file_type().is_socket() {
        return Err(address.unusable(
            "something that is not a socket is there; move it, or choose another address",
        ));
    }
    // Our lock says that no publisher of ours is there, but other programs take no lock.
    match net::connect(Socket::unconnected()?, &address.to_socket_address()?) {
        Err(Errno::CONNREFUSED | Errno::NOENT) => match fs::remove_file(path) {
            Err(error) if error.kind() != ErrorKind::NotFound => Err(address.unusable(format!(
                "a stale socket there cannot be removed: {error}; choose another address"
            ))),
            _ => Ok(()),
        },
        Err(Errno::ACCESS) => Err(address
            .unusable("another user's socket is there; remove it, or choose another address")),
        _ => Err(Error::AddressInUse(address.clone())),
    }
}

pub(super) fn lock_path(socket: &Path) -> PathBuf {
    let mut path = socket.as_os_str().to_owned();
    path.push(".lock");
    path.into()
}

/// The lock on `<socket>.lock`, which a publisher holds for as long as it owns the address.
struct Lock {
    _path: Option<OwnFile>,
    _file: CloseOnFork,
}

impl Lock {
    fn take(address: &Address, socket: &Path) -> Result<Self> {
        let path = lock_path(socket);
        let flags = OFlags::CREATE | OFlags::CLOEXEC | OFlags::NOFOLLOW | OFlags::NONBLOCK;
        loop {
            let file: File = rustix::fs::open(&path, flags, Mode::RUSR | Mode::WUSR)
                .map_err(|error| cannot_create(address, error))?
                .into();
            file.try_lock().map_err(|error| match error {
                TryLockError::WouldBlock => Error::AddressInUse(address.clone()),
                TryLockError::Error(error) => Error::os("lock the address")(error),
            })?;
            // The last owner may have removed the file between our open and our lock.
            let locked = file.metadata().map_err(Error::os("lock the address"))?;
            if fs::symlink_metadata(&path).is_ok_and(|found| identity(&found) == identity(&locked))
            {
                // A file with content is somebody's data, and stays.
                let is_ours = locked.is_file() && locked.len() == 0;
                let path = is_ours.then(|| OwnFile::at(&path)).flatten();
                return Ok(Self { _path: path, _file: CloseOnFork::new(file) });
            }
        }
    }
}

/// A file that we remove when done, unless another has taken its place.
struct OwnFile {
    path: PathBuf,
    identity: (u64, u64),
    /// A forked child must not remove what its parent still uses.
    owner: u32,
}

impl OwnFile {
    fn at(path: &Path) -> Option<Self> {
        Some(Self {
            path: std::path::absolute(path).ok()?,
            identity: identity(&fs::symlink_metadata(path).ok()?),
            owner: std::process::id(),
        })
    }

    fn is_there(&self) -> bool {
        fs::symlink_metadata(&self.path).is_ok_and(|found| identity(&found) == self.identity)
    }
}

impl Drop for OwnFile {
    fn drop(&mut self) {
        if self.owner == std::process::id() && self.is_there() {
            let _ = fs::remove_file(&self.path);
        }
    }
}

fn identity(file: &Metadata) -> (u64, u64) {
    (file.dev(), file.ino())
}
