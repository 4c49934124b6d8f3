//! What travels in a pipe. A pipe carries no handles and cannot be closed in one direction, so the
//! stream of bytes is sent in records.
//!
//! A record is a length and a handle, each a little-endian `u32`, and then that many bytes. The
//! handle is 0 for none, and is otherwise valid in the receiver. An empty record ends the stream.

use std::collections::VecDeque;

const HEADER_BYTES: usize = 8;

pub(super) fn encode(bytes: &[u8], handle: u32) -> Vec<u8> {
    [&(bytes.len() as u32).to_le_bytes(), &handle.to_le_bytes(), bytes].concat()
}

/// Turns records back into bytes, and the handles that came with them.
#[derive(Default)]
pub(super) struct Decoder {
    header: Vec<u8>,
    /// How much of the current record is still to come.
    missing: usize,
    bytes: VecDeque<u8>,
    /// Each handle, with the place in the stream of the byte that it goes with.
    handles: VecDeque<(u64, u32)>,
    /// How many bytes have been taken.
    taken: u64,
    pub(super) has_ended: bool,
}

impl Decoder {
    pub(super) fn push(&mut self, mut input: &[u8]) {
        while !input.is_empty() && !self.has_ended {
            let wanted =
                if self.missing > 0 { self.missing } else { HEADER_BYTES - self.header.len() };
            let part;
            (part, input) = input.split_at(wanted.min(input.len()));
            if self.missing > 0 {
                self.bytes.extend(part);
                self.missing -= part.len();
                continue;
            }
            self.header.extend(part);
            if let [l0, l1, l2, l3, h0, h1, h2, h3] = self.header[..] {
                self.header.clear();
                self.missing = u32::from_le_bytes([l0, l1, l2, l3]) as usize;
                self.has_ended = self.missing == 0;
                let (place, handle) = (self.taken + self.len() as u64, [h0, h1, h2, h3]);
                self.handles
                    .extend((handle != [0; 4]).then(|| (place, u32::from_le_bytes(handle))));
            }
        }
    }

    /// How many bytes there are to take.
    pub(super) fn len(&self) -> usize {
        self.bytes.len()
    }

    /// Takes bytes, up to the second that has a handle. Gives their number, and the first handle.
    pub(super) fn take(&mut self, into: &mut [u8]) -> (usize, Option<u32>) {
        let mut end = self.taken + into.len().min(self.len()) as u64;
        let handle = self.handles.front().filter(|(place, _)| *place < end).map(|it| it.1);
        if handle.is_some() {
            self.handles.pop_front();
            end = self.handles.front().map_or(end, |(place, _)| end.min(*place));
        }
        let count = (end - self.taken) as usize;
        std::io::Read::read_exact(&mut self.bytes, &mut into[..count]).expect("they are there");
        self.taken = end;
        (count, handle)
    }

    /// Drops all that has not been taken, and gives the handles in it.
    pub(super) fn discard(&mut self) -> impl Iterator<Item = u32> + use<> {
        self.taken += std::mem::take(&mut self.bytes).len() as u64;
        std::mem::take(&mut self.handles).into_iter().map(|(_, handle)| handle)
    }
}
