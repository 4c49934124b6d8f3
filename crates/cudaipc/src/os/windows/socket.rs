//! A connected named pipe that never blocks, and carries handles from the publisher.
//!
//! A read of no bytes is kept under way, and completes when something arrives. The port's thread
//! then takes that into memory, so that a hang-up is seen even behind unread messages. A caller that
//! finds nothing there looks into the pipe itself.

use std::collections::VecDeque;
use std::fs::OpenOptions;
use std::io;
use std::os::windows::fs::OpenOptionsExt;
use std::os::windows::io::{AsRawHandle, FromRawHandle};
use std::ptr::null_mut;
use std::sync::Arc;

use windows_sys::Wdk::Storage::FileSystem::{
    FILE_PIPE_LOCAL_INFORMATION, FilePipeLocalInformation, NtQueryInformationFile,
};
use windows_sys::Win32::Foundation::{
    DUPLICATE_CLOSE_SOURCE, DUPLICATE_SAME_ACCESS, DuplicateHandle, ERROR_ACCESS_DENIED,
    ERROR_BROKEN_PIPE, ERROR_FILE_NOT_FOUND, ERROR_IO_PENDING, ERROR_NO_DATA, ERROR_PIPE_BUSY,
    ERROR_PIPE_NOT_CONNECTED,
};
use windows_sys::Win32::Storage::FileSystem::{
    FILE_FLAG_OVERLAPPED, ReadFile, SECURITY_ANONYMOUS, WriteFile,
};
use windows_sys::Win32::System::IO::{GetOverlappedResult, IO_STATUS_BLOCK, OVERLAPPED};
use windows_sys::Win32::System::Pipes::{
    GetNamedPipeClientProcessId, GetNamedPipeServerProcessId, PeekNamedPipe,
};
use windows_sys::Win32::System::Threading::{GetCurrentProcess, OpenProcess, PROCESS_DUP_HANDLE};

use super::handle::{AsHandle, BorrowedHandle, Handle, checked, code, opened};
use super::port::{self, Pending};
use super::records::{self, Decoder};
use super::signal::{Readiness, Signal, new_event};
use super::users::{Credentials, ONE_USER, User};
use crate::error::require;
use crate::os::Received;
use crate::sync::Mutex;
use crate::{Address, Error, Result};

/// What a pipe holds in each direction, and what its reader takes into memory ahead of its caller.
pub(super) const PIPE_BYTES: usize = 128 << 10;
const RECORD_BYTES: usize = PIPE_BYTES / 4;
const FILE_PIPE_CLOSING_STATE: u32 = 4;

pub(crate) struct Socket(Arc<Pipe>);

/// I/O that is under way keeps this, so that what was sent before closing still arrives, and so that
/// a subscriber closes the handles that were on their way to it.
struct Pipe {
    file: Handle,
    peer: Peer,
    pid: u32,
    signal: Signal,
    /// For the reads that are waited for.
    read_done: Handle,
    state: Mutex<State>,
}

enum Peer {
    Publisher,
    /// With its process, to put handles into.
    Subscriber(io::Result<Handle>),
}

#[derive(Default)]
struct State {
    input: Decoder,
    /// Why the last read failed, until the caller has been told.
    failure: Option<io::Error>,
    watching: Option<Pending>,
    is_writing: bool,
    /// The record that ends the stream waits for its turn.
    is_end_due: bool,
    cannot_send: bool,
    /// Nobody wants what arrives.
    is_discarding: bool,
}

fn is_hang_up(error: &io::Error) -> bool {
    matches!(code(error), ERROR_BROKEN_PIPE | ERROR_NO_DATA | ERROR_PIPE_NOT_CONNECTED)
}

