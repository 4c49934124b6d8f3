//! What the `cudaipcsink` of GStreamer's nvcodec plugin says, and what its source answers.

mod caps;
mod fields;
mod metas;

use std::sync::Arc;
use std::time::Duration;

use fields::Fields;

use super::inbox::Inbox;
use crate::error::require;
use crate::{Error, Format, Layout, Meta, Plane, Result, Timing, limits};

const MAGIC: u32 = 0xC0DA_10C0;
const HEADER_BYTES: usize = 9;

const CONFIG: u8 = 1;
const NEED_DATA: u8 = 2;
const HAVE_DATA: u8 = 3;
const READ_DONE: u8 = 4;
const RELEASE: u8 = 5;
const HAVE_MMAP_DATA: u8 = 6;
const RELEASE_MMAP: u8 = 7;
const END: u8 = 8;
const FINISHED: u8 = 9;

/// Whether a peer that began with these bytes can only be that sink.
pub fn is_sink(start: &[u8]) -> bool {
    start.first() == Some(&CONFIG)
}

/// What the sink knows a frame's memory by. Handles repeat, even for other memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Handle {
    Legacy([u8; 64]),
    /// The sink's own number for the descriptor that came with the frame.
    Mmap(i32),
}

/// What a source says.
pub enum Request {
    /// Asks for one frame, or the end. The sink reads nothing more until it has answered.
    NeedData,
    /// Takes the last frame on loan.
    ReadDone,
    Release(Handle),
    Finished,
}

impl Request {
    pub fn append(&self, to: &mut Vec<u8>) {
        let (kind, body): (u8, &[u8]) = match self {
            Self::NeedData => (NEED_DATA, &[]),
            Self::ReadDone => (READ_DONE, &[]),
            Self::Release(Handle::Legacy(handle)) => (RELEASE, handle),
            Self::Release(Handle::Mmap(number)) => (RELEASE_MMAP, &number.to_ne_bytes()),
            Self::Finished => (FINISHED, &[]),
        };
        to.push(kind);
        to.extend((body.len() as u32).to_ne_bytes());
        to.extend(MAGIC.to_ne_bytes());
        to.extend(body);
    }
}

/// A complete frame that has been checked.
#[derive(Debug)]
pub struct SinkFrame {
    pub handle: Handle,
    /// The bytes to map.
    pub size: usize,
    pub format: Arc<Format>,
    pub layout: Layout,
    pub timing: Timing,
    pub metas: Vec<Meta>,
    pub sequence: u64,
    /// The sink numbers no frames, so this goes by their times and their rate.
    pub missed: u64,
}

/// What the sink says.
#[derive(Debug)]
#[allow(clippy::large_enum_variant, reason = "nearly all are frames")]
pub enum Message {
    Hello { pid: u32 },
    Frame(SinkFrame),
    End,
}

/// What the sink said first, with its newest caps.
struct Stream {
    frame_kind: u8,
    caps: caps::Caps,
}

/// Checks what the sink sends.
#[derive(Default)]
pub struct Reader {
    pub inbox: Inbox,
    stream: Option<Stream>,
    awaits_answer: bool,
    /// The times of the first frame and of the last.
    times: Option<(u64, u64)>,
    next_sequence: u64,
}

impl Reader {
    /// The request for a frame, unless it is too early or one is unanswered.
    pub fn ask(&mut self) -> Option<Request> {
        let may_ask = self.stream.is_some() && !std::mem::replace(&mut self.awaits_answer, true);
        may_ask.then_some(Request::NeedData)
    }

    pub fn awaits_answer(&self) -> bool {
        self.awaits_answer
    }

    /// The next message, if all of it has arrived.
    pub fn read(&mut self) -> Result<Option<Message>> {
        let inbox = std::mem::take(&mut self.inbox);
        let outcome = self.decode(inbox.unread());
        self.inbox = inbox;
        Ok(outcome?.map(|(said, len)| {
            self.inbox.consume(len);
            said
        }))
    }

    fn decode(&mut self, bytes: &[u8]) -> Result<Option<(Message, usize)>> {
        let Some((header, rest)) = bytes.split_at_checked(HEADER_BYTES) else { return Ok(None) };
        let mut header = Fields(header);
        let ([kind], len) = (header.array()?, header.size()?);
        require!(
            header.number()? == MAGIC,
            "it is neither a cudaipc peer nor nvcodec's sink; check the address"
        );
        let longest = limits::MESSAGE_BYTES;
        require!(len <= longest, "it sent a message of {len} bytes, and the limit is {longest}");
        // One more byte carries the descriptor.
        let whole = len + usize::from(kind == HAVE_MMAP_DATA);
        let Some(body) = rest.get(..whole) else { return Ok(None) };
        let body = Fields(&body[..len]);
        let said = match &self.stream {
            None if kind == CONFIG => self.configure(body)?,
            Some(_) if kind == END => Message::End,
            Some(stream) if kind == stream.frame_kind => {
                require!(std::mem::take(&mut self.awaits_answer), "it sent a frame unasked");
                Message::Frame(self.frame(body)?)
            }
            _ => return Err(Error::Protocol(format!("it sent a message {kind} out of turn"))),
        };
        Ok(Some((said, HEADER_BYTES + whole)))
    }

    fn configure(&mut self, mut body: Fields) -> Result<Message> {
        let pid = body.number()?;
        let frame_kind = if body.number()? == 0 { HAVE_DATA } else { HAVE_MMAP_DATA };
        self.stream = Some(Stream { frame_kind, caps: caps::parse(body.0)? });
        Ok(Message::Hello { pid })
    }

    fn frame(&mut self, mut body: Fields) -> Result<SinkFrame> {
        let stream = self.stream.as_mut().expect("the caller found it");
        let time = u64::from_ne_bytes(body.array()?);
        let (_used, size, stride) = (body.size()?, body.size()?, body.size()?);
        let offsets = [body.size()?, body.size()?, body.size()?, body.size()?];
        let handle = match stream.frame_kind {
            HAVE_DATA => Handle::Legacy(body.array()?),
            _ => Handle::Mmap(i32::from_ne_bytes(body.array()?)),
        };
        if let caps @ [_, ..] = body.counted()? {
            stream.caps = caps::parse(caps)?;
        }
        let metas = metas::parse(body.counted()?)?;

        let (format, duration) = (stream.caps.format.clone(), stream.caps.duration);
        let planes = offsets.into_iter().take(format.extents().len());
        let layout = Layout::new(planes.map(|offset| Plane { offset, stride }))?;
        require!(layout.fits(format.extents(), size), "its frame lies outside its memory");

        let (first, last) = self.times.unwrap_or((time, time));
        self.times = Some((first, time));
        let frames_on = duration.map(|it| time.saturating_sub(last).saturating_add(it / 2) / it);
        let missed = frames_on.unwrap_or(0).saturating_sub(1);
        let sequence = self.next_sequence.saturating_add(missed);
        self.next_sequence = sequence.saturating_add(1);
        let timing = Timing {
            pts: Some(time.saturating_sub(first)),
            duration,
            origin: Some(Duration::from_nanos(time)),
            ..Timing::default()
        };
        Ok(SinkFrame { handle, size, format, layout, timing, metas, sequence, missed })
    }
}
