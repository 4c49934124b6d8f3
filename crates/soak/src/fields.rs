//! The arguments of a command, and the figures of a reply.

use std::io::Write;
use std::str::FromStr;

use crate::Result;

/// `name=value` pairs between tabs.
#[derive(Clone, Debug, Default)]
pub struct Fields(pub(crate) String);

impl Fields {
    /// The verb and the arguments of a command.
    pub fn of_command(line: &str) -> (&str, Self) {
        let (verb, arguments) = line.split_once(' ').unwrap_or((line, ""));
        (verb, Self(arguments.replace(' ', "\t")))
    }

    /// Tells the parent the outcome of a command.
    pub fn reply(outcome: Result<Self>) {
        let reply = match outcome {
            Ok(fields) => format!("ok{}\n", fields.0),
            Err(error) => format!("failed: {}\n", cudaipc::printable(&error.to_string())),
        };
        let _ = std::io::stdout().write_all(reply.as_bytes());
    }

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
