//! A publisher and its subscribers, in which nothing moves until a test moves it.

use std::cell::RefCell;
use std::collections::{HashMap, VecDeque};
use std::rc::Rc;
use std::sync::{Arc, Weak};
use std::time::Duration;

use crate::os::BorrowedHandle;
use crate::protocol::borrower::{Borrower, Delivered, Mapped, QueuedFrame, Reaction, Step};
use crate::protocol::convert::nanoseconds;
use crate::protocol::framing::{self, Decoder};
use crate::protocol::lender::{Lender, Need, PublishedFrame, Shareable, Verdict};
use crate::protocol::rate::FrameTime;
use crate::protocol::wire;
use crate::{Delivery, Event, Format, Layout, PeerStats, PublisherNotice, Timing, limits};

pub const SECOND: Duration = Duration::from_secs(1);
pub const PATIENCE: Duration = Duration::from_millis(50);
const FENCE_PAGE: u64 = u64::MAX;
const SOCKET_BYTES: usize = 4096;

/// Each frame has a region and a fence word of its own, numbered as it is.
struct Region(u64);

impl Shareable for Region {
    fn id(&self) -> u64 {
        self.0
    }

    fn describe(&self) -> wire::Region {
        wire::Region { id: self.0, size: 4096, ..wire::Region::default() }
    }

    fn handle(&self) -> Option<BorrowedHandle<'_>> {
        None
    }
}

type Shared<T> = Rc<RefCell<T>>;

pub struct Mapping {
    region: u64,
    words: Shared<Vec<u32>>,
    outbox: Shared<Vec<u8>>,
}

