//! What peers need of Linux.

use std::path::Path;
use std::process::Child;

use rustix::mm::{MprotectFlags, mprotect};
use rustix::process::{self, Pid, Resource, Rlimit, Signal, WaitOptions};

use crate::{Fields, Result, Usage, ensure};

/// The variable that has the folders to look for libraries in.
pub const LIBRARY_PATH: &str = "LD_LIBRARY_PATH";
pub const DRIVER: &str = "libcuda.so.1";

pub(crate) fn program() -> &'static Path {
    Path::new("/proc/self/exe")
}

pub(crate) fn die_with_parent() {
    let _ = process::set_parent_process_death_signal(Some(Signal::KILL));
}

pub(crate) fn freeze(child: &Child) -> Result {
    let pid = Pid::from_child(child);
    process::kill_process(pid, Signal::STOP)?;
    let status = process::waitpid(Some(pid), WaitOptions::UNTRACED)?;
    ensure!(status.is_some_and(|(_, it)| it.stopped()), "peer {pid:?} died: {status:?}");
    Ok(())
}

pub(crate) fn resume(child: &Child) -> Result {
    Ok(process::kill_process(Pid::from_child(child), Signal::CONT)?)
}

/// Tries to make a whole mapping writable.
pub(crate) fn make_writable(bytes: &[u8]) -> Result {
    let writable = MprotectFlags::READ | MprotectFlags::WRITE;
    // SAFETY: the range is one whole mapping, and it stays readable.
    Ok(unsafe { mprotect(bytes.as_ptr().cast_mut().cast(), bytes.len(), writable) }?)
}

/// Obeys the commands that only this system has.
pub(crate) fn obey(verb: &str, count: u64) -> Result<Fields> {
    let reply = Fields::default();
    match verb {
        "usage" => Usage::measure(),
        "identity" => Ok(reply.with("pid", std::process::id()).with("uid", process::geteuid())),
        "limit-descriptors" => {
            let maximum = process::getrlimit(Resource::Nofile).maximum;
            process::setrlimit(Resource::Nofile, Rlimit { current: Some(count), maximum })?;
            Ok(reply)
        }
        _ => Err(format!("there is no command '{verb}'").into()),
    }
}
