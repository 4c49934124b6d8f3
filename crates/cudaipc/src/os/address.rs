//! Where a publisher listens.

use std::fmt;
use std::path::Path;
use std::str::FromStr;

use super::place;
use crate::{Error, Result, printable};

/// The path of a Unix socket, or `@name` for one in the abstract namespace. On Windows each
/// stands for a named pipe, and `cam0` and `/tmp/cam0` are short for `%LOCALAPPDATA%\cudaipc\cam0`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Address(pub(super) String);

impl Address {
    /// The address that both ends use unless they are given another.
    pub const DEFAULT: &str = "/tmp/gst.cuda.ipc";

    /// The address as it was written. `Display` escapes control characters, and this does not.
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// The socket's file, unless the address is abstract.
    pub fn path(&self) -> Option<&Path> {
        (!self.0.starts_with('@')).then(|| Path::new(&self.0))
    }

    /// The same place, whatever the working directory becomes, unless that is too long to bind.
    pub(crate) fn absolute(&self) -> Self {
        let absolute = || std::path::absolute(self.path()?).ok()?.to_str()?.parse().ok();
        absolute().unwrap_or_else(|| self.clone())
    }

    /// Whether it is a path with nothing there.
    pub(crate) fn lacks_its_file(&self) -> bool {
        self.path().is_some_and(|path| !path.exists())
    }

    pub(crate) fn unusable(&self, reason: impl ToString) -> Error {
        Error::Address { address: self.to_string(), reason: reason.to_string() }
    }
}

impl Default for Address {
    fn default() -> Self {
        Self(place::expand(Self::DEFAULT).into())
    }
}

impl FromStr for Address {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let address = Self(place::expand(text).into());
        let name = text.strip_prefix('@').unwrap_or(text);
        if name.is_empty() {
            Err(address.unusable("it is empty; give a path such as /tmp/cam0, or @name"))
        } else if name.contains('\0') {
            Err(address.unusable("it contains a NUL; write an abstract address as @name"))
        } else if let Some(flaw) = place::flaw(text) {
            Err(Self(text.into()).unusable(flaw))
        } else if name.len() > place::LONGEST {
            Err(address.unusable(format!(
                "it is {} bytes long, and a socket's address holds {}; choose a shorter one",
                name.len(),
                place::LONGEST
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
