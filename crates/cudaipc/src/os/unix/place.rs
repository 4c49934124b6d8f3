//! What an address stands for.

use std::borrow::Cow;
use std::os::unix::fs::MetadataExt;

use rustix::net::SocketAddrUnix;

use crate::{Address, Result};

/// The longest address: what `sockaddr_un` holds, less a NUL.
pub(crate) const LONGEST: usize = 107;

/// An address or a pattern with its short forms written out. This system has none.
pub(crate) fn expand(text: &str) -> Cow<'_, str> {
    text.into()
}

/// Why this system cannot use an address that others could. It can use any.
pub(crate) fn flaw(_: &str) -> Option<&'static str> {
    None
}

impl Address {
    /// Tells the file that is there from any that replaces it. Inodes alone repeat.
    pub(crate) fn socket_file(&self) -> Option<u64> {
        let file = self.path()?.metadata().ok()?;
        Some(file.ino() ^ ((file.mtime() as u64) << 30) ^ file.mtime_nsec() as u64)
    }

    pub(crate) fn to_socket_address(&self) -> Result<SocketAddrUnix> {
        match self.0.strip_prefix('@') {
            Some(name) => SocketAddrUnix::new_abstract_name(name.as_bytes()),
            None => SocketAddrUnix::new(&self.0),
        }
        .map_err(|error| self.unusable(error))
    }
}
