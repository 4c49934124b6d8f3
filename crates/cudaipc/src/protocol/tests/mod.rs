//! Both state machines, joined by pretend sockets and a pretend clock.

mod pair;
mod parsers;
mod properties;
mod rates;
mod stalls;
mod states;
mod stories;
mod wakeups;
