//! Telling whether a publisher is at a path, without waking it or speaking to any other program.

use std::fs::{self, Metadata};
use std::os::unix::fs::{FileTypeExt, MetadataExt};

use rustix::io::Errno;
use rustix::net::{self, AddressFamily, SocketType};

use super::listener::lock_path;
use super::socket::FLAGS;
use crate::Address;

impl Address {
    /// The empty file that a publisher keeps beside its socket, wherever a link leads.
    fn lock_file(&self) -> Option<Metadata> {
        let path = self.path()?;
        let socket = if path.is_symlink() { path.canonicalize().ok()? } else { path.into() };
        fs::symlink_metadata(lock_path(&socket)).ok().filter(|it| it.is_file() && it.len() == 0)
    }

    /// Whether its lock file is just as a publisher makes it. Those of other programs, such as
    /// Wayland's, differ in their permissions, but a user may also have changed ours.
    pub(crate) fn has_our_lock(&self) -> bool {
        self.lock_file().is_some_and(|lock| lock.mode() & 0o177 == 0)
    }

    /// Whether it is a socket with a lock file, and is not known to be dead.
    pub(crate) fn may_have_publisher(&self) -> bool {
        let file = self.path().and_then(|path| path.metadata().ok());
        file.is_some_and(|it| it.file_type().is_socket())
            && self.lock_file().is_some()
            && !self.is_dead()
    }

    /// The kernel turns a socket of the wrong type away by itself, and with another error than if
    /// nobody is there.
    fn is_dead(&self) -> bool {
        let probe = net::socket_with(AddressFamily::UNIX, SocketType::SEQPACKET, FLAGS, None);
        let (Ok(probe), Ok(address)) = (probe, self.to_socket_address()) else { return false };
        matches!(net::connect(probe, &address), Err(Errno::CONNREFUSED | Errno::NOENT))
    }
}
