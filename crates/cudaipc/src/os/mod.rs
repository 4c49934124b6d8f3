//! Sockets, descriptors, shared pages, users and the clock: the only module that knows the OS.
//!
//! Each system has a folder with the same modules, and supplies what is exported here.

mod access;
mod address;
mod kinds;
mod token;
#[cfg(unix)]
mod unix;
#[cfg(windows)]
mod windows;
mod words;

#[cfg(unix)]
use unix::*;
#[cfg(windows)]
use windows::*;

pub use access::{Access, Trust};
pub use address::Address;
pub use checks::system_checks;
pub use clock::{clock_offset, now};
pub use desktop::{end_with_this_process, has_display, has_terminal};
pub use fork::{PerProcess, ProcessLocal};
pub use handle::handle_number;
pub use process::write_to_stderr;

pub(crate) use directories::Directories;
pub(crate) use driver::*;
pub(crate) use handle::{AsHandle, BorrowedHandle, Handle, borrow, file_of, remedy};
pub(crate) use kinds::{Interest, Protection, Received};
pub(crate) use listener::Listener;
pub(crate) use pages::{Pages, whole_pages};
pub(crate) use place::expand;
pub(crate) use process::{at_exit, process_name};
pub(crate) use socket::Socket;
pub(crate) use token::{new_token, process_token};
pub(crate) use users::{Credentials, is_neighbour};
pub(crate) use wait::{EventFd, Poller, SHORTEST_CONDVAR_WAIT, wait};
