//! What this process is known by, where it reports, and how it ends.

use std::io::Write;

use windows_sys::Win32::System::LibraryLoader::{
    GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS, GET_MODULE_HANDLE_EX_FLAG_PIN, GetModuleHandleExW,
};

/// The name of this process's program.
pub(crate) fn process_name() -> String {
    let program = std::env::current_exe().unwrap_or_default();
    program.file_stem().unwrap_or_default().to_string_lossy().into()
}

/// Writes to stderr.
pub fn write_to_stderr(text: &str) {
    let _ = std::io::stderr().write_all(text.as_bytes());
}

/// Windows ends all other threads before it tears any library down, so no handler is needed. One
/// in a DLL would run after that, and could wait for ever for a lock that such a thread held.
pub(crate) fn at_exit(_: extern "C" fn()) {}

/// Keeps `FreeLibrary` from unloading this code under our threads.
pub(super) fn stay_loaded() {
    let flags = GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS | GET_MODULE_HANDLE_EX_FLAG_PIN;
    // SAFETY: with these flags the name is an address in the module, and is not read.
    unsafe { GetModuleHandleExW(flags, stay_loaded as *const u16, &mut std::ptr::null_mut()) };
}
