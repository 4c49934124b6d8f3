//! A connected Unix stream socket that never blocks and carries descriptors.

use std::collections::VecDeque;
use std::io::{IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

use rustix::event::{PollFd, PollFlags};
use rustix::io::Errno;
use rustix::net::{
    self, AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, ReturnFlags,
    SendAncillaryBuffer, SendAncillaryMessage, SendFlags, Shutdown, SocketFlags, SocketType,
};

use super::fork::CloseOnFork;
use super::handle;
use super::users::{self, Credentials};
use crate::error::require;
use crate::os::Received;
use crate::{Address, Error, Result};

pub(super) const FLAGS: SocketFlags = SocketFlags::CLOEXEC.union(SocketFlags::NONBLOCK);

pub(crate) struct Socket(pub(super) CloseOnFork);

impl Socket {
    pub(super) fn unconnected() -> Result<CloseOnFork> {
        net::socket_with(AddressFamily::UNIX, SocketType::STREAM, FLAGS, None)
            .map(CloseOnFork::new)
            .map_err(Error::os("create a socket"))
    }

    /// Connects, or gives `None` if nobody is ready to accept there yet.
    pub(crate) fn connect(address: &Address) -> Result<Option<Self>> {
        let socket = Self::unconnected()?;
        match net::connect(&socket, &address.to_socket_address()?) {
            Ok(()) => Ok(Some(Self(socket))),
            Err(Errno::NOENT | Errno::CONNREFUSED | Errno::AGAIN | Errno::INTR) => Ok(None),
            Err(Errno::ACCESS | Errno::PERM) => {
                let cause = users::not_admitted(rustix::process::geteuid().as_raw());
                Err(Error::AccessDenied(format!("cannot connect to {address}: {cause}")))
            }
            Err(error @ (Errno::NOMEM | Errno::NOBUFS)) => Err(Error::os("connect")(error)),
            Err(error) => Err(address.unusable(format!("{error}; give the publisher's address"))),
        }
    }

    /// Sends as much as fits, which may be nothing. The descriptor goes with the first byte.
    /// `None` means that the peer has hung up; what it sent before can still be read.
    pub(crate) fn send(
        &self,
        bytes: &[u8],
        descriptor: Option<BorrowedFd<'_>>,
    ) -> Result<Option<usize>> {
        let outcome = if descriptor.is_some() {
            let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
            let mut control = SendAncillaryBuffer::new(&mut space);
            control.push(SendAncillaryMessage::ScmRights(descriptor.as_slice()));
            net::sendmsg(&self.0, &[IoSlice::new(bytes)], &mut control, SendFlags::NOSIGNAL)
        } else {
            net::send(&self.0, bytes, SendFlags::NOSIGNAL)
        };
        match outcome {
            Ok(sent) => Ok(Some(sent)),
            Err(Errno::AGAIN | Errno::INTR) => Ok(Some(0)),
            // Descriptors that stalled subscribers have not received count against our limit.
            Err(Errno::TOOMANYREFS) if handle::raise_limit() => self.send(bytes, descriptor),
            Err(Errno::PIPE | Errno::CONNRESET) => Ok(None),
            Err(error) => Err(Error::os("send a message")(error)),
        }
    }

    /// Reads what has arrived, and adds the descriptor that came with it, if any, to `descriptors`.
    pub(crate) fn receive(
        &self,
        into: &mut [u8],
        descriptors: &mut VecDeque<OwnedFd>,
    ) -> Result<Received> {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(2))];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let buffers = &mut [IoSliceMut::new(into)];
        let message = match net::recvmsg(&self.0, buffers, &mut control, RecvFlags::CMSG_CLOEXEC) {
            Ok(message) => message,
            Err(Errno::AGAIN | Errno::INTR) => return Ok(Received::Nothing),
            Err(Errno::CONNRESET) => return Ok(Received::HangUp),
            Err(error) => return Err(Error::os("receive a message")(error)),
        };
        let before = descriptors.len();
        for item in control.drain() {
            if let RecvAncillaryMessage::ScmRights(rights) = item {
                descriptors.extend(rights.map(handle::opened));
            }
        }
        require!(descriptors.len() - before <= 1, "it sent several descriptors with one message");
        if message.flags.contains(ReturnFlags::CTRUNC) {
            return Err(Error::os("receive a descriptor")(Errno::MFILE));
        }
        Ok(if message.bytes == 0 { Received::HangUp } else { Received::Bytes(message.bytes) })
    }

    /// Lets the peer read the end of the stream, while we go on reading what it sends.
    pub(crate) fn stop_sending(&self) -> Result<()> {
        net::shutdown(&self.0, Shutdown::Write).map_err(Error::os("end a connection"))
    }

    /// Discards what is unread. Descriptors in it count against the sender's limit until then.
    pub(crate) fn stop_receiving(&self) {
        if net::shutdown(&self.0, Shutdown::Read).is_ok() {
            while net::recv(&self.0, &mut [0; 4096], RecvFlags::empty()).is_ok_and(|it| it.0 > 0) {}
        }
    }

    /// Whether the peer has stopped sending, even if what it sent is still unread.
    pub(crate) fn has_hung_up(&self) -> bool {
        let mut watched = [PollFd::new(&self.0, PollFlags::RDHUP)];
        let _ = rustix::event::poll(&mut watched, Some(&Default::default()));
        watched[0].revents().contains(PollFlags::RDHUP)
    }

    pub(crate) fn credentials(&self) -> Result<Credentials> {
        // Read as plain numbers: the pid is 0 for a peer in another PID namespace.
        let [pid, uid, gid] = self.option::<3>(libc::SO_PEERCRED)?[..] else {
            return Err(Error::os("identify the peer")(Errno::INVAL));
        };
        // Kernels before 4.13 do not tell the supplementary groups.
        let mut groups = self.option::<1024>(libc::SO_PEERGROUPS).unwrap_or_default();
        groups.insert(0, gid);
        Ok(Credentials { pid, uid, groups })
    }

    /// A socket option that is at most `N` 32-bit numbers.
    fn option<const N: usize>(&self, name: libc::c_int) -> Result<Vec<u32>> {
        let mut numbers = [0u32; N];
        let mut length = size_of_val(&numbers) as libc::socklen_t;
        let (socket, into) = (self.as_fd().as_raw_fd(), numbers.as_mut_ptr().cast());
        // SAFETY: the kernel writes at most `length` bytes, which is the size of `numbers`.
        if unsafe { libc::getsockopt(socket, libc::SOL_SOCKET, name, into, &mut length) } != 0 {
            return Err(Error::os("identify the peer")(std::io::Error::last_os_error()));
        }
        Ok(numbers.into_iter().take(length as usize / size_of::<u32>()).collect())
    }
}

impl AsFd for Socket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
