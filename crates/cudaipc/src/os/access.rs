//! Who may subscribe, and whose frames a subscriber takes.

use std::str::FromStr;

use nix::unistd::{Group, Uid, User};

use crate::{Address, Error, Result, printable};

/// The process at the other end of a socket, as the kernel reports it.
#[derive(Clone, Debug, Default)]
pub(crate) struct Credentials {
    pub pid: u32,
    pub uid: u32,
    /// Its primary group, then its supplementary ones.
    pub groups: Vec<u32>,
}

impl Credentials {
    fn is_us_or_root(&self) -> bool {
        self.uid == 0 || self.uid == rustix::process::geteuid().as_raw()
    }
}

/// Whether a process runs as our user, in our PID and IPC namespaces.
pub(crate) fn is_neighbour(pid: u32, uid: u32) -> bool {
    let shares = |kind| {
        let of = |process: &str| std::fs::read_link(format!("/proc/{process}/ns/{kind}")).ok();
        of(&pid.to_string()).is_some_and(|theirs| Some(theirs) == of("self"))
    };
    uid == rustix::process::geteuid().as_raw() && shares("pid") && shares("ipc")
}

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

    pub(crate) fn gid(&self) -> Result<u32> {
        let Some(group) = &self.group else {
            return Ok(rustix::process::getegid().as_raw());
        };
        let by_name = || Some(Group::from_name(group).ok()??.gid.as_raw());
        group.parse().ok().filter(|gid| *gid != u32::MAX).or_else(by_name).ok_or_else(|| {
            Error::Invalid(format!(
                "there is no group '{}' here; give a name from /etc/group, or a number",
                printable(group)
            ))
        })
    }

    /// Applies a file's rule to any socket, since abstract ones have no mode.
    pub(crate) fn admit(&self, gid: u32, peer: &Credentials) -> Result<(), String> {
        let write_bit = if peer.groups.contains(&gid) { 0o020 } else { 0o002 };
        if peer.is_us_or_root() || self.permissions & write_bit != 0 {
            return Ok(());
        }
        Err(not_admitted(peer.uid))
    }
}

pub(super) fn not_admitted(uid: u32) -> String {
    format!(
        "{} may not subscribe; run both ends as one user, or give the publisher group=<a group \
         of that user> or permissions=0666",
        user(uid)
    )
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
            "the publisher at {address} belongs to {}, who is not trusted; set trusted-users={} \
             if that is right, or use an address of your own",
            user(publisher.uid),
            publisher.uid
        )))
    }
}

/// Parses `*`, or user names and numbers between commas. Empty text is the default.
impl FromStr for Trust {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let uid = |name: &str| {
            let by_name = || Some(User::from_name(name).ok()??.uid.as_raw());
            name.parse().ok().or_else(by_name).ok_or_else(|| {
                Error::Invalid(format!(
                    "there is no user '{}' to trust; give a name from /etc/passwd, a number or *",
                    printable(name)
                ))
            })
        };
        match text.trim() {
            "" => Ok(Trust::ByAddress),
            "*" => Ok(Trust::Anyone),
            names => {
                names.split(',').map(str::trim).map(uid).collect::<Result<_>>().map(Trust::Users)
            }
        }
    }
}

fn user(uid: u32) -> String {
    match User::from_uid(Uid::from_raw(uid)) {
        Ok(Some(user)) => format!("user {} (uid {uid})", printable(&user.name)),
        _ => format!("the user with uid {uid}"),
    }
}
