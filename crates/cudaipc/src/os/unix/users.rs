//! Users and groups.

use nix::unistd::{Group, Uid, User};

use crate::{Access, Error, Result, printable};

/// The process at the other end of a socket, as the kernel reports it.
#[derive(Clone, Debug, Default)]
pub(crate) struct Credentials {
    pub pid: u32,
    pub uid: u32,
    /// Its primary group, then its supplementary ones.
    pub groups: Vec<u32>,
}

impl Credentials {
    pub(crate) fn is_us_or_root(&self) -> bool {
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

impl Access {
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
        Err(Error::AccessDenied(not_admitted(peer.uid)).to_string())
    }
}

pub(super) fn not_admitted(uid: u32) -> String {
    format!("{} may not subscribe", user(uid))
}

pub(crate) fn uid_named(name: &str) -> Result<u32> {
    let by_name = || Some(User::from_name(name).ok()??.uid.as_raw());
    name.parse().ok().or_else(by_name).ok_or_else(|| {
        Error::Invalid(format!(
            "there is no user '{}' to trust; give a name from /etc/passwd, a number or *",
            printable(name)
        ))
    })
}

pub(crate) fn user(uid: u32) -> String {
    match User::from_uid(Uid::from_raw(uid)) {
        Ok(Some(user)) => format!("user {} (uid {uid})", printable(&user.name)),
        _ => format!("the user with uid {uid}"),
    }
}
