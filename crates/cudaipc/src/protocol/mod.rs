//! The messages and both state machines. There is no I/O here and no clock: the caller passes in
//! what arrived and the time, and takes out what to send. `docs/protocol.md` is the specification.

#![forbid(unsafe_code)]

pub mod borrower;
pub mod convert;
pub mod framing;
pub mod inbox;
pub mod lender;
pub mod metas;
pub mod nvcodec;
pub mod rate;
pub mod wire;

#[cfg(test)]
mod tests;
