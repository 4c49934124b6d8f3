//! One round of one transport: connect, warm up, measure, and take everything down again.

use std::path::Path;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use crate::crew::{Worker, ask_all};
use crate::figures::{self, Figures, micros};
use crate::message::{Account, Memory, Publishers, Request, Setup, Usage};
use crate::syscalls;

const WARM_UP_LIMIT: Duration = Duration::from_secs(30);
/// How long a frame that is on its way at the end may take before it counts as dropped.
const DRAIN_LIMIT: Duration = Duration::from_millis(500);
const CLIP_LIMIT: Duration = Duration::from_secs(60);
const SHRINK_LIMIT: Duration = Duration::from_secs(8);
/// How long idle streams are left, for their searches and timers to slow down, before they count.
const SETTLING_TIME: Duration = Duration::from_secs(2);
const MIB: f64 = (1 << 20) as f64;

/// What to measure while the frames flow.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Measure {
    Latency,
    /// Frames per second and CPU time.
    Load,
    /// That, and the memory that the streams take.
    Footprint,
    /// CPU time while no frame flows.
    Idle,
    /// System calls and heap allocations.
    Calls,
    /// The sink's pool, after a burst.
    Shrinking,
    /// The rate over a whole clip.
    Clip,
}

pub struct Trial<'a> {
    pub setup: &'a Setup,
    /// The producer, and then the consumers.
    pub workers: &'a [Worker],
    pub figures: Figures,
}

