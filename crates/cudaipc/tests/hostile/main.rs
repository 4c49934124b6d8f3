//! Bad input against a real publisher and a real subscriber. The peers here write their bytes by
//! hand, so that they also pin the wire format.
#![cfg(unix)]

mod downloads;
mod golden;
mod nvcodec;
mod publishers;
mod raw;
mod rig;
mod subscribers;
