//! Linux: Unix sockets, memfds, epoll and inotify.

pub(super) mod checks;
pub(super) mod clock;
pub(super) mod desktop;
pub(super) mod directories;
pub(super) mod driver;
pub(super) mod fork;
pub(super) mod handle;
pub(super) mod listener;
pub(super) mod pages;
pub(super) mod place;
mod probe;
pub(super) mod process;
pub(super) mod socket;
pub(super) mod users;
pub(super) mod wait;
