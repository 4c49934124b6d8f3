//! The inside of a [`Peer`](crate::Peer): one command a line in, one reply a line out.

use std::sync::mpsc::{self, Receiver, TryRecvError};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use cudaipc::{
    Access, Address, Allocator, Delivery, Error, Frame, Item, MemoryKind, PublisherOptions,
    Readers, SubscriberOptions,
};

use crate::stamp::{self, Stamp};
use crate::{Consumer, Fields, LIMIT, Producer, Result, allocator, format, gpu, system};

pub(crate) const ADDRESS_VARIABLE: &str = "CUDAIPC_PEER_ADDRESS";

/// How often a command that runs until the next one looks for that.
const GLANCE: Duration = Duration::from_millis(10);

/// The address, if this process was started as a peer. It then dies with its parent.
pub fn peer_address() -> Option<Address> {
    let address = std::env::var(ADDRESS_VARIABLE).ok()?;
    system::die_with_parent();
    Some(address.parse().expect("the parent gave an address"))
}

/// If this process was started as a peer, obeys its parent and then exits.
pub fn serve_if_peer() {
    let Some(address) = peer_address() else { return };
    let (sender, commands) = mpsc::channel();
    std::thread::spawn(move || {
        std::io::stdin().lines().map_while(|line| line.ok()).try_for_each(|line| sender.send(line))
    });
    let mut actor = Actor {
        address,
        commands,
        next_command: None,
        producer: None,
        consumers: Vec::new(),
        held: Vec::new(),
        notices: Arc::default(),
    };
    while let Some(line) = actor.next_command.take().or_else(|| actor.commands.recv().ok()) {
        let (verb, with) = Fields::of_command(&line);
        Fields::reply(actor.obey(verb, &with));
    }
    drop(actor);
    std::process::exit(0);
}

struct Actor {
    address: Address,
    commands: Receiver<String>,
    next_command: Option<String>,
    producer: Option<Producer>,
    /// Commands go to the last one.
    consumers: Vec<Consumer>,
    held: Vec<Frame>,
    /// What the publisher has been told.
    notices: Arc<Mutex<Vec<String>>>,
}

impl Actor {
    fn obey(&mut self, verb: &str, with: &Fields) -> Result<Fields> {
        let count = with.optional("count")?.unwrap_or(1);
        let pause = Duration::from_micros(with.optional("pause-us")?.unwrap_or(0));
        let delay = Duration::from_millis(with.optional("delay-ms")?.unwrap_or(0));
        let reply = Fields::default();
        match verb {
            "bind" => return self.bind(with),
            "format" => self.producer()?.set_format(with.text("name").ok_or("no name")?)?,
            "await" => {
                self.producer()?.publisher.wait_for_subscribers(count as usize, Some(LIMIT))?;
            }
            "publish" => {
                let producer = self.producer()?;
                producer.write_delay = delay;
                producer.is_fenced = with.optional("fenced")?.unwrap_or(true);
                producer.publish(count)?;
            }
            "stream" => {
                self.producer()?.write_delay = delay;
                self.stream(pause)?;
            }
            "settle" => self.producer()?.settle()?,
            "finish" => self.producer()?.publisher.finish(Some(LIMIT))?,
            "stop" => self.producer = None,
            "sent" => {
                let stats = self.producer()?.publisher.stats();
                return Ok(reply
                    .with("sent", stats.sent)
                    .with("fenced", stats.fenced)
                    .with("regions", stats.regions)
                    .with("copies", copies(&stats.copies))
                    .with("subscribers", format_args!("{:?}", stats.subscribers))
                    .with("notices", self.notices.lock().expect("no panic").join("; ")));
            }

            "subscribe" => self.subscribe(with)?,
            "connect" => self.consumer()?.connect()?,
            "take" => {
                (0..count).try_for_each(|_| self.consumer()?.frame().map(drop))?;
                return self.received();
            }
            "skim" => {
                let subscriber = &mut self.consumer()?.subscriber;
                (0..count).try_for_each(|_| subscriber.next_frame(Some(LIMIT)).map(drop))?;
            }
            "hold" => {
                let frames = self.consumer()?.frames(count)?;
                self.held.extend(frames);
            }
            "verify" => self.held.iter().try_for_each(stamp::verify)?,
            "release" => self.held.clear(),
            "locate" => {
                let frame = self.held.last().ok_or("no frame is held")?;
                let device = cudaipc::cuda::Device::holding(frame.start().address())?;
                return Ok(reply.with("device", device.ordinal()));
            }
            "drain" => return self.consumer()?.drain().and_then(|()| self.received()),
            "follow" => self.follow(count as usize, pause)?,
            "received" => return self.received(),
            "idle" => return Ok(reply.with("woken", self.consumer()?.poll(delay)?.is_some())),
            "leave" => self.consumers.clear(),
            "read-late" => return Ok(reply.with("wrong", self.read_late(count, delay, with)?)),
            "read-by-kernel" => {
                for frame in &self.held {
                    Stamp::of(frame)?.check(frame.format(), &gpu::read_by_kernel(frame)?)?;
                }
            }
            "overwrite" => {
                let frame = self.held.last().ok_or("no frame is held")?;
                return Ok(reply.with("refused", overwrite(frame).is_err()));
            }

            "gpu-memory" => return Ok(reply.with("bytes", gpu::memory_in_use()?)),
            _ => return system::obey(verb, count),
        }
        Ok(reply)
    }

    fn producer(&mut self) -> Result<&mut Producer> {
        Ok(self.producer.as_mut().ok_or("it has not bound")?)
    }

    fn consumer(&mut self) -> Result<&mut Consumer> {
        Ok(self.consumers.last_mut().ok_or("it has not subscribed")?)
    }

