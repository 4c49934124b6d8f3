//! Reading a publisher's figures without subscribing.

use std::collections::VecDeque;
use std::os::fd::AsFd;
use std::time::Duration;

use crate::os::{self, Received, Socket};
use crate::protocol::framing::{self, Decoder};
use crate::protocol::wire::{self, FromPublisher};
use crate::{Address, Error, Loss, PublisherStats, Result, limits, printable};

/// The figures of the publisher at `address`. Looking neither counts as a subscriber nor disturbs
/// the stream.
pub fn observe(address: &Address, timeout: Duration) -> Result<PublisherStats> {
    let start = os::now();
    let absent = || Error::NoPublisher { address: address.clone(), waited: Duration::ZERO };
    let socket = Socket::connect(address)?.ok_or_else(absent)?;
    let mut decoder = Decoder::new(limits::MESSAGE_BYTES);
    loop {
        let left = timeout.checked_sub(os::now() - start).ok_or(Error::Timeout)?;
        match socket.receive(decoder.space(), &mut VecDeque::new())? {
            Received::Bytes(count) => decoder.fill(count),
            Received::Nothing => os::wait(&mut [os::watch(socket.as_fd(), false)], Some(left))?,
            Received::HangUp => {
                return Err(Error::Disconnected { address: address.clone(), loss: Loss::Stopped });
            }
        }
        while let Some((message, _)) = decoder.next()? {
            match message {
                FromPublisher::Greeting(_) => {
                    let hello = wire::Hello { observer: true, ..wire::Hello::default() };
                    socket.send(&[framing::preamble(), framing::encode(&hello)].concat(), None)?;
                }
                FromPublisher::Report(report) => return Ok(report.into()),
                FromPublisher::Refusal(it) => return Err(Error::Refused(printable(&it.reason))),
                _ => return Err(Error::Protocol("it sent an observer more than a report".into())),
            }
        }
    }
}
