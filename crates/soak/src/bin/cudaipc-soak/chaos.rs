//! Kills, stops, freezes and restarts peers at random. They check every frame themselves.

use std::path::Path;
use std::time::{Duration, Instant};

use cudaipc::{Address, MemoryKind};
use cudaipc_soak::{LIMIT, Random, Result, ensure};

use crate::worker::Worker;

const CONSUMERS: u64 = 3;

pub fn run(directory: &Path, memory: MemoryKind, restarts: u64, seed: u64) -> Result {
    let mut random = Random(seed);
    // More run side by side on a GPU, where a process takes long to start.
    let count = if memory.is_on_gpu() { 4 } else { 2 };
    let restarts = restarts.next_multiple_of(count);
    let mut counts = Counts::default();
    std::thread::scope(|scope| {
        let start = |index| {
            let (path, random) = (directory.join(format!("chaos{index}")), Random(random.number()));
            scope.spawn(move || {
                let cast = Cast { address: path.to_string_lossy().parse()?, memory, random };
                Stream::start(cast)?.disturb(restarts / count)
            })
        };
        let streams: Vec<_> = (0..count).map(start).collect();
        streams.into_iter().try_for_each(|it| it.join().expect("no panic").map(|it| counts += it))
    })?;
    let Counts([checked, gated, incomplete]) = counts;
    println!("{restarts} kills and stops: at least {checked} frames checked, and none wrong");
    println!(
        "{gated} of them were waited for on the GPU, and {incomplete} announced as incomplete"
    );
    Ok(())
}

/// Starts peers with random settings.
struct Cast {
    address: Address,
    memory: MemoryKind,
    random: Random,
}

impl Cast {
    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.random.below(choices.len() as u64) as usize]
    }

    fn producer(&mut self, epoch: u64, delivery: &str) -> Result<Worker> {
        let (memory, format) = (self.memory, self.pick(&["NV12", "large", "tensor", "small"]));
        let setup =
            format!("bind memory={memory} epoch={epoch} delivery={delivery} format={format}");
        let task = format!("stream pause-us=2000 delay-ms={}", self.pick(&[0, 1, 5]));
        Worker::start(&self.address, &setup, task)
    }

    fn consumer(&mut self) -> Result<Consumer> {
        let (window, delivery) = (self.pick(&[2, 4, 16]), self.pick(&["latest", "lossless"]));
        let (keep, pause) = (self.random.below(window), self.pick(&[0, 0, 5000]));
        let wait_on = self.pick(&["cpu", "gpu"]);
        let setup = format!("subscribe window={window} delivery={delivery} wait-on={wait_on}");
        let task = format!("follow count={keep} pause-us={pause}");
        Ok(Consumer {
            worker: Worker::start(&self.address, &setup, task)?,
            counts: Counts::default(),
        })
    }

    fn pause(&mut self) {
        std::thread::sleep(Duration::from_micros(self.random.below(20_000)));
    }
}

/// The frames that are known to have been checked, gated, and announced as incomplete.
#[derive(Clone, Copy, Default)]
struct Counts([u64; 3]);

impl std::ops::AddAssign for Counts {
    fn add_assign(&mut self, other: Self) {
        self.0 = std::array::from_fn(|index| self.0[index] + other.0[index]);
    }
}

struct Consumer {
    worker: Worker,
    counts: Counts,
}

impl Consumer {
    /// Waits until it has had one more frame, from the present publisher.
    fn await_progress(&mut self, epoch: u64) -> Result {
        let (start, before) = (Instant::now(), self.worker.ask("received")?.number("received")?);
        loop {
            let got = self.worker.ask("received")?;
            let received = got.number("received")?;
            self.counts = Counts([received, got.number("gated")?, got.number("incomplete")?]);
            if received > before && got.number("epoch")? == epoch {
                return Ok(());
            }
            ensure!(start.elapsed() < LIMIT, "a subscriber is stuck in epoch {epoch}: {got:?}");
            std::thread::sleep(Duration::from_millis(2));
        }
    }
}

struct Stream {
    cast: Cast,
    epoch: u64,
    delivery: &'static str,
    producer: Worker,
    consumers: Vec<Consumer>,
    /// Those of past consumers.
    counts: Counts,
}

impl Stream {
    fn start(mut cast: Cast) -> Result<Self> {
        let (epoch, delivery) = (1, "latest");
        let consumers = (0..CONSUMERS).map(|_| cast.consumer()).collect::<Result<_>>()?;
        let producer = cast.producer(epoch, delivery)?;
        Ok(Self { cast, epoch, delivery, producer, consumers, counts: Counts::default() })
    }

    fn disturb(mut self, restarts: u64) -> Result<Counts> {
        for step in 0..restarts {
            self = self.step().map_err(|error| format!("at restart {step}: {error}"))?;
        }
        self.await_progress()?;
        self.producer.peer.exit()?;
        for consumer in self.consumers {
            self.counts += consumer.counts;
            consumer.worker.peer.exit()?;
        }
        Ok(self.counts)
    }

    fn step(mut self) -> Result<Self> {
        // Otherwise the next blow falls on peers that are still starting or connecting.
        if self.cast.random.below(4) > 0 {
            self.await_progress()?;
            if self.cast.random.below(4) == 0 {
                self.freeze_one()?;
            }
        }
        self.cast.pause();
        let is_killed = self.cast.random.below(3) > 0;
        let end = |it: Worker| if is_killed { it.peer.kill() } else { it.peer.exit() };
        if self.cast.random.below(2) == 0 {
            end(self.producer)?;
            self.epoch += 1;
            self.delivery = self.cast.pick(&["latest", "lossless"]);
            self.producer = self.cast.producer(self.epoch, self.delivery)?;
        } else {
            let consumer = self.consumers.swap_remove(self.cast.random.below(CONSUMERS) as usize);
            self.counts += consumer.counts;
            end(consumer.worker)?;
            self.consumers.push(self.cast.consumer()?);
        }
        Ok(self)
    }

    fn freeze_one(&mut self) -> Result {
        let index = self.cast.random.below(CONSUMERS + 1) as usize;
        if index == self.consumers.len() {
            self.producer.peer.freeze()?;
            self.cast.pause();
            return self.producer.peer.resume();
        }
        let frozen = self.consumers.swap_remove(index);
        frozen.worker.peer.freeze()?;
        self.cast.pause();
        if self.delivery == "latest" {
            self.await_progress()?;
        }
        frozen.worker.peer.resume()?;
        self.consumers.push(frozen);
        Ok(())
    }

    fn await_progress(&mut self) -> Result {
        self.producer.ask("sent")?;
        let progress = self.consumers.iter_mut().try_for_each(|it| it.await_progress(self.epoch));
        progress.map_err(|error| {
            format!("{error}; its publisher: {:?}", self.producer.ask("sent")).into()
        })
    }
}
