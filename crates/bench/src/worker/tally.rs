//! Paces, counts and times the frames at one end of a stream, whatever the transport.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock};
use std::thread::JoinHandle;
use std::time::Duration;

use anyhow::{Result, bail};

use super::Stream;
use crate::message::{Publishers, Setup, Stamp};

pub struct Tally {
    frames: AtomicU64,
    /// `None` where frames are only counted.
    stamps: Option<Mutex<Vec<Stamp>>>,
    /// The newest buffer, at a consumer.
    kept: Mutex<Option<gst::Buffer>>,
    failure: OnceLock<String>,
    is_halted: AtomicBool,
}

impl Tally {
    pub fn new(setup: &Setup) -> Arc<Self> {
        let is_timed = setup.read || setup.clip.is_some();
        Arc::new(Self {
            frames: 0.into(),
            stamps: is_timed.then(|| Mutex::new(Vec::with_capacity(4096))),
            kept: Mutex::new(None),
            failure: OnceLock::new(),
            is_halted: false.into(),
        })
    }

    /// Counts a frame, and times `action` on it, which gives the frame's number.
    pub fn frame(&self, action: impl FnOnce() -> Result<u32>) -> Result<()> {
        match &self.stamps {
            None => drop(action()?),
            Some(stamps) => {
                let at = cudaipc::now();
                let stamp = Stamp { at, number: action()?, done: cudaipc::now() };
                stamps.lock().expect("no holder panics").push(stamp);
            }
        }
        self.frames.fetch_add(1, Relaxed);
        Ok(())
    }

    /// Keeps a buffer in place of the last, as most sinks do, until halted.
    pub fn keep(&self, buffer: gst::Buffer) {
        let mut kept = self.kept.lock().expect("no holder panics");
        *kept = (!self.is_halted()).then_some(buffer);
    }

    /// Makes frames, numbered from 1, at the stream's pace until halted. The streams of a trial are
    /// spread evenly over a frame's period, as unrelated cameras are.
    pub fn pace(&self, stream: &Stream, mut make: impl FnMut(u32) -> Result<()>) -> Result<()> {
        let period = stream.setup.fps.map(|fps| Duration::from_secs(1) / fps);
        let phase = period.unwrap_or_default() * stream.index as u32 / stream.setup.streams as u32;
        for number in (1..).take_while(|_| !self.is_halted()) {
            if let Some(period) = period {
                let into_period = (cudaipc::now() - phase).as_nanos() % period.as_nanos();
                // Or else the frames could keep step with a busy process's time slices.
                let jitter = period / 4 * (number * 37 % 64) / 64;
                let jitter =
                    if stream.setup.neighbours.count > 0 { jitter } else { Duration::ZERO };
                std::thread::sleep(period + jitter - Duration::from_nanos(into_period as u64));
            }
            make(number)?;
            if stream.setup.publishers == Publishers::Silent {
                break;
            }
        }
        Ok(())
    }

    /// Runs `job` on a thread of its own, and keeps its failure.
    pub fn spawn(
        self: &Arc<Self>,
        job: impl FnOnce(&Self) -> Result<()> + Send + 'static,
    ) -> JoinHandle<()> {
        let tally = self.clone();
        std::thread::spawn(move || tally.note(job(&tally)))
    }

    pub fn note(&self, outcome: Result<()>) {
        if let Err(error) = outcome {
            self.failure.get_or_init(|| format!("{error:#}"));
        }
    }

    pub fn check(&self) -> Result<()> {
        self.failure.get().map_or(Ok(()), |failure| bail!("{failure}"))
    }

    pub fn frames(&self) -> u64 {
        self.frames.load(Relaxed)
    }

    pub fn take_stamps(&self) -> Vec<Stamp> {
        let take = |it: &Mutex<_>| std::mem::take(&mut *it.lock().expect("no holder panics"));
        self.stamps.as_ref().map(take).unwrap_or_default()
    }

    pub fn halt(&self) {
        self.is_halted.store(true, Relaxed);
        self.kept.lock().expect("no holder panics").take();
    }

    pub fn is_halted(&self) -> bool {
        self.is_halted.load(Relaxed)
    }
}
