//! Both state machines, joined by pretend sockets and a pretend clock.

mod pair;
mod parsers;
mod properties;
mod stalls;
mod stories;
mod wakeups;
