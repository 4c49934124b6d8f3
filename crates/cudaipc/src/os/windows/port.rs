//! The process's completion port, and the thread that takes its completions.
//!
//! I/O that goes through a port belongs to no thread. Any other is cancelled when the thread that
//! began it ends, and that may be any thread of the application.

use std::io;
use std::os::windows::io::AsRawHandle;
use std::ptr::null_mut;
use std::sync::Arc;

use windows_sys::Win32::Foundation::{ERROR_IO_PENDING, INVALID_HANDLE_VALUE};
use windows_sys::Win32::Storage::FileSystem::SetFileCompletionNotificationModes;
use windows_sys::Win32::System::IO::{
    CancelIoEx, CreateIoCompletionPort, GetQueuedCompletionStatus, OVERLAPPED,
};
use windows_sys::Win32::System::Threading::INFINITE;

use super::handle::{Handle, checked, code, opened};
use crate::os::PerProcess;
use crate::sync::Mutex;

const FILE_SKIP_COMPLETION_PORT_ON_SUCCESS: u8 = 1;

static PORT: PerProcess<Mutex<Option<Arc<Handle>>>> = PerProcess::new(Mutex::default);

#[repr(C)]
struct Operation {
    overlapped: OVERLAPPED,
    buffer: Vec<u8>,
    then: Box<dyn FnOnce(io::Result<()>) + Send>,
}

/// An operation that is under way, until its callback has been called.
#[derive(Clone, Copy)]
pub(super) struct Pending(usize);

impl Pending {
    /// Ends it early. The caller holds a lock that its callback takes.
    pub(super) fn cancel(self, file: &Handle) {
        // SAFETY: the operation is not freed before its callback has returned.
        unsafe { CancelIoEx(file.as_raw_handle(), self.0 as *const OVERLAPPED) };
    }
}

fn port() -> io::Result<Arc<Handle>> {
    let mut known = PORT.get().lock();
    if let Some(port) = &*known {
        return Ok(port.clone());
    }
    // SAFETY: it is given no pointers, and the handle is new.
    let port = unsafe { opened(CreateIoCompletionPort(INVALID_HANDLE_VALUE, null_mut(), 0, 1)) }?;
    let port = Arc::new(port);
    let for_thread = port.clone();
    std::thread::Builder::new().name("cudaipc-port".into()).spawn(move || run(&for_thread))?;
    Ok(known.insert(port).clone())
}

fn run(port: &Handle) {
    loop {
        let (port, mut overlapped) = (port.as_raw_handle(), null_mut());
        // SAFETY: the pointers are valid for the writes.
        let outcome = checked(unsafe {
            GetQueuedCompletionStatus(port, &mut 0, &mut 0, &mut overlapped, INFINITE)
        });
        if overlapped.is_null() {
            return;
        }
        // SAFETY: `start` gave this box to the kernel, which has now finished with it.
        let operation = unsafe { Box::from_raw(overlapped.cast::<Operation>()) };
        (operation.then)(outcome);
    }
}

/// Has the port take all completions of a file that was opened for overlapped I/O.
pub(super) fn register(file: &Handle) -> io::Result<()> {
    let (file, port) = (file.as_raw_handle(), port()?);
    // SAFETY: both handles are open.
    checked((!unsafe { CreateIoCompletionPort(file, port.as_raw_handle(), 0, 0) }.is_null()).into())
}

/// The same for a pipe, whose I/O wakes no thread if it is over at once.
pub(super) fn register_pipe(pipe: &Handle) -> io::Result<()> {
    register(pipe)?;
    let mode = FILE_SKIP_COMPLETION_PORT_ON_SUCCESS;
    // SAFETY: the handle is open.
    checked(unsafe { SetFileCompletionNotificationModes(pipe.as_raw_handle(), mode) })
}

/// Begins I/O. If that is over at once, its outcome is given here, as `None` or an error. Otherwise
/// the port's thread gives it to `then`, which must not block.
///
/// # Safety
/// `begin` must make one overlapped call on a registered file, with the buffer, its length and the
/// `OVERLAPPED` that it is given, and fail with `ERROR_IO_PENDING` exactly if that will come to
/// the port.
pub(super) unsafe fn start(
    buffer: Vec<u8>,
    begin: impl FnOnce(*mut u8, u32, *mut OVERLAPPED) -> i32,
    then: impl FnOnce(io::Result<()>) + Send + 'static,
) -> io::Result<Option<Pending>> {
    let mut operation =
        Operation { overlapped: OVERLAPPED::default(), buffer, then: Box::new(then) };
    let (bytes, len) = (operation.buffer.as_mut_ptr(), operation.buffer.len() as u32);
    let operation = Box::into_raw(Box::new(operation));
    match checked(begin(bytes, len, operation.cast())) {
        Err(error) if code(&error) == ERROR_IO_PENDING => Ok(Some(Pending(operation as usize))),
        outcome => {
            // SAFETY: the kernel has finished with the box, and queues nothing for it.
            drop(unsafe { Box::from_raw(operation) });
            outcome.map(|()| None)
        }
    }
}
