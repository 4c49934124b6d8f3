//! Sends many small frames, and checks that nothing grows.

use std::path::Path;
use std::time::{Duration, Instant};

use cudaipc::{MemoryKind, SubscriberOptions};
use cudaipc_soak::{Peer, Result, Usage, ensure, eventually};

use crate::worker::Worker;

const CONSUMERS: usize = 4;
/// The frames between two measurements.
const LEG: u64 = 10_000;
/// What a heap may keep. A leak of three bytes a frame exceeds it over a million frames.
const RESIDENT_SLACK_KIB: u64 = 2048;
/// The least that a region takes on a GPU.
const GPU_REGION: u64 = 2 << 20;
/// Longer than a background thread lingers.
const QUIET: Duration = Duration::from_millis(700);
const IDLE: Duration = Duration::from_secs(2);

/// The publisher's usage, then each subscriber's, and the memory in use on the GPU.
#[derive(Debug)]
struct Sample {
    processes: Vec<Usage>,
    gpu_bytes: u64,
}

impl Sample {
    /// Fails if it exceeds `rest` by more than that many regions and threads explain.
    fn within(self, rest: &Sample, regions: u64, threads: u64) -> Result<Self> {
        for (now, then) in self.processes.iter().zip(&rest.processes) {
            // The driver may keep a descriptor of its own for a region.
            let is_flat = now.descriptors <= then.descriptors + 2 * regions
                && now.mappings <= then.mappings + regions
                && now.threads <= then.threads + threads
                && now.resident_kib <= then.resident_kib + RESIDENT_SLACK_KIB;
            ensure!(is_flat, "a process grew from {then:?} to {now:?}");
        }
        let (now, then) = (self.gpu_bytes, rest.gpu_bytes);
        // The driver's page tables for a region come in the same steps, in each process.
        let slack = (2 * regions + self.processes.len() as u64) * GPU_REGION;
        ensure!(now <= then + slack, "GPU memory grew from {then} to {now} bytes");
        Ok(self)
    }

    fn show(&self, moment: &str) {
        let list =
            |figure: fn(&Usage) -> u64| self.processes.iter().map(figure).collect::<Vec<_>>();
        println!(
            "{moment}: descriptors {:?}, threads {:?}, resident KiB {:?}, GPU MiB {}",
            list(|it| it.descriptors),
            list(|it| it.threads),
            list(|it| it.resident_kib),
            self.gpu_bytes >> 20
        );
    }
}

struct Rig {
    memory: MemoryKind,
    producer: Peer,
    consumers: Vec<Worker>,
}

impl Rig {
    fn sample(&mut self) -> Result<Sample> {
        let mut processes = vec![self.producer.usage()?];
        for consumer in &mut self.consumers {
            processes.push(consumer.usage()?);
        }
        let gpu_bytes = match self.memory {
            MemoryKind::Host => 0,
            _ => self.producer.ask("gpu-memory")?.number("bytes")?,
        };
        Ok(Sample { processes, gpu_bytes })
    }

    /// A sample from when the pool is down to the newest frame and one spare.
    fn sample_at_rest(&mut self) -> Result<Sample> {
        eventually(|| {
            let regions = self.producer.ask("sent")?.number("regions")?;
            ensure!(regions <= 2, "the pool stays at {regions} regions");
            Ok(())
        })?;
        std::thread::sleep(QUIET);
        self.sample()
    }

    fn check_idle(&mut self) -> Result {
        let before = self.sample()?;
        for consumer in &mut self.consumers {
            consumer.tell(&format!("idle delay-ms={}", IDLE.as_millis()))?;
        }
        for consumer in &mut self.consumers {
            ensure!(consumer.reply()?.text("woken") == Some("false"), "an idle subscriber woke");
        }
        let after = self.sample()?;
        let pairs = after.processes.iter().zip(&before.processes);
        let used: Vec<_> =
            pairs.map(|(now, then)| now.cpu_microseconds - then.cpu_microseconds).collect();
        println!("idle for {IDLE:?}: CPU µs {used:?}, with the measuring");
        let most = IDLE.as_micros() as u64 / 100;
        ensure!(used.iter().all(|used| *used < most), "an idle process used over 1% of a core");
        Ok(())
    }
}

pub fn run(directory: &Path, memory: MemoryKind, frames: u64) -> Result {
    let address = directory.join("endurance").to_string_lossy().parse()?;
    let mut rig = Rig { memory, producer: Peer::start(&address)?, consumers: Vec::new() };
    // A leg is slow on a busy machine. The peer itself gives up on any one frame that hangs.
    rig.producer.patience *= 10;
    // A GPU takes too long to switch between five processes for every frame.
    let every = if memory.is_on_gpu() { 500 } else { 1 };
    rig.producer
        .ask(&format!("bind memory={memory} delivery=lossless format=small write-every={every}"))?;
    // The first fenced frame makes the fence page.
    rig.producer.ask("publish delay-ms=50")?;
    rig.producer.ask("settle")?;
    rig.producer.ask("publish count=2")?;
    let alone = rig.sample_at_rest()?;
    alone.show("alone");

    for _ in 0..CONSUMERS {
        rig.consumers.push(Worker::start(&address, "subscribe", "follow count=0".into())?);
    }
    rig.producer.ask(&format!("await count={CONSUMERS}"))?;
    rig.producer.ask("publish delay-ms=50")?;
    rig.producer.ask(&format!("publish count={every} delay-ms=5"))?;
    rig.producer.ask(&format!("publish count={LEG}"))?;
    let warm = rig.sample_at_rest()?;
    warm.show("warmed up");

    let start = Instant::now();
    // Each window may hold other frames, but lossless delivery keeps them close together.
    let busy_regions = 2 * u64::from(SubscriberOptions::default().window);
    for _ in 0..frames / LEG {
        rig.producer.ask(&format!("publish count={LEG}"))?;
        // The janitor, and the thread that watches the GPU's reads.
        rig.sample()?.within(&warm, busy_regions, 2)?;
    }
    println!("{frames} frames to {CONSUMERS} subscribers in {:.1?}", start.elapsed());
    rig.sample_at_rest()?;
    eventually(|| rig.sample()?.within(&warm, 0, 0))?.show("afterwards");
    rig.check_idle()?;

    let last = rig.producer.ask("sent")?.number("sent")? - 1;
    rig.producer.ask("publish count=8")?;
    for mut consumer in rig.consumers.drain(..) {
        let got = consumer.ask("received")?;
        ensure!(
            got.number("dropped")? == 0 && got.number("last")? >= last,
            "frames are missing: {got:?}"
        );
        consumer.peer.kill()?;
    }
    eventually(|| rig.sample()?.within(&alone, 0, 0))?.show("alone again");
    rig.producer.exit()
}