impl Socket {
    /// Connects, or gives `None` if nobody is ready to accept there yet.
    pub(crate) fn connect(address: &Address) -> Result<Option<Self>> {
        let denied = || Error::Address {
            address: address.to_string(),
            reason: format!("its publisher belongs to another user, and {ONE_USER}"),
        };
        let mut options = OpenOptions::new();
        options.read(true).write(true).custom_flags(FILE_FLAG_OVERLAPPED);
        // Whoever made the pipe must not be able to act as our user.
        let file = match options.security_qos_flags(SECURITY_ANONYMOUS).open(address.pipe()) {
            Ok(file) => Handle::from(file),
            Err(error) => match code(&error) {
                ERROR_FILE_NOT_FOUND | ERROR_PIPE_BUSY => return Ok(None),
                ERROR_ACCESS_DENIED => return Err(denied()),
                _ => return Err(Error::os("connect")(error)),
            },
        };
        if !User::this()?.owns(&file)? {
            return Err(denied());
        }
        port::register_pipe(&file).map_err(Error::os("watch a pipe"))?;
        let mut pid = 0;
        // SAFETY: the pipe is open, and the pointer is valid for the write.
        unsafe { GetNamedPipeServerProcessId(file.as_raw_handle(), &mut pid) };
        Self::new(file, Peer::Publisher, pid).map(Some)
    }

    /// The publisher's end of a registered pipe that a subscriber has opened.
    pub(super) fn accepted(file: Handle) -> Result<Self> {
        let mut pid = 0;
        // SAFETY: the pipe is open, the pointer is valid for the write, and the handle is new.
        let process = unsafe {
            GetNamedPipeClientProcessId(file.as_raw_handle(), &mut pid);
            opened(OpenProcess(PROCESS_DUP_HANDLE, 0, pid))
        };
        Self::new(file, Peer::Subscriber(process), pid)
    }

    fn new(file: Handle, peer: Peer, pid: u32) -> Result<Self> {
        let (signal, read_done, state) = (Signal::new()?, new_event()?, Mutex::default());
        let pipe = Arc::new(Pipe { file, peer, pid, signal, read_done, state });
        pipe.change(|_| {});
        Ok(Self(pipe))
    }

    /// Sends as much as fits, which may be nothing. The handle goes with the first byte.
    /// `None` means that the peer has hung up; what it sent before can still be read.
    pub(crate) fn send(
        &self,
        bytes: &[u8],
        handle: Option<BorrowedHandle<'_>>,
    ) -> Result<Option<usize>> {
        let bytes = &bytes[..bytes.len().min(RECORD_BYTES)];
        let sent = self.0.change(|state| {
            if state.cannot_send || state.is_end_due {
                return Ok(None);
            } else if state.is_writing || bytes.is_empty() {
                return Ok(Some(0));
            }
            let given = handle.map(|handle| self.0.give(handle)).transpose()?;
            let written = self.0.write(state, records::encode(bytes, given.unwrap_or(0)));
            written.inspect_err(|_| given.into_iter().for_each(|it| self.0.take_back(it)))?;
            Ok(Some(bytes.len()))
        });
        match sent {
            Err(error) if is_hang_up(&error) || self.0.is_closing() => Ok(None),
            sent => sent.map_err(Error::os("send a message")),
        }
    }

    /// Reads what has arrived, and adds the handle that came with it, if any, to `handles`.
    pub(crate) fn receive(
        &self,
        into: &mut [u8],
        handles: &mut VecDeque<Handle>,
    ) -> Result<Received> {
        self.0.change(|state| {
            if state.input.len() < into.len() {
                self.0.read(state);
            }
            let (count, handle) = state.input.take(into);
            if let Some(handle) = handle {
                let handle = self.0.adopt(handle);
                require!(handle.is_some(), "it sent a descriptor, which no subscriber does");
                handles.extend(handle);
            }
            match state.failure.take() {
                _ if count > 0 => Ok(Received::Bytes(count)),
                Some(error) => Err(Error::os("receive a message")(error)),
                None if state.input.has_ended => Ok(Received::HangUp),
                None => Ok(Received::Nothing),
            }
        })
    }

    /// Lets the peer read the end of the stream, while we go on reading what it sends.
    pub(crate) fn stop_sending(&self) -> Result<()> {
        self.0.change(|state| state.is_end_due = !state.cannot_send);
        Ok(())
    }

