//! Cuts a byte stream into messages.

use std::ops::{Deref, DerefMut};

use super::inbox::Inbox;
use super::wire::{self, Kind};
use crate::error::require;
use crate::{Error, Result, limits, printable};

const MAGIC: &[u8; 7] = b"CUDAIPC";
const MAJOR_VERSION: u8 = 1;
const PREAMBLE_BYTES: usize = MAGIC.len() + 1;
const HEADER_BYTES: usize = 8;
/// Enough for a frame with no metadata.
const USUAL_BYTES: usize = 128;

/// A header flag: a reader that does not know this kind of message skips it.
const OPTIONAL: u16 = 1;

/// The messages of one direction.
pub trait Direction: Sized {
    /// `None` for a kind that this version does not know.
    fn decode(kind: u16, body: &[u8]) -> Option<Result<Self, prost::DecodeError>>;
}

/// What each end sends before its first message.
pub fn preamble() -> Vec<u8> {
    [&MAGIC[..], &[MAJOR_VERSION]].concat()
}

/// Appends a message with its header.
pub fn append<M: Kind>(message: &M, to: &mut Vec<u8>) {
    let start = to.len();
    let flags = if M::IS_OPTIONAL { OPTIONAL } else { 0 };
    let ([k0, k1], [f0, f1]) = (M::KIND.to_le_bytes(), flags.to_le_bytes());
    to.extend([0, 0, 0, 0, k0, k1, f0, f1]);
    message.encode(to).expect("a Vec grows as needed");
    let len = u32::try_from(to.len() - start - HEADER_BYTES).unwrap_or(u32::MAX);
    to[start..][..size_of::<u32>()].copy_from_slice(&len.to_le_bytes());
}

/// A message with its header.
pub fn encode<M: Kind>(message: &M) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(USUAL_BYTES);
    append(message, &mut bytes);
    bytes
}

/// Checks a message whose size the user decides. It leaves room for a frame's last few fields.
pub fn check_size(message: &impl Kind, what: &str) -> Result<()> {
    let len = message.encoded_len() + USUAL_BYTES;
    if len > limits::MESSAGE_BYTES {
        return Err(Error::Invalid(format!(
            "{what} takes {len} bytes, and the limit is {} MiB; send large data as a frame",
            limits::MESSAGE_BYTES >> 20
        )));
    }
    Ok(())
}

/// Collects bytes as they arrive, and gives back whole messages.
pub struct Decoder {
    inbox: Inbox,
    longest: usize,
    has_preamble: bool,
}

impl Deref for Decoder {
    type Target = Inbox;

    fn deref(&self) -> &Inbox {
        &self.inbox
    }
}

impl DerefMut for Decoder {
    fn deref_mut(&mut self) -> &mut Inbox {
        &mut self.inbox
    }
}

impl Decoder {
    /// A decoder that refuses messages of more than `longest` bytes.
    pub fn new(longest: usize) -> Self {
        Self { inbox: Inbox::default(), longest, has_preamble: false }
    }

    /// The next message and its size, if all of it has arrived.
    pub fn next<D: Direction>(&mut self) -> Result<Option<(D, usize)>> {
        if !self.has_preamble && !self.read_preamble()? {
            return Ok(None);
        }
        while let Some((header, rest)) = self.unread().split_first_chunk::<HEADER_BYTES>() {
            let [l0, l1, l2, l3, k0, k1, f0, f1] = *header;
            let len = u32::from_le_bytes([l0, l1, l2, l3]) as usize;
            let (kind, flags) = (u16::from_le_bytes([k0, k1]), u16::from_le_bytes([f0, f1]));
            let longest = self.longest_of(kind);
            require!(
                len <= longest,
                "it sent a message of {len} bytes, and the limit is {longest}"
            );
            let Some(body) = rest.get(..len) else { break };
            let message = D::decode(kind, body);
            self.consume(HEADER_BYTES + len);
            match message {
                Some(Ok(message)) => return Ok(Some((message, len))),
                Some(Err(error)) => {
                    require!(false, "its message of kind {kind} is malformed: {error}")
                }
                None => require!(
                    flags & OPTIONAL != 0,
                    "it sent a message of unknown kind {kind}; if it is newer, update this end"
                ),
            }
        }
        Ok(None)
    }

    /// Only frames and events are ever large. The rest could decode to many times their size.
    fn longest_of(&self, kind: u16) -> usize {
        match kind {
            wire::Format::KIND | wire::Report::KIND => self.longest.min(1 << 20),
            _ => self.longest,
        }
    }

    /// Checks as much of the preamble as has arrived, and tells whether that is all of it.
    pub fn read_preamble(&mut self) -> Result<bool> {
        let start = &self.unread()[..self.unread().len().min(PREAMBLE_BYTES)];
        require!(
            start.iter().zip(MAGIC).all(|(byte, expected)| byte == expected),
            "it is not a cudaipc peer: it began with \"{}\"; check the address",
            printable(&String::from_utf8_lossy(start))
        );
        let Some(&major) = start.get(MAGIC.len()) else {
            return Ok(false);
        };
        require!(
            major == MAJOR_VERSION,
            "it speaks version {major} of the protocol and we speak {MAJOR_VERSION}; update the \
             older end"
        );
        self.consume(PREAMBLE_BYTES);
        self.has_preamble = true;
        Ok(true)
    }
}
