//! What the command needs of a terminal, and in order to open a window through another program.

use std::env;
use std::io::IsTerminal;
use std::os::unix::process::CommandExt;
use std::process::Command;

use rustix::process::{self, Signal};

/// Whether this process has been told of a display to open windows on.
pub fn has_display() -> bool {
    ["DISPLAY", "WAYLAND_DISPLAY"].iter().any(|it| env::var_os(it).is_some_and(|it| !it.is_empty()))
}

/// Whether standard output is a terminal that obeys escape sequences.
pub fn has_terminal() -> bool {
    std::io::stdout().is_terminal()
}

/// Has the program end when this process does, however that ends. Spawn it from the main thread.
pub fn end_with_this_process(command: &mut Command) {
    let parent = process::getpid();
    let arrange = move || {
        process::set_parent_process_death_signal(Some(Signal::TERM))?;
        // The parent may have ended just before that.
        if process::getppid() == Some(parent) {
            Ok(())
        } else {
            Err(rustix::io::Errno::SRCH.into())
        }
    };
    // SAFETY: it makes two system calls, and neither allocates nor locks.
    unsafe { command.pre_exec(arrange) };
}