    /// Discards what is unread, and all that follows. The handles in it are open in this process
    /// until then.
    pub(crate) fn stop_receiving(&self) {
        self.0.change(|state| self.0.drain(state));
    }

    /// Whether the peer has stopped sending, even if what it sent is still unread.
    pub(crate) fn has_hung_up(&self) -> bool {
        self.0.change(|state| {
            self.0.read(state);
            state.input.has_ended
        }) || self.0.is_closing()
    }

    pub(crate) fn credentials(&self) -> Result<Credentials> {
        Ok(Credentials { pid: self.0.pid, uid: User::this()?.uid })
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        self.0.change(|state| {
            self.0.drain(state);
            if matches!(self.0.peer, Peer::Publisher) {
                // The publisher may give us handles until it has read the end, and then it closes.
                state.is_end_due = !state.cannot_send;
            } else {
                state.input.has_ended = true;
                state.watching.into_iter().for_each(|read| read.cancel(&self.0.file));
            }
        });
    }
}

impl AsHandle for Socket {
    fn handle(&self) -> BorrowedHandle<'_> {
        self.0.signal.handle()
    }
}

impl Pipe {
    /// Changes the state, begins the I/O that is due, and tells those who wait.
    fn change<T>(self: &Arc<Self>, change: impl FnOnce(&mut State) -> T) -> T {
        let state = &mut *self.state.lock();
        let outcome = change(state);
        if state.is_end_due && !state.is_writing {
            (state.is_end_due, state.cannot_send) = (false, true);
            let _ = self.write(state, records::encode(&[], 0));
        }
        // Nothing is discarded within the loop, so a peer that floods us cannot keep us in it.
        self.discard_unwanted(state);
        while state.watching.is_none() && state.wants_input() {
            self.watch(state);
        }
        self.discard_unwanted(state);
        let has_hung_up = state.input.has_ended;
        let has_input = has_hung_up || state.input.len() > 0 || state.failure.is_some();
        self.signal.set(Readiness { has_input, has_room: !state.is_writing, has_hung_up });
        outcome
    }

    fn watch(self: &Arc<Self>, state: &mut State) {
        let (file, this) = (self.file.as_raw_handle(), self.clone());
        let on_input = move |_| {
            this.change(|state| {
                state.watching = None;
                this.read(state);
            });
        };
        // SAFETY: it is one overlapped call on a registered file, which the callback keeps open.
        let started = unsafe {
            port::start(Vec::new(), |to, len, it| ReadFile(file, to, len, null_mut(), it), on_input)
        };
        match started {
            Ok(None) => self.read(state),
            Ok(pending) => state.watching = pending,
            Err(error) => state.fail(error),
        }
    }

    /// Takes what the pipe has into memory.
    fn read(&self, state: &mut State) {
        if state.wants_input() {
            match self.read_available() {
                Ok(bytes) => state.input.push(&bytes),
                Err(error) => state.fail(error),
            }
        }
    }

    fn read_available(&self) -> io::Result<Vec<u8>> {
        let (file, mut len) = (self.file.as_raw_handle(), 0);
        // SAFETY: the pointer is valid for the write.
        checked(unsafe { PeekNamedPipe(file, null_mut(), 0, null_mut(), &mut len, null_mut()) })?;
        let mut bytes = vec![0; PIPE_BYTES.min(len as usize)];
        if !bytes.is_empty() {
            // The event's lowest bit keeps this read from the port.
            let event = self.read_done.as_raw_handle().map_addr(|it| it | 1);
            let mut overlapped = OVERLAPPED { hEvent: event, ..OVERLAPPED::default() };
            // SAFETY: the buffer and the `OVERLAPPED` outlive the read, which is waited for. That
            // takes no time, since the bytes are there and nobody else reads them.
            unsafe {
                let (to, room) = (bytes.as_mut_ptr(), bytes.len() as u32);
                match checked(ReadFile(file, to, room, null_mut(), &mut overlapped)) {
                    Err(error) if code(&error) != ERROR_IO_PENDING => return Err(error),
                    _ => checked(GetOverlappedResult(file, &overlapped, &mut len, 1))?,
                }
            }
            bytes.truncate(len as usize);
        }
        Ok(bytes)
    }