    fn has_next_command(&mut self) -> bool {
        let command = self.commands.try_recv();
        let has_come = command != Err(TryRecvError::Empty);
        self.next_command = command.ok();
        has_come
    }

    fn bind(&mut self, with: &Fields) -> Result<Fields> {
        let (memory, passed_over) = match with.text("memory").unwrap_or("host") {
            "auto" => Allocator::auto(&gpu::primary()?)?,
            name => (allocator(MemoryKind::named(name).ok_or("no such memory")?)?, Vec::new()),
        };
        let reply = Fields::default().with("memory", memory.kind());
        let notices = self.notices.clone();
        let options = PublisherOptions {
            delivery: delivery(with, Delivery::Latest),
            stall_timeout: with.optional("stall-ms")?.map(Duration::from_millis),
            access: Access::parse(with.text("permissions"), with.text("group"))?,
            on_notice: Some(Box::new(move |notice| {
                notices.lock().expect("no panic").push(notice.to_string());
            })),
            ..PublisherOptions::default()
        };
        let producer = self.producer.insert(Producer::bind(&self.address, memory, options)?);
        producer.epoch = with.optional("epoch")?.unwrap_or(0);
        producer.write_every = with.optional("write-every")?.unwrap_or(1);
        producer.set_format(with.text("format").unwrap_or("NV12"))?;
        with.optional("pool")?.into_iter().try_for_each(|size| producer.fix_pool(size))?;
        Ok(passed_over.iter().fold(reply, |reply, (kind, why)| reply.with(kind.name(), why)))
    }

    /// Publishes until the next command.
    fn stream(&mut self, pause: Duration) -> Result {
        while !self.has_next_command() {
            let producer = self.producer()?;
            match producer.publisher.wait_for_room(Some(GLANCE)) {
                Err(Error::Timeout) => {}
                room => room.map_err(Into::into).and_then(|()| producer.publish(1))?,
            }
            // Nothing else keeps a producer from outrunning a busy GPU without bound.
            if producer.publisher.stats().sent.is_multiple_of(8) {
                producer.settle()?;
            }
            std::thread::sleep(pause);
        }
        Ok(())
    }

    fn subscribe(&mut self, with: &Fields) -> Result {
        let mut options = SubscriberOptions {
            delivery: delivery(with, Delivery::Lossless),
            trust: with.text("trust").unwrap_or_default().parse()?,
            name: with.optional("name")?,
            ..SubscriberOptions::default()
        };
        options.reconnect = with.optional("reconnect")?.unwrap_or(true);
        options.window = with.optional("window")?.unwrap_or(options.window);
        options.patience =
            with.optional("patience-ms")?.map_or(options.patience, Duration::from_millis);
        if with.text("context") == Some("own") {
            let context = gpu::new_context()?;
            options.context = Some(Arc::new(move |_| Ok(context.clone())));
        }
        self.consumers.push(Consumer::new(&self.address, options)?);
        self.consumer()?.subscriber.set_wait_on(with.text("wait-on").unwrap_or("cpu").parse()?);
        let device = with.optional("device")?.map(cudaipc::cuda::Device::with_ordinal);
        self.consumer()?.subscriber.set_device(device.transpose()?);
        Ok(())
    }

    /// Reads until the next command. It keeps the last `keep` frames, and checks each again as it
    /// lets go.
    fn follow(&mut self, keep: usize, pause: Duration) -> Result {
        while !self.has_next_command() {
            if let Some(Item::Frame(frame)) = self.consumer()?.poll(GLANCE)? {
                self.held.extend((keep > 0).then_some(frame));
                if self.held.len() > keep {
                    stamp::verify(&self.held.remove(0))?;
                }
                std::thread::sleep(pause);
            }
        }
        Ok(())
    }

    fn received(&mut self) -> Result<Fields> {
        let consumer = self.consumer()?;
        let stats = consumer.subscriber.stats();
        let last = consumer.last.unwrap_or(Stamp { epoch: 0, sequence: 0 });
        Ok(Fields::default()
            .with("received", stats.received)
            .with("dropped", stats.dropped)
            .with("gated", consumer.subscriber.waits().on_gpu)
            .with("incomplete", consumer.subscriber.waits().incomplete)
            .with("mapped", stats.regions_mapped)
            .with("copies", copies(consumer.subscriber.copies()))
            .with("memory", stats.memory.map_or("none", MemoryKind::name))
            .with("epoch", last.epoch)
            .with("last", last.sequence)
            .with("pid", std::process::id())
            .with("notices", format_args!("{:?}", consumer.notices)))
    }

    fn read_late(&mut self, count: u64, delay: Duration, with: &Fields) -> Result<u64> {
        let readers = |stream: &cudaipc::cuda::Stream| match with.text("readers") {
            Some("none") => Readers::Streams(Vec::new()),
            Some("stream") => Readers::Streams(vec![stream.clone()]),
            _ => Readers::Context,
        };
        self.consumer()?.read_late(&Arc::new(format("large")?), count, delay, readers)
    }
}

/// Such as `upload:3,convert:2`, or `none`.
fn copies(copies: &cudaipc::Copies) -> String {
    let counts: Vec<_> = copies.iter().map(|(reason, count)| format!("{reason}:{count}")).collect();
    if counts.is_empty() { "none".into() } else { counts.join(",") }
}

fn delivery(with: &Fields, default: Delivery) -> Delivery {
    match with.text("delivery") {
        Some("latest") => Delivery::Latest,
        Some("lossless") => Delivery::Lossless,
        _ => default,
    }
}

/// Tries to write to a frame, as a careless application would.
fn overwrite(frame: &Frame) -> Result {
    let Some(bytes) = frame.bytes() else { return gpu::overwrite(frame) };
    system::make_writable(bytes).or_else(|_| gpu::overwrite(frame))
}
