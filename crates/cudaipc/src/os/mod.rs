//! Sockets, descriptors, shared pages, users and the clock: the only module that knows the OS.

mod access;
mod address;
mod clock;
mod descriptors;
mod listener;
mod pages;
mod process;
mod socket;
mod unshared;
mod wait;
mod worker;

pub use access::{Access, Trust};
pub use address::Address;
pub use clock::now;

pub(crate) use access::{Credentials, is_neighbour};
pub(crate) use descriptors::make_room_after;
pub(crate) use listener::Listener;
pub(crate) use pages::{Pages, Protection, whole_pages};
pub(crate) use process::{process_name, process_token};
pub(crate) use socket::{Received, Socket};
pub(crate) use wait::{Bell, Interest, Poller, nap, wait, watch};
pub(crate) use worker::Worker;