impl Trial<'_> {
    pub fn run(mut self, measure: Measure, time: Duration, directory: &Path) -> Result<Figures> {
        let has_memory = matches!(measure, Measure::Footprint | Measure::Shrinking);
        let idle = if has_memory { self.settled_memory()? } else { Vec::new() };
        if self.setup.publishers != Publishers::Absent {
            self.producer().ask::<()>(&Request::Produce(self.setup.clone(), directory.into()))?;
        }
        ask_all::<()>(self.consumers(), &Request::Consume(self.setup.clone(), directory.into()))?;
        let warm_up = match self.setup.publishers {
            Publishers::Sending => self.setup.fps.map_or(20, |fps| (fps / 12).clamp(5, 20)),
            Publishers::Silent => 1,
            Publishers::Absent => 0,
        };
        self.await_frames(u64::from(warm_up) + self.setup.burst as u64)?;

        // Under `latest` delivery, a subscriber may skip frames while it first maps the regions.
        let may_skip = self.setup.transport.is_our_elements() && self.setup.fps.is_some();
        let dropped_at_start = if may_skip { counter(self.consumers(), "dropped")? } else { 0.0 };
        if dropped_at_start > 0.0 {
            self.note("dropped_at_start", dropped_at_start);
        }

        let start = cudaipc::now();
        match measure {
            Measure::Latency => sleep(time),
            Measure::Load => self.load(time)?,
            Measure::Footprint => self.load(time).and_then(|()| self.footprint(&idle))?,
            Measure::Idle => self.idle(time)?,
            Measure::Calls => self.calls(time)?,
            Measure::Shrinking => self.shrinking(&idle)?,
            Measure::Clip => self.producer().ask(&Request::AwaitEnd(CLIP_LIMIT))?,
        }
        let window = start..cudaipc::now();

        let (sent, received) = self.finish(dropped_at_start)?;
        if measure == Measure::Latency {
            self.figures.extend(figures::latencies(&sent.stamps, &received[0].stamps, window)?);
        }
        if measure == Measure::Clip {
            let rates = received.iter().chain([&sent]).map(|it| figures::rate(&it.stamps));
            let rates = rates.collect::<Result<Vec<_>>>()?;
            self.note("fps", rates.into_iter().fold(f64::INFINITY, f64::min));
        }
        Ok(self.figures)
    }

    fn producer(&self) -> &Worker {
        &self.workers[0]
    }

    fn consumers(&self) -> &[Worker] {
        &self.workers[1..]
    }

    fn note(&mut self, name: &str, value: f64) {
        self.figures.insert(name.into(), value);
    }

    fn await_frames(&self, count: u64) -> Result<()> {
        let arrived =
            ask_all::<bool>(self.consumers(), &Request::AwaitFrames(count, WARM_UP_LIMIT))?;
        // A producer's failure says more than that nothing came.
        self.producer().ask::<bool>(&Request::AwaitFrames(0, Duration::ZERO))?;
        ensure!(!arrived.contains(&false), "under {count} frames came in {WARM_UP_LIMIT:?}");
        Ok(())
    }

    /// Stops the frames, and gives what the producer and each consumer saw.
    fn finish(&mut self, dropped_at_start: f64) -> Result<(Account, Vec<Account>)> {
        let sent: Account = self.producer().ask(&Request::Halt)?;
        let is_ours = self.setup.transport.is_our_elements();
        let deadline = Instant::now() + DRAIN_LIMIT;
        while is_ours && Instant::now() < deadline {
            let usage: Vec<Usage> = ask_all(self.consumers(), &Request::Usage)?;
            if usage.iter().all(|it| it.frames >= sent.frames) {
                break;
            }
            sleep(Duration::from_millis(5));
        }
        let received: Vec<Account> = ask_all(self.consumers(), &Request::Halt)?;

        // Only our sink can wait for its subscribers, so only there does every frame count.
        if is_ours {
            let missing = received.iter().map(|it| sent.frames.abs_diff(it.frames)).sum::<u64>();
            self.note("dropped", missing as f64 - dropped_at_start);
            self.note("copied", counter(self.workers, "copied")?);
            let fenced = counter(&self.workers[..1], "fenced")?;
            if fenced > 0.0 {
                self.note("fenced_percent", 100.0 * fenced / sent.frames as f64);
            }
        }
        ask_all::<()>(self.workers, &Request::Close)?;
        Ok((sent, received))
    }

    /// What each worker uses in `time`.
    fn usage(&self, time: Duration) -> Result<Vec<Usage>> {
        let before: Vec<Usage> = ask_all(self.workers, &Request::Usage)?;
        sleep(time);
        let after: Vec<Usage> = ask_all(self.workers, &Request::Usage)?;
        let change = |(before, after): (Usage, Usage)| {
            if self.setup.publishers == Publishers::Sending {
                ensure!(after.frames > before.frames, "the frames stopped");
            }
            Ok(Usage {
                at: after.at - before.at,
                cpu: after.cpu - before.cpu,
                frames: after.frames - before.frames,
                allocations: after.allocations - before.allocations,
            })
        };
        before.into_iter().zip(after).map(change).collect()
    }

    fn load(&mut self, time: Duration) -> Result<()> {
        let usage = self.usage(time)?;
        let per_frame = |it: &Usage| micros(it.cpu) / it.frames as f64;
        let consumers = usage[1..].iter().map(per_frame).sum::<f64>();
        let slowest = usage[1..].iter().map(fps).fold(f64::INFINITY, f64::min);
        let cores = |it: &Usage| it.cpu.div_duration_f64(it.at);
        let busiest = usage[1..].iter().map(cores).fold(0.0, f64::max);
        self.note("fps", slowest);
        self.note("cpu_us", per_frame(&usage[0]) + consumers);
        self.note("producer_cpu_us", per_frame(&usage[0]));
        self.note("consumer_cpu_us", consumers / self.setup.consumers as f64);
        self.note("consumer_core_percent", 100.0 * busiest);
        Ok(())
    }

    fn idle(&mut self, time: Duration) -> Result<()> {
        sleep(SETTLING_TIME);
        for (end, usage) in ["producer", "consumer"].into_iter().zip(self.usage(time)?) {
            ensure!(usage.frames == 0, "the {end} passed {} frames while idle", usage.frames);
            self.note(&format!("{end}_core_percent"), 100.0 * usage.cpu.div_duration_f64(usage.at));
        }
        Ok(())
    }

    fn calls(&mut self, time: Duration) -> Result<()> {
        ask_all::<()>(self.workers, &Request::CountAllocations(true))?;
        let usage = self.usage(time)?;
        ask_all::<()>(self.workers, &Request::CountAllocations(false))?;

        let before: Vec<Usage> = ask_all(self.workers, &Request::Usage)?;
        let calls = syscalls::count(self.workers.iter().map(Worker::id).collect(), time)?;
        let after: Vec<Usage> = ask_all(self.workers, &Request::Usage)?;
        for (index, end) in ["producer", "consumer"].into_iter().enumerate() {
            let allocations = usage[index].allocations as f64 / usage[index].frames as f64;
            let traced = (after[index].frames - before[index].frames) as f64;
            ensure!(traced > 0.0, "the frames stopped while they were traced");
            self.note(&format!("{end}_allocations"), allocations);
            self.note(&format!("{end}_syscalls"), calls[index].all as f64 / traced);
            self.note(&format!("{end}_ioctls"), calls[index].ioctls as f64 / traced);
        }
        Ok(())
    }

    /// Each worker's memory, once the last trial's has been freed in the background.
    fn settled_memory(&self) -> Result<Vec<Memory>> {
        let mut last: Memory = self.producer().ask(&Request::Memory)?;
        for _ in 0..20 {
            sleep(Duration::from_millis(100));
            let now: Memory = self.producer().ask(&Request::Memory)?;
            if std::mem::replace(&mut last, now).gpu == now.gpu {
                break;
            }
        }
        ask_all(self.workers, &Request::Memory)
    }

    fn footprint(&mut self, idle: &[Memory]) -> Result<()> {
        let busy: Vec<Memory> = ask_all(self.workers, &Request::Memory)?;
        let heap = |all: &[Memory]| all.iter().map(|it| it.heap as f64).sum::<f64>();
        let gpu = gpu_mib(&busy[0], &idle[0]);
        self.note("gpu_mib", gpu);
        self.note("heap_mib", (heap(&busy) - heap(idle)) / MIB);
        if self.setup.transport.is_our_elements() {
            let pool = counter(&self.workers[..1], "region-bytes")? / MIB;
            self.note("pool_mib", pool);
            self.note("consumer_gpu_mib", (gpu - pool) / self.setup.consumers as f64);
        }
        Ok(())
    }

    fn shrinking(&mut self, idle: &[Memory]) -> Result<()> {
        let peak: Memory = self.producer().ask(&Request::Memory)?;
        let (start, mut now) = (Instant::now(), peak);
        let has_shrunk = |now: &Memory| gpu_mib(now, &idle[0]) <= gpu_mib(&peak, &idle[0]) / 4.0;
        while !has_shrunk(&now) && start.elapsed() < SHRINK_LIMIT {
            sleep(Duration::from_millis(200));
            now = self.producer().ask(&Request::Memory)?;
        }
        self.note("after_s", start.elapsed().as_secs_f64());
        sleep(Duration::from_millis(200));
        self.note("gpu_mib", gpu_mib(&self.producer().ask(&Request::Memory)?, &idle[0]));
        self.note("peak_gpu_mib", gpu_mib(&peak, &idle[0]));
        Ok(())
    }
}

fn counter(workers: &[Worker], name: &str) -> Result<f64> {
    Ok(ask_all::<f64>(workers, &Request::Counter(name.into()))?.iter().sum())
}

fn fps(usage: &Usage) -> f64 {
    usage.frames as f64 / usage.at.as_secs_f64()
}

fn gpu_mib(now: &Memory, idle: &Memory) -> f64 {
    (now.gpu as f64 - idle.gpu as f64) / MIB
}
