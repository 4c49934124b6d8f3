//! Who may subscribe, and whose frames a subscriber takes.

use std::str::FromStr;

use super::Credentials;
use super::users::{uid_named, user};
use crate::error::NOT_TRUSTED;
use crate::{Address, Error, Result, printable};

/// Who may connect to a publisher, besides its own user and root.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Access {
    /// The socket's mode. Its write bits admit the group and everyone else.
    pub permissions: u32,
    /// The socket's group, by name or number. The default is the publisher's own.
    pub group: Option<String>,
}

impl Default for Access {
    fn default() -> Self {
        Self { permissions: 0o600, group: None }
    }
}

impl Access {
    /// The access that two optional settings ask for: an octal mode such as `0660`, and a group.
    /// A group with no mode admits that group.
    pub fn parse(permissions: Option<&str>, group: Option<&str>) -> Result<Self> {
        let group = group.filter(|group| !group.is_empty()).map(String::from);
        let permissions = match permissions.filter(|text| !text.is_empty()) {
            None if group.is_some() => 0o660,
            None => 0o600,
            Some(text) => u32::from_str_radix(text.trim_start_matches("0o"), 8)
                .ok()
                .filter(|mode| *mode <= 0o777)
                .ok_or_else(|| {
                    Error::Invalid(format!(
                        "permissions '{}' are not an octal mode; write them as in 0660",
                        printable(text)
                    ))
                })?,
        };
        Ok(Self { permissions, group })
    }
}

/// The users whose frames a subscriber takes, besides its own user and root.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Trust {
    /// Nobody else at the default address, which any user can claim first; anybody elsewhere.
    #[default]
    ByAddress,
    /// These users, at any address.
    Users(Vec<u32>),
    /// Every user.
    Anyone,
}

impl Trust {
    pub(crate) fn check(&self, address: &Address, publisher: &Credentials) -> Result<()> {
        let trusted = match self {
            Trust::ByAddress => *address != Address::default(),
            Trust::Users(users) => users.contains(&publisher.uid),
            Trust::Anyone => true,
        };
        if trusted || publisher.is_us_or_root() {
            return Ok(());
        }
        Err(Error::AccessDenied(format!(
            "the publisher at {address} belongs to {}, {NOT_TRUSTED}",
            user(publisher.uid)
        )))
    }
}

/// Parses `*`, or user names and numbers between commas. Empty text is the default.
impl FromStr for Trust {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text.trim() {
            "" => Ok(Trust::ByAddress),
            "*" => Ok(Trust::Anyone),
            names => {
                let users = names.split(',').map(str::trim).map(uid_named);
                users.collect::<Result<_>>().map(Trust::Users)
            }
        }
    }
}
