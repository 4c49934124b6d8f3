//! Where a publisher listens.

use std::fmt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::str::FromStr;

use rustix::net::SocketAddrUnix;

use crate::{Error, Result, printable};

/// The path of a Unix socket, or `@name` for one in the abstract namespace.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Address(String);

impl Address {
    /// The address that both ends use unless they are given another.
    pub const DEFAULT: &str = "/tmp/gst.cuda.ipc";

    /// What `sockaddr_un` holds, less a NUL.
    const LONGEST: usize = 107;

    /// The socket's file, unless the address is abstract.
    pub fn path(&self) -> Option<&Path> {
        (!self.0.starts_with('@')).then(|| Path::new(&self.0))
    }

    /// Tells the file that is there from any that replaces it. Inodes alone repeat.
    pub(crate) fn socket_file(&self) -> Option<u64> {
        let file = self.path()?.metadata().ok()?;
        Some(file.ino() ^ ((file.mtime() as u64) << 30) ^ file.mtime_nsec() as u64)
    }

    /// Whether it is a path with nothing there.
    pub(crate) fn lacks_its_file(&self) -> bool {
        self.path().is_some_and(|path| !path.exists())
    }

    pub(crate) fn to_socket_address(&self) -> Result<SocketAddrUnix> {
        match self.0.strip_prefix('@') {
            Some(name) => SocketAddrUnix::new_abstract_name(name.as_bytes()),
            None => SocketAddrUnix::new(&self.0),
        }
        .map_err(|error| self.unusable(error))
    }

    pub(crate) fn unusable(&self, reason: impl ToString) -> Error {
        Error::Address { address: self.to_string(), reason: reason.to_string() }
    }
}

impl Default for Address {
    fn default() -> Self {
        Self(Self::DEFAULT.into())
    }
}

impl FromStr for Address {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let address = Self(text.into());
        let name = text.strip_prefix('@').unwrap_or(text);
        if name.is_empty() {
            Err(address.unusable("it is empty; give a path such as /tmp/cam0, or @name"))
        } else if name.contains('\0') {
            Err(address.unusable("it contains a NUL; write an abstract address as @name"))
        } else if name.len() > Self::LONGEST {
            Err(address.unusable(format!(
                "it is {} bytes long, and a socket's address holds {}; choose a shorter one",
                name.len(),
                Self::LONGEST
            )))
        } else {
            Ok(address)
        }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&printable(&self.0))
    }
}