    fn write(self: &Arc<Self>, state: &mut State, record: Vec<u8>) -> io::Result<()> {
        let (file, this) = (self.file.as_raw_handle(), self.clone());
        let on_written = move |outcome: io::Result<()>| {
            this.change(|state| {
                state.is_writing = false;
                state.cannot_send |= outcome.is_err();
            });
        };
        // SAFETY: it is one overlapped call on a registered file, which the callback keeps open.
        let started = unsafe {
            port::start(
                record,
                |from, len, it| WriteFile(file, from, len, null_mut(), it),
                on_written,
            )
        };
        state.is_writing = started?.is_some();
        Ok(())
    }

    fn drain(&self, state: &mut State) {
        state.is_discarding = true;
        // Memory and the pipe may both be full, and a last record may wait behind them.
        for _ in 0..3 {
            self.read(state);
            self.discard_unwanted(state);
        }
    }

    fn discard_unwanted(&self, state: &mut State) {
        if state.is_discarding {
            state.input.discard().for_each(|handle| drop(self.adopt(handle)));
        }
    }

    /// Whether the peer has closed its end.
    fn is_closing(&self) -> bool {
        let (mut status, mut pipe) =
            (IO_STATUS_BLOCK::default(), FILE_PIPE_LOCAL_INFORMATION::default());
        let (file, len) = (self.file.as_raw_handle(), size_of_val(&pipe) as u32);
        let into = std::ptr::from_mut(&mut pipe).cast();
        // SAFETY: the pointers are valid for the writes, and this query never waits.
        unsafe { NtQueryInformationFile(file, &mut status, into, len, FilePipeLocalInformation) };
        pipe.NamedPipeState == FILE_PIPE_CLOSING_STATE
    }

    /// Duplicates a handle into the subscriber, and gives its value there.
    fn give(&self, handle: BorrowedHandle<'_>) -> io::Result<u32> {
        let process = match &self.peer {
            Peer::Subscriber(Ok(process)) => process.as_raw_handle(),
            Peer::Subscriber(Err(error)) => {
                return Err(io::Error::from_raw_os_error(code(error) as i32));
            }
            Peer::Publisher => return Err(io::ErrorKind::Unsupported.into()),
        };
        let (handle, mut given) = (handle.as_raw_handle(), null_mut());
        // SAFETY: the handles are open, and the pointer is valid for the write.
        checked(unsafe {
            DuplicateHandle(
                GetCurrentProcess(),
                handle,
                process,
                &mut given,
                0,
                0,
                DUPLICATE_SAME_ACCESS,
            )
        })?;
        // Only the lower 32 bits of a handle count.
        Ok(given as u32)
    }

    /// Closes a handle in the subscriber that it was never told of.
    fn take_back(&self, given: u32) {
        if let Peer::Subscriber(Ok(process)) = &self.peer {
            let (process, given) = (process.as_raw_handle(), given as usize as _);
            // SAFETY: we made that handle, and nothing else knows it.
            unsafe {
                DuplicateHandle(
                    process,
                    given,
                    null_mut(),
                    null_mut(),
                    0,
                    0,
                    DUPLICATE_CLOSE_SOURCE,
                )
            };
        }
    }

    /// Takes over a handle that the peer has named, unless the peer is one that gives none.
    fn adopt(&self, handle: u32) -> Option<Handle> {
        // SAFETY: the publisher has made it for us. We cannot check that, but it runs as our user,
        // and so could do anything to this process.
        matches!(self.peer, Peer::Publisher)
            .then(|| unsafe { Handle::from_raw_handle(handle as usize as _) })
    }
}

impl State {
    fn wants_input(&self) -> bool {
        !self.input.has_ended && self.failure.is_none() && self.input.len() < PIPE_BYTES
    }

    fn fail(&mut self, error: io::Error) {
        if is_hang_up(&error) { self.input.has_ended = true } else { self.failure = Some(error) }
    }
}
