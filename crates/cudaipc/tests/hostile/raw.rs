//! The protocol, written from `docs/protocol.md` with none of the crate's code.

use std::io::{ErrorKind, IoSlice, Read};
use std::mem::MaybeUninit;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;

use rustix::fs::{self, MemfdFlags, SealFlags};
use rustix::net::{self, SendAncillaryBuffer, SendAncillaryMessage, SendFlags};

use crate::rig::LIMIT;

pub const PREAMBLE: &[u8] = b"CUDAIPC\x01";

pub const GREETING: u16 = 1;
pub const REFUSAL: u16 = 2;
pub const TERMS: u16 = 3;
pub const REGION: u16 = 4;
pub const RETIRE: u16 = 5;
pub const FORMAT: u16 = 6;
pub const FRAME: u16 = 7;
pub const EVENT: u16 = 8;
pub const HELLO: u16 = 101;
pub const RELEASE: u16 = 102;
pub const UNMAPPED: u16 = 103;
pub const ACCEPTS: u16 = 104;

fn varint(mut number: u64) -> Vec<u8> {
    let mut bytes = Vec::new();
    while number >= 0x80 {
        bytes.push(number as u8 | 0x80);
        number >>= 7;
    }
    bytes.push(number as u8);
    bytes
}

pub fn number(tag: u64, number: u64) -> Vec<u8> {
    [varint(tag << 3), varint(number)].concat()
}

pub fn bytes(tag: u64, bytes: impl AsRef<[u8]>) -> Vec<u8> {
    let bytes = bytes.as_ref();
    [&varint(tag << 3 | 2), &varint(bytes.len() as u64), bytes].concat()
}

pub fn numbers(tag: u64, numbers: &[u64]) -> Vec<u8> {
    bytes(tag, numbers.iter().flat_map(|it| varint(*it)).collect::<Vec<_>>())
}

pub fn header(len: usize, kind: u16, flags: u16) -> Vec<u8> {
    [&(len as u32).to_le_bytes()[..], &kind.to_le_bytes(), &flags.to_le_bytes()].concat()
}

pub fn message(kind: u16, fields: &[Vec<u8>]) -> Vec<u8> {
    let body = fields.concat();
    [header(body.len(), kind, 0), body].concat()
}

/// A message from a later version that may be skipped.
pub fn optional() -> Vec<u8> {
    [header(3, 999, 1), vec![0xff; 3]].concat()
}

pub fn hello(window: u64) -> Vec<u8> {
    [PREAMBLE, &message(HELLO, &[number(3, window)])].concat()
}

/// A page of host memory that starts with `content`.
pub fn page(content: &[u8], seals: SealFlags) -> OwnedFd {
    let file = fs::memfd_create("test", MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING).unwrap();
    rustix::io::write(&file, content).unwrap();
    fs::ftruncate(&file, 4096).unwrap();
    fs::fcntl_add_seals(&file, seals).unwrap();
    file
}

/// One end of a connection.
pub struct Raw(pub UnixStream);

impl Raw {
    pub fn new(socket: UnixStream) -> Self {
        socket.set_read_timeout(Some(LIMIT)).unwrap();
        socket.set_write_timeout(Some(LIMIT)).unwrap();
        Self(socket)
    }

    /// Sends as much as the other end takes before it hangs up.
    pub fn send_with(&self, mut bytes: &[u8], mut descriptors: &[BorrowedFd]) {
        while !bytes.is_empty() {
            let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(8))];
            let mut control = SendAncillaryBuffer::new(&mut space);
            if !descriptors.is_empty() {
                control.push(SendAncillaryMessage::ScmRights(std::mem::take(&mut descriptors)));
            }
            let slices = [IoSlice::new(bytes)];
            // With a time limit on the socket, merely stopping the process interrupts the call.
            let send = || net::sendmsg(&self.0, &slices, &mut control, SendFlags::NOSIGNAL);
            match rustix::io::retry_on_intr(send) {
                Ok(count) => bytes = &bytes[count..],
                Err(_) => break,
            }
        }
    }

    pub fn send(&self, bytes: &[u8]) {
        self.send_with(bytes, &[]);
    }

    pub fn take(&self, len: usize) -> Vec<u8> {
        let mut bytes = vec![0; len];
        (&self.0).read_exact(&mut bytes).unwrap();
        bytes
    }

    /// The kind and the body of the next message.
    pub fn next(&self) -> (u16, Vec<u8>) {
        let len = u32::from_le_bytes(self.take(4).try_into().unwrap());
        let rest = self.take(4);
        (u16::from_le_bytes([rest[0], rest[1]]), self.take(len as usize))
    }

    /// The body of the next message of that kind.
    pub fn until(&self, kind: u16) -> Vec<u8> {
        std::iter::repeat_with(|| self.next()).find(|it| it.0 == kind).unwrap().1
    }

    /// All that comes until the other end hangs up, which it must.
    pub fn rest(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        if let Err(error) = (&self.0).read_to_end(&mut bytes) {
            assert_eq!(error.kind(), ErrorKind::ConnectionReset, "it did not hang up");
        }
        bytes
    }
}
