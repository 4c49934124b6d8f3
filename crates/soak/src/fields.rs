//! The arguments of a command, and the figures of a reply.

use std::str::FromStr;

use crate::Result;

/// `name=value` pairs between tabs.
#[derive(Clone, Debug, Default)]
pub struct Fields(pub(crate) String);

impl Fields {
    #[must_use]
    pub fn with(self, name: &str, value: impl std::fmt::Display) -> Self {
        Self(format!("{}\t{name}={value}", self.0))
    }

    pub fn text(&self, name: &str) -> Option<&str> {
        self.0.split('\t').find_map(|field| field.strip_prefix(name)?.strip_prefix('='))
    }

    /// The value of a field that may be absent.
    pub fn optional<T: FromStr>(&self, name: &str) -> Result<Option<T>> {
        let parse = |text: &str| text.parse().map_err(|_| format!("bad {name}: {text}").into());
        self.text(name).map(parse).transpose()
    }

    pub fn number(&self, name: &str) -> Result<u64> {
        Ok(self.optional(name)?.ok_or_else(|| format!("no {name} in {self:?}"))?)
    }
}
