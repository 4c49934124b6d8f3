//! A subscriber that checks every frame.

use std::sync::Arc;
use std::time::{Duration, Instant};

use cudaipc::cuda::Stream;
use cudaipc::{
    Address, Error, Format, Frame, Item, Layout, Readers, Subscriber, SubscriberNotice,
    SubscriberOptions, View,
};

use crate::producer::BLANK;
use crate::stamp::{self, Stamp};
use crate::{LIMIT, Result, ensure, gpu};

pub struct Consumer {
    pub subscriber: Subscriber,
    /// The newest frame.
    pub last: Option<Stamp>,
    /// Every notice so far, but for those that only say that it is waiting.
    pub notices: Vec<SubscriberNotice>,
    /// No frame has come over this connection yet.
    is_new: bool,
}

impl Consumer {
    pub fn new(address: &Address, options: SubscriberOptions) -> Result<Self> {
        let subscriber = Subscriber::new(address, options)?;
        Ok(Self { subscriber, last: None, notices: Vec::new(), is_new: true })
    }

    /// The next item, if one comes in time. A frame that is torn, stale, out of order or preceded
    /// by an uncounted gap is an error.
    pub fn poll(&mut self, timeout: Duration) -> Result<Option<Item>> {
        let mut item = match self.subscriber.recv(Some(timeout)) {
            Err(Error::Timeout) => return Ok(None),
            item => item?,
        };
        match &mut item {
            Item::Frame(frame) => self.check(frame)?,
            Item::Notice(SubscriberNotice::Waiting(_)) | Item::Event(_) | Item::End => {}
            Item::Notice(notice) => {
                self.is_new |= matches!(notice, SubscriberNotice::Connected(_));
                self.notices.push(notice.clone());
            }
        }
        Ok(Some(item))
    }

    fn check(&mut self, frame: &mut Frame) -> Result {
        let stamp = Stamp::of(frame)?;
        if let Some(last) = self.last.replace(stamp) {
            ensure!(stamp > last, "{stamp:?} came after {last:?}");
            let next = Stamp { sequence: last.sequence + 1 + frame.dropped(), ..last };
            ensure!(self.is_new || stamp == next, "{stamp:?} came in place of {next:?}");
        }
        self.is_new = false;
        if frame.metas().iter().any(|meta| meta.name == BLANK) {
            frame.set_readers(Readers::Streams(Vec::new()));
            return Ok(());
        }
        stamp::verify(frame)
    }

    /// The first thing that `pick` makes of the coming items.
    fn first<T>(&mut self, what: &str, pick: impl Fn(Item) -> Option<T>) -> Result<T> {
        let start = Instant::now();
        while let Some(item) = self.poll(LIMIT.saturating_sub(start.elapsed()))? {
            if let Some(found) = pick(item) {
                return Ok(found);
            }
        }
        Err(format!("no {what} came after {:?} and {:?}", self.last, self.notices).into())
    }

    /// Waits until a publisher has taken it on.
    pub fn connect(&mut self) -> Result {
        self.first("publisher", |item| {
            matches!(item, Item::Notice(SubscriberNotice::Connected(_))).then_some(())
        })
    }

    /// Reads on until the publisher goes away.
    pub fn loss(&mut self) -> Result<cudaipc::Loss> {
        self.first("loss", |item| match item {
            Item::Notice(SubscriberNotice::Lost(loss)) => Some(loss),
            _ => None,
        })
    }

    /// Reads on to the end of the stream.
    pub fn drain(&mut self) -> Result {
        while self.frame_or_end()?.is_some() {}
        Ok(())
    }

    /// The next frame.
    pub fn frame(&mut self) -> Result<Frame> {
        Ok(self.frame_or_end()?.ok_or("the stream ended early")?)
    }

    /// The next frames.
    pub fn frames(&mut self, count: u64) -> Result<Vec<Frame>> {
        (0..count).map(|_| self.frame()).collect()
    }

    fn frame_or_end(&mut self) -> Result<Option<Frame>> {
        self.first("frame", |item| match item {
            Item::Frame(frame) => Some(Some(frame)),
            Item::End => Some(None),
            Item::Event(_) | Item::Notice(_) => None,
        })
    }

    /// For each of `count` frames, queues a read that the GPU starts only after `delay`, and drops
    /// the frame at once. Gives how many of the reads saw the wrong pixels.
    pub fn read_late(
        &mut self,
        format: &Arc<Format>,
        count: u64,
        delay: Duration,
        readers: impl Fn(&Stream) -> Readers,
    ) -> Result<u64> {
        let (stream, size) = (Stream::new(&gpu::primary()?)?, stamp::packed_size(format));
        let copies = gpu::Buffer::new(stream.context(), size * count as usize)?;
        let packed = Layout::packed(format.extents());
        let mut reads = Vec::new();
        for index in 0..count as usize {
            let mut frame = self.subscriber.next_frame(Some(LIMIT))?.ok_or("it ended early")?;
            ensure!(frame.format() == format, "{frame:?} is not {format}");
            let from = View::new(frame.start(), frame.layout());
            let to = View::new(copies.start().plus(index * size), &packed);
            gpu::delay(&stream, delay)?;
            // SAFETY: both sides hold the frame, and a fixed pool keeps its regions mapped.
            unsafe { cudaipc::copy(&from, &to, format.extents(), Some(&stream)) }?;
            frame.set_readers(readers(&stream));
            reads.push((Stamp::of(&frame)?, to));
        }
        let mut wrong = 0;
        for (stamp, copy) in reads {
            // SAFETY: `copies` holds each frame.
            let pixels = unsafe { gpu::download(&stream, &copy, format) }?;
            wrong += u64::from(pixels != stamp.pixels(format));
        }
        Ok(wrong)
    }
}
