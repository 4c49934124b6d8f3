//! The real ends that the tests are aimed at, each at an address of its own.

use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use cudaipc::{
    Address, Allocator, Format, Item, Outgoing, Pool, Publisher, PublisherNotice, PublisherOptions,
    Result, Subscriber, SubscriberOptions,
};
use tempfile::TempDir;

use crate::raw::{PREAMBLE, Raw};

pub const LIMIT: Duration = Duration::from_secs(30);

fn place() -> (TempDir, Address) {
    let directory = tempfile::tempdir().unwrap();
    let address = directory.path().join("socket").to_str().unwrap().parse().unwrap();
    (directory, address)
}

#[track_caller]
pub fn assert_says(text: impl ToString, cause: &str) {
    let text = text.to_string();
    assert!(text.contains(cause), "{text:?} does not say {cause:?}");
}

/// A publisher with one good subscriber.
pub struct Stream {
    pub publisher: Publisher,
    pub address: Address,
    pub notices: mpsc::Receiver<PublisherNotice>,
    good: Subscriber,
    format: Arc<Format>,
    pool: Pool,
    _directory: TempDir,
}

impl Stream {
    pub fn new() -> Self {
        let (_directory, address) = place();
        let (tell, notices) = mpsc::channel();
        let options = PublisherOptions {
            on_notice: Some(Box::new(move |notice| _ = tell.send(notice))),
            ..PublisherOptions::default()
        };
        let publisher = Publisher::bind(&address, options).unwrap();
        let good = Subscriber::new(&address, SubscriberOptions::default()).unwrap();
        let format = Arc::new(Format::video("GRAY8", 4, 2).unwrap());
        let pool = Pool::for_format(Allocator::host(), &format);
        let mut stream = Self { publisher, address, notices, good, format, pool, _directory };
        stream.carries_on();
        stream
    }

    /// A frame of eight bytes that are all `stamp`.
    pub fn frame(&self, stamp: u8) -> Outgoing {
        let mut lease = self.pool.lease().unwrap();
        lease.bytes_mut().unwrap().fill(stamp);
        Outgoing::leased(self.format.clone(), lease)
    }

    /// The good subscriber gets the next frame, on its first connection, having missed none.
    pub fn carries_on(&mut self) {
        let stamp = self.publisher.stats().sent as u8;
        self.publisher.publish(self.frame(stamp)).unwrap();
        let frame = self.good.next_frame(Some(LIMIT)).unwrap().unwrap();
        assert_eq!(frame.to_vec().unwrap(), [stamp; 8]);
        assert_eq!((self.good.stats().connections, self.good.stats().dropped), (1, 0));
    }

    /// A connection that has read the preamble.
    pub fn connect(&self) -> Raw {
        let raw = Raw::new(UnixStream::connect(self.address.path().unwrap()).unwrap());
        assert_eq!(raw.take(PREAMBLE.len()), PREAMBLE);
        raw
    }

    /// Why the next peer was refused.
    pub fn refusal(&self) -> String {
        loop {
            if let PublisherNotice::Refused { reason, .. } =
                self.notices.recv_timeout(LIMIT).unwrap()
            {
                return reason;
            }
        }
    }
}

/// A subscriber whose publisher is the test.
pub struct Listening {
    pub subscriber: Subscriber,
    pub address: Address,
    listener: UnixListener,
    _directory: TempDir,
}

impl Listening {
    pub fn new(options: SubscriberOptions) -> Self {
        let (_directory, address) = place();
        let listener = UnixListener::bind(address.path().unwrap()).unwrap();
        listener.set_nonblocking(true).unwrap();
        let subscriber = Subscriber::new(&address, options).unwrap();
        Self { subscriber, address, listener, _directory }
    }

    /// The subscriber's next connection.
    pub fn accept(&mut self) -> Raw {
        let accept = || {
            assert!(self.subscriber.try_recv().unwrap().is_none());
            Ok(self.listener.accept()?.0)
        };
        Raw::new(cudaipc_soak::eventually(accept).unwrap())
    }

    pub fn recv(&mut self) -> Result<Item> {
        self.subscriber.recv(Some(LIMIT))
    }

    /// The error that comes after whatever was good.
    pub fn error(&mut self) -> String {
        std::iter::repeat_with(|| self.recv()).find_map(Result::err).unwrap().to_string()
    }
}
