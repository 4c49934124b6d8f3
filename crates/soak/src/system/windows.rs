//! What peers need of Windows.

use std::os::windows::io::{AsRawHandle, RawHandle};
use std::path::{Path, PathBuf};
use std::process::Child;
use std::sync::LazyLock;

use windows_sys::Win32::Foundation::GetHandleInformation;
use windows_sys::Win32::System::Memory::{PAGE_READWRITE, VirtualProtect};

use crate::{Fields, Result, ensure};

/// The variable that has the folders to look for libraries in.
pub const LIBRARY_PATH: &str = "PATH";
pub const DRIVER: &str = "nvcuda.dll";

#[link(name = "ntdll")]
unsafe extern "system" {
    safe fn NtSuspendProcess(process: RawHandle) -> i32;
    safe fn NtResumeProcess(process: RawHandle) -> i32;
}

pub(crate) fn program() -> &'static Path {
    static PROGRAM: LazyLock<PathBuf> = LazyLock::new(|| std::env::current_exe().unwrap());
    &PROGRAM
}

/// Only the parent can arrange that here. A peer still ends when its commands do.
pub(crate) fn die_with_parent() {}

pub(crate) fn freeze(child: &Child) -> Result {
    let status = NtSuspendProcess(child.as_raw_handle());
    ensure!(status == 0, "peer {} cannot be suspended: {status:#x}", child.id());
    Ok(())
}

pub(crate) fn resume(child: &Child) -> Result {
    let status = NtResumeProcess(child.as_raw_handle());
    ensure!(status == 0, "peer {} cannot be resumed: {status:#x}", child.id());
    Ok(())
}

/// Tries to make a whole mapping writable.
pub(crate) fn make_writable(bytes: &[u8]) -> Result {
    // SAFETY: the range is one whole mapping, and it stays readable.
    let done =
        unsafe { VirtualProtect(bytes.as_ptr().cast(), bytes.len(), PAGE_READWRITE, &mut 0) };
    ensure!(done != 0, "{}", std::io::Error::last_os_error());
    Ok(())
}

/// Obeys the commands that only this system has.
pub(crate) fn obey(verb: &str, _count: u64) -> Result<Fields> {
    ensure!(verb == "handles", "there is no command '{verb}'");
    // Wine does not count them. Their values are small multiples of four.
    // SAFETY: any number may be asked about, and the pointer is valid for the write.
    let is_open = |number: &usize| unsafe { GetHandleInformation((number * 4) as _, &mut 0) } != 0;
    Ok(Fields::default().with("count", (1..1024).filter(is_open).count()))
}
