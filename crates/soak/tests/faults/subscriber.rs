//! The end that reads the frames, through one subscriber or two.

use std::sync::Arc;
use std::time::Duration;

use cudaipc::cuda::Stream;
use cudaipc::{
    ContextSource, Error, Format, Frame, Item, Layout, Readers, Subscriber, SubscriberNotice,
    SubscriberOptions, View,
};
use cudaipc_soak::{Fields, LIMIT, Result, ensure, gpu};
use rustix::mm::{MprotectFlags, mprotect};

use crate::end::{End, Gate, PATTERN, Setup, error_count, excuse, persist, pixels, warn};
use crate::inject::exposed;

struct Reader {
    subscriber: Subscriber,
    /// Each frame is kept until the next.
    newest: Option<Frame>,
    has_ended: bool,
}

struct Subscribing {
    setup: Setup,
    readers: Vec<Reader>,
    held: Vec<Frame>,
    /// A read of a frame that has been dropped: its gate, and the frame's number and format.
    late_read: Option<(Gate, u64, Arc<Format>)>,
    /// Where that read goes, and its stream.
    scratch: Option<(gpu::Buffer, Stream)>,
}

pub fn start(setup: Setup) -> Result<Box<dyn End>> {
    let scratch = |stream: &Stream| -> Result<_> {
        Ok((gpu::Buffer::new(stream.context(), PATTERN.len())?, Stream::new(stream.context())?))
    };
    let scratch = setup.stream.as_ref().map(scratch).transpose()?;
    Ok(Box::new(Subscribing { setup, readers: vec![], held: vec![], late_read: None, scratch }))
}

fn number(frame: &Frame) -> u64 {
    frame.timing().offset.expect("the publisher numbers its frames")
}

fn check(found: &[u8], number: u64, format: &Format) -> Result {
    ensure!(*found == PATTERN[pixels(number, format)], "frame {number} has the wrong pixels");
    Ok(())
}

fn verify(frame: &Frame, setup: &Setup) -> Result {
    let found = match &setup.stream {
        // SAFETY: the frame holds its own planes.
        Some(stream) => unsafe { gpu::download(stream, &frame.view(), frame.format()) }?,
        None => frame.to_vec()?,
    };
    check(&found, number(frame), frame.format())?;
    if let Some(bytes) = frame.bytes().filter(|_| !frame.is_copy()) {
        let writable = MprotectFlags::READ | MprotectFlags::WRITE;
        // SAFETY: the range is one whole mapping, and it stays readable.
        let outcome = unsafe { mprotect(bytes.as_ptr().cast_mut().cast(), bytes.len(), writable) };
        ensure!(outcome.is_err(), "{frame:?} is not read-only");
    }
    Ok(())
}

impl Reader {
    /// Takes in one item, and tells whether one came in time.
    fn step(&mut self, timeout: Duration, setup: &Setup) -> Result<bool> {
        match exposed(|| self.subscriber.recv(Some(timeout))) {
            Err(Error::Timeout) => return Ok(false),
            Err(error) => excuse(error)?,
            Ok(Item::Frame(frame)) => {
                verify(&frame, setup)?;
                ensure!(frame.dropped() == 0, "frames were lost before {frame:?}");
                self.newest.iter().try_for_each(|frame| verify(frame, setup))?;
                exposed(|| self.newest = Some(frame));
            }
            Ok(Item::End) => self.has_ended = true,
            Ok(Item::Notice(SubscriberNotice::Connected(_))) => {
                let connections = self.subscriber.stats().connections as usize;
                ensure!(connections <= 1 + error_count(), "it connected again for no told reason");
            }
            Ok(Item::Notice(notice)) if notice.is_warning() => warn(notice),
            Ok(Item::Notice(_) | Item::Event(_)) => {}
        }
        Ok(true)
    }
}

impl Subscribing {
    fn join(&mut self) -> Result {
        let context = self.setup.stream.as_ref().map(|stream| stream.context().clone());
        let context = context.map(|it| Arc::new(move |_| Ok(it.clone())) as ContextSource);
        let options = SubscriberOptions { context, ..SubscriberOptions::default() };
        let subscriber = persist(|| Subscriber::new(&self.setup.address, options.clone()))?;
        self.readers.push(Reader { subscriber, newest: None, has_ended: false });
        self.look()
    }

    fn look(&mut self) -> Result {
        for reader in &mut self.readers {
            while reader.step(Duration::ZERO, &self.setup)? {}
        }
        Ok(())
    }

    fn read_until(&mut self, is_done: impl Fn(&Reader) -> bool) -> Result {
        for reader in &mut self.readers {
            while !is_done(reader) {
                ensure!(reader.step(LIMIT, &self.setup)?, "nothing came");
            }
        }
        Ok(())
    }

    fn newest(&mut self) -> Frame {
        self.readers.last_mut().and_then(|it| it.newest.take()).expect("it has a frame")
    }

    /// Drops the last subscriber, and its frame while a read of that waits on the GPU.
    fn leave(&mut self) -> Result {
        let frame = self.newest();
        exposed(|| drop(self.readers.pop()));
        // Only that frame's loan must keep the publisher from using its region again.
        let mut same = self.newest();
        same.set_readers(Readers::Streams(Vec::new()));
        exposed(|| drop(same));
        let Some((buffer, stream)) = &self.scratch else {
            self.held.push(frame);
            return Ok(());
        };
        let format = frame.format().clone();
        let from = View::new(frame.start(), frame.layout());
        let to = View::new(buffer.start(), &Layout::packed(format.extents()));
        let gate = Gate::close(stream)?;
        // SAFETY: both sides hold the frame, and the loan lasts until this copy has ended.
        unsafe { cudaipc::copy(&from, &to, format.extents(), Some(stream)) }?;
        self.late_read = Some((gate, number(&frame), format));
        exposed(|| drop(frame));
        Ok(())
    }

    fn end_late_read(&mut self) -> Result {
        if let Some(((gate, number, format), (buffer, stream))) =
            self.late_read.take().zip(self.scratch.as_ref())
        {
            drop(gate);
            let view = View::new(buffer.start(), &Layout::packed(format.extents()));
            // SAFETY: the buffer holds the frame.
            let found = unsafe { gpu::download(stream, &view, &format) }?;
            check(&found, number, &format)?;
        }
        Ok(())
    }
}

impl End for Subscribing {
    fn obey(&mut self, verb: &str, with: &Fields) -> Result<Fields> {
        match verb {
            "join" => self.join()?,
            "connect" => self.read_until(|it| it.subscriber.stats().connections > 0)?,
            "look" => self.look()?,
            "take" => {
                let sequence = Some(with.number("sequence")?);
                self.read_until(|it| it.newest.as_ref().map(Frame::sequence) == sequence)?;
            }
            "hold" => {
                let frame = self.newest();
                self.held.push(frame);
            }
            "download" => {
                let frame = self.readers[0].newest.as_ref().expect("it has a frame");
                check(&persist(|| frame.to_vec())?, number(frame), frame.format())?;
            }
            "copy" => {
                let frame = self.readers[0].newest.as_ref().expect("it has a frame");
                self.held.push(persist(|| frame.copy())?);
            }
            "leave" => self.leave()?,
            "read" => self.end_late_read()?,
            "drain" => self.read_until(|it| it.has_ended)?,
            "close" => {
                exposed(|| self.readers.clear());
                self.held.iter().try_for_each(|frame| verify(frame, &self.setup))?;
                exposed(|| self.held.clear());
            }
            _ => return Err(format!("there is no command '{verb}'").into()),
        }
        Ok(Fields::default())
    }
}
