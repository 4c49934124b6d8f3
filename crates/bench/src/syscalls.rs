//! Counts the system calls of our own workers, by tracing them for a moment.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};

const GET_SYSCALL_INFO: u32 = 0x420e;
const AT_ENTRY: u8 = 1;

/// The calls of one process, over all its threads.
#[derive(Clone, Copy, Default)]
pub struct Calls {
    pub all: u64,
    /// Every GPU allocation and mapping takes at least one of these.
    pub ioctls: u64,
}

/// The start of the kernel's `ptrace_syscall_info`.
#[repr(C)]
#[derive(Default)]
struct Info {
    stop: u8,
    _registers: [u64; 2],
    number: u64,
}

/// The calls that each process makes in `time`. Tracing slows them, so they must be paced.
pub fn count(processes: Vec<u32>, time: Duration) -> Result<Vec<Calls>> {
    // The kernel lets go of the traced threads when the thread that traces them ends.
    let tracer = std::thread::spawn(move || trace(&processes, time));
    tracer.join().map_err(|_| anyhow!("the tracer panicked"))?
}

fn ptrace(request: u32, thread: i32, address: usize, data: usize) -> std::io::Result<()> {
    // SAFETY: of the requests made here, only one writes to our memory, within the size it is given.
    match unsafe { libc::ptrace(request, thread, address, data) } {
        -1 => Err(std::io::Error::last_os_error()),
        _ => Ok(()),
    }
}

fn trace(processes: &[u32], time: Duration) -> Result<Vec<Calls>> {
    let mut owners = HashMap::new();
    for (owner, process) in processes.iter().enumerate() {
        for entry in std::fs::read_dir(format!("/proc/{process}/task"))? {
            let thread: i32 = entry?.file_name().to_string_lossy().parse()?;
            let seized = ptrace(libc::PTRACE_SEIZE, thread, 0, libc::PTRACE_O_TRACESYSGOOD as _);
            match seized.and_then(|()| ptrace(libc::PTRACE_INTERRUPT, thread, 0, 0)) {
                Err(error) if error.raw_os_error() == Some(libc::ESRCH) => {}
                outcome => outcome.context("ptrace is needed to count system calls")?,
            }
            owners.insert(thread, owner);
        }
    }
    let mut calls = vec![Calls::default(); processes.len()];
    let start = Instant::now();
    while start.elapsed() < time {
        let (mut status, flags) = (0, libc::__WALL | libc::__WNOTHREAD | libc::WNOHANG);
        // SAFETY: the pointer is valid for the write.
        let thread = unsafe { libc::waitpid(-1, &mut status, flags) };
        let Some(&owner) = owners.get(&thread).filter(|_| libc::WIFSTOPPED(status)) else {
            std::thread::yield_now();
            continue;
        };
        let mut signal = libc::WSTOPSIG(status);
        if signal == libc::SIGTRAP | 0x80 {
            let mut info = Info::default();
            ptrace(GET_SYSCALL_INFO, thread, size_of::<Info>(), &raw mut info as usize)?;
            if info.stop == AT_ENTRY {
                calls[owner].all += 1;
                calls[owner].ioctls += u64::from(info.number == libc::SYS_ioctl as u64);
            }
        }
        if signal & 0x7f == libc::SIGTRAP {
            signal = 0;
        }
        let _ = ptrace(libc::PTRACE_SYSCALL, thread, 0, signal as usize);
    }
    Ok(calls)
}
