//! What the command needs of a terminal, and in order to open a window through another program.

use std::os::windows::io::AsRawHandle;
use std::process::Command;
use std::ptr::null;
use std::sync::Once;

use windows_sys::Win32::System::Console::{
    ENABLE_VIRTUAL_TERMINAL_PROCESSING, GetConsoleMode, SetConsoleMode,
};
use windows_sys::Win32::System::JobObjects::{
    AssignProcessToJobObject, CreateJobObjectW, JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE,
    JOBOBJECT_EXTENDED_LIMIT_INFORMATION, JobObjectExtendedLimitInformation,
    SetInformationJobObject,
};
use windows_sys::Win32::System::Threading::GetCurrentProcess;

/// Whether this process has a display to open windows on. Every one has a desktop.
pub fn has_display() -> bool {
    true
}

/// Whether standard output is a terminal that obeys escape sequences. A console is asked to.
pub fn has_terminal() -> bool {
    let (console, mut mode) = (std::io::stdout().as_raw_handle(), 0);
    // SAFETY: any handle may be asked about, and the pointer is valid for the write.
    unsafe {
        GetConsoleMode(console, &mut mode) != 0
            && SetConsoleMode(console, mode | ENABLE_VIRTUAL_TERMINAL_PROCESSING) != 0
    }
}

/// Has the program, and all that are started later, end when this process does, however that ends.
pub fn end_with_this_process(_: &mut Command) {
    static JOINED: Once = Once::new();
    JOINED.call_once(|| {
        let mut limits = JOBOBJECT_EXTENDED_LIMIT_INFORMATION::default();
        limits.BasicLimitInformation.LimitFlags = JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE;
        let (from, len) = (std::ptr::from_ref(&limits).cast(), size_of_val(&limits) as u32);
        // SAFETY: the pointer is valid for the read. Children are born into the job, whose only
        // handle stays open until this process ends.
        unsafe {
            let job = CreateJobObjectW(null(), null());
            SetInformationJobObject(job, JobObjectExtendedLimitInformation, from, len);
            AssignProcessToJobObject(job, GetCurrentProcess());
        }
    });
}