impl Mapped for Rc<Mapping> {
    fn word(&self, index: u32) -> Option<u32> {
        self.words.borrow().get(index as usize).copied()
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        framing::append(&wire::Unmapped { region: self.region }, &mut self.outbox.borrow_mut());
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Got {
    Frame(u64),
    Event(String),
    End,
    Goodbye,
    Failure(String),
    Refusal(String),
}

pub struct Subscriber {
    pub id: u64,
    pub borrower: Borrower<Rc<Mapping>>,
    pub held: VecDeque<QueuedFrame<Rc<Mapping>>>,
    pub got: Vec<Got>,
    pub dropped: u64,
    pub is_alive: bool,
    pub has_left: bool,
    pub hello: wire::Hello,
    /// On its way to the subscriber.
    socket: Vec<u8>,
    decoder: Decoder,
    /// On its way to the publisher.
    outbox: Shared<Vec<u8>>,
    requests: Decoder,
}

impl Subscriber {
    fn send(&self, message: &impl wire::Kind) {
        framing::append(message, &mut self.outbox.borrow_mut());
    }

    fn give_back(&self, sequence: u64, skipped: bool) {
        self.send(&wire::Release {
            sequences: vec![sequence],
            skipped: skipped.into(),
            latency: 0,
        });
    }

    /// Drops the frame that it has held longest.
    pub fn release(&mut self) -> bool {
        let frame = self.held.pop_front();
        frame.inspect(|frame| self.give_back(frame.message.sequence, false)).is_some()
    }

    /// Reads no more, but keeps what it holds.
    pub fn leave(&mut self) {
        if self.borrower.delivery().is_some() && !std::mem::replace(&mut self.has_left, true) {
            self.borrower.abandon().into_iter().for_each(|it| self.give_back(it, true));
            self.send(&wire::Leave { unread: self.borrower.unread() });
        }
    }

    pub fn frames(&self) -> Vec<u64> {
        let sequence = |got: &Got| if let Got::Frame(it) = got { Some(*it) } else { None };
        self.got.iter().filter_map(sequence).collect()
    }
}

pub struct Pair {
    pub lender: Lender,
    pub subscribers: Vec<Subscriber>,
    pub notices: Vec<PublisherNotice>,
    pub now: Duration,
    pub is_alive: bool,
    pub format: Arc<Format>,
    pub is_delta: bool,
    /// Each frame's owner and region.
    frames: Vec<(Weak<()>, Weak<Region>)>,
    unretired: HashMap<u64, Weak<()>>,
    words: Shared<Vec<u32>>,
}

impl Pair {
    pub fn new(delivery: Delivery, stall_timeout: Option<Duration>) -> Self {
        Self {
            lender: Lender::new("test", wire::Greeting::default(), delivery, stall_timeout),
            subscribers: Vec::new(),
            notices: Vec::new(),
            now: Duration::ZERO,
            is_alive: true,
            format: Arc::new(Format::video("GRAY8", 4, 4).unwrap()),
            is_delta: false,
            frames: Vec::new(),
            unretired: HashMap::new(),
            words: Shared::default(),
        }
    }

    /// Connects a subscriber, and gives its index.
    pub fn connect(&mut self, window: u32, wish: Delivery) -> usize {
        self.subscribers.push(Subscriber {
            id: self.lender.connect(1, 1, Ok(())),
            borrower: Borrower::new(window),
            held: VecDeque::new(),
            got: Vec::new(),
            dropped: 0,
            is_alive: true,
            has_left: false,
            hello: wire::Hello { window, latest: wish == Delivery::Latest, ..Default::default() },
            socket: Vec::new(),
            decoder: Decoder::new(limits::MESSAGE_BYTES),
            outbox: Shared::default(),
            requests: Decoder::new(limits::REQUEST_BYTES),
        });
        self.subscribers.len() - 1
    }

    /// Connects a subscriber that takes what is offered, and lets it shake hands.
    pub fn join(&mut self, window: u32) -> usize {
        let who = self.connect(window, Delivery::Lossless);
        self.exchange(who);
        who
    }

    pub fn may(&mut self, need: Need) -> bool {
        let verdict = self.lender.verdict(need, self.now);
        self.tidy();
        verdict == Verdict::Go
    }

    /// Publishes a frame that the GPU is still writing.
    pub fn publish_unfinished(&mut self) -> u64 {
        let sequence = self.lender.next_sequence();
        let message = wire::Frame {
            sequence,
            region: sequence,
            published: nanoseconds(self.now),
            size: self.format.extents()[0].row_bytes as u64,
            fence: Some(wire::Fence { region: FENCE_PAGE, index: sequence as u32, value: 1 }),
            ..wire::Frame::new(&Layout::packed(self.format.extents()), &Timing::default())
        };
        let (owner, region) = (Arc::new(()), Arc::new(Region(sequence)));
        self.words.borrow_mut().push(0);
        self.frames.push((Arc::downgrade(&owner), Arc::downgrade(&region)));
        self.unretired.insert(sequence, Arc::downgrade(&owner));
        self.lender.publish_frame(PublishedFrame {
            sequence,
            bytes: Arc::new(framing::encode(&message)),
            format: self.format.clone(),
            time: FrameTime::new(None, None, self.now),
            region,
            fence_page: Some(Arc::new(Region(FENCE_PAGE))),
            is_scarce: false,
            is_delta: self.is_delta,
            owner,
            download: Default::default(),
        });
        self.tidy();
        sequence
    }

    pub fn drop_frame(&mut self) {
        self.lender.drop_frame();
        self.words.borrow_mut().push(0);
        self.frames.push(Default::default());
    }

    pub fn finish_writing(&mut self, sequence: u64) {
        self.words.borrow_mut()[sequence as usize] = 1;
    }

    pub fn is_written(&self, sequence: u64) -> bool {
        self.words.borrow()[sequence as usize] == 1
    }

    /// Publishes a complete frame, and writes it to every socket.
    pub fn publish(&mut self) {
        let sequence = self.publish_unfinished();
        self.finish_writing(sequence);
        (0..self.subscribers.len()).for_each(|who| _ = self.write(who, usize::MAX));
    }

    pub fn announce(&mut self, body: &str, sticky_key: Option<&str>) {
        let sticky_key = sticky_key.map(Into::into);
        self.lender
            .publish_event(Event { name: "test".into(), body: body.into(), sticky_key })
            .unwrap();
    }

    /// Does what the publisher does once it holds no lock.
    pub fn tidy(&mut self) {
        self.notices.extend(std::mem::take(&mut self.lender.pending).notices);
        for (region, _) in self.unretired.extract_if(|_, owner| owner.strong_count() == 0) {
            self.lender.retire(region);
        }
    }

    /// The frames whose memory the producer may not use again.
    pub fn in_use(&self) -> Vec<u64> {
        (0..).zip(&self.frames).filter(|(_, it)| it.0.strong_count() > 0).map(|it| it.0).collect()
    }

    pub fn regions_alive(&self) -> usize {
        self.frames.iter().filter(|(_, region)| region.strong_count() > 0).count()
    }

    /// The publisher writes at most that many bytes to a socket. Tells whether it wrote any.
    pub fn write(&mut self, who: usize, most: usize) -> bool {
        let Subscriber { id, socket, .. } = &mut self.subscribers[who];
        let (before, full) = (socket.len(), SOCKET_BYTES.min(socket.len().saturating_add(most)));
        while let Some((bytes, _)) = self.lender.transmit(*id).filter(|_| self.is_alive) {
            let count = bytes.len().min(full - socket.len());
            if count == 0 {
                break;
            }
            socket.extend(&bytes[..count]);
            self.lender.transmitted(*id, count);
        }
        socket.len() > before
    }

    /// A subscriber reads its socket. Tells whether there was anything.
    pub fn read(&mut self, who: usize) -> bool {
        let it = &mut self.subscribers[who];
        if !it.is_alive || it.has_left || !it.borrower.wants_input() {
            return false;
        }
        let bytes = std::mem::take(&mut it.socket);
        it.decoder.extend(&bytes);
        while let Some((message, len)) = it.decoder.next().unwrap() {
            let map = |region: &wire::Region| {
                let (words, outbox) = (self.words.clone(), it.outbox.clone());
                Ok(Rc::new(Mapping { region: region.id, words, outbox }))
            };
            match it.borrower.handle(message, len, map).unwrap() {
                Reaction::Greeted(_) => {
                    it.outbox.borrow_mut().extend(framing::preamble());
                    it.send(&it.hello);
                }
                Reaction::SawEnd => it.send(&wire::EndSeen {}),
                Reaction::None
                | Reaction::Welcomed(_)
                | Reaction::Demoted
                | Reaction::Downloaded(_) => {}
            }
        }
        if !self.is_alive {
            it.borrower.hang_up();
        }
        !bytes.is_empty()
    }

    /// The publisher reads at most that many bytes of a subscriber. Tells whether there were any.
    pub fn hear(&mut self, who: usize, most: usize) -> bool {
        let it = &mut self.subscribers[who];
        let count = most.min(it.outbox.borrow().len());
        it.requests.extend(it.outbox.borrow_mut().drain(..count).as_slice());
        while let Some((message, _)) = it.requests.next().unwrap() {
            self.lender.handle(it.id, message, self.now).unwrap();
        }
        self.tidy();
        count > 0
    }

    /// Moves bytes both ways until there are none. The subscriber's caller takes nothing.
    pub fn exchange(&mut self, who: usize) {
        while self.write(who, usize::MAX) | self.read(who) | self.hear(who, usize::MAX) {}
    }

    /// A subscriber's caller takes the next item of those that have been read, and holds it.
    pub fn take(&mut self, who: usize) -> Option<Got> {
        let it = &mut self.subscribers[who];
        let got = loop {
            match it.borrower.step(PATIENCE, self.now) {
                Step::Skip(sequence) => it.give_back(sequence, true),
                Step::AwaitFence(_) | Step::AwaitMessage => return None,
                Step::Deliver(Delivered::Frame(frame)) => {
                    let sequence = frame.message.sequence;
                    it.dropped += it.borrower.missed_before(&frame);
                    it.held.push_back(*frame);
                    break Got::Frame(sequence);
                }
                Step::Deliver(Delivered::Event(event)) => break Got::Event(event.body),
                Step::Deliver(Delivered::End) => break Got::End,
                Step::Deliver(Delivered::Goodbye) => break Got::Goodbye,
                Step::Deliver(Delivered::Failure(reason)) => break Got::Failure(reason),
                Step::Deliver(Delivered::Refusal { reason, .. }) => break Got::Refusal(reason),
            }
        };
        it.got.push(got.clone());
        Some(got)
    }

    /// As `Subscriber::recv`, with a publisher that answers at once.
    pub fn recv(&mut self, who: usize) -> Option<Got> {
        (0..3).find_map(|_| {
            self.exchange(who);
            self.take(who)
        })
    }

    /// A subscriber's caller takes and drops all that it can get.
    pub fn drain(&mut self, who: usize) -> Vec<Got> {
        let next = || {
            while self.subscribers[who].release() {}
            self.recv(who)
        };
        std::iter::from_fn(next).collect()
    }

    pub fn kill(&mut self, who: usize) {
        let it = &mut self.subscribers[who];
        it.is_alive = false;
        it.held.clear();
        it.borrower.abandon();
        self.lender.disconnect(it.id);
        self.tidy();
    }

    /// The publisher's stats for a subscriber, while it is one.
    pub fn stats(&self, who: usize) -> Option<PeerStats> {
        let id = self.subscribers[who].id;
        self.lender.status().stats.subscribers.into_iter().find(|it| it.peer.id == id)
    }
}
