//! A connection to whatever publisher answered at the address.

pub(super) use super::session::Session as Connection;
