//! What is measured: each scenario's cases, and who takes part in them.

use std::time::Duration;

use clap::ValueEnum;

use crate::message::{Clip, Machine, Neighbours, Publishers, Setup, Transport, Work};
use crate::trial::Measure;

pub const SIZES: [(&str, (u32, u32)); 4] = [
    ("size-360p", (640, 360)),
    ("size-1080p", (1920, 1080)),
    ("size-4k", (3840, 2160)),
    ("size-8k", (7680, 4320)),
];

/// The rate of each stream in [`Scenario::Many`].
pub const MANY_FPS: u32 = 5;

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Scenario {
    /// Handoff and usable latency, for a complete frame and one still being written
    Latency,
    /// The same beside one and two processes that keep the GPU busy, and the CPU cost of waiting
    Loaded,
    /// Handoff with busy-poll
    BusyPoll,
    /// CPU time per frame at both ends
    Cpu,
    /// Handoff from 360p to 8K
    Sizes,
    /// Latency and rate in host memory, beside shmsink
    Host,
    /// Buffers of 1 KiB and 100 KiB per second with media=any, beside shmsink and unixfdsink
    Media,
    /// System calls and heap allocations per frame
    Calls,
    /// Unpaced frames per second, to 1 and 8 consumers
    Rate,
    /// The CPU cost of waiting for 1 ms of producer work, with 8 subscribers
    Fence,
    /// GPU memory, and a pool after a burst
    Memory,
    /// The clip through a decoder, alone and to 1 and 8 consumers
    Decode,
    /// One stream to 32 subscribers, against 3
    Subscribers,
    /// CPU per frame at 64 and 640 streams, and of 640 silent and absent ones, in each way to wait
    Many,
    /// 64 streams to 4 processes, against 6
    // Last, since cleaning up after it goes on for seconds and would count against the next case.
    Streams,
}

/// One transport in one case.
pub struct Entry {
    pub case: &'static str,
    pub setup: Setup,
    pub measure: Measure,
    /// How long a round measures for.
    pub time: Duration,
}

impl Entry {
    /// Memory does not vary from round to round as times do.
    fn needs_rounds(&self) -> bool {
        !(self.case.starts_with("memory") || self.measure == Measure::Calls)
    }
}

/// Our elements' entries, each followed by the same for the baseline, and no other.
pub fn beside_baseline(entries: Vec<Entry>) -> Vec<Entry> {
    let ours = entries.into_iter().filter(|entry| entry.setup.transport == Transport::Cudaipc);
    let pair = |entry: Entry| {
        let setup = Setup { transport: Transport::Baseline, ..entry.setup.clone() };
        let baseline = Entry { setup, ..entry };
        [entry, baseline]
    };
    ours.flat_map(pair).collect()
}

impl Scenario {
    /// The index of the entry for each trial, in order. Most entries take turns, so that a change
    /// in the machine's mood touches them all.
    pub fn turns(self, entries: &[Entry], rounds: u32) -> Vec<usize> {
        let turn = |round| {
            (0..entries.len()).filter(move |index| round == 0 || entries[*index].needs_rounds())
        };
        let mut turns: Vec<_> = (0..rounds).flat_map(turn).collect();
        if matches!(self, Self::Subscribers | Self::Streams) {
            // What a large case leaves on the heap would hide all that the small one adds.
            turns.sort_unstable();
        } else if self == Self::Loaded {
            // Starting a busy process takes longer than a trial.
            turns.sort_by_key(|index| entries[*index].setup.neighbours);
        }
        turns
    }

    /// Nothing, if the scenario needs a GPU or a clip that is not there.
    pub fn entries(self, machine: &Machine, clip: Option<&Clip>) -> Vec<Entry> {
        use Measure::{Calls, Footprint, Idle, Latency, Load, Shrinking};
        use Transport::{Cudaipc, Floor, Shmsink};

        let has_gpu = machine.gpu.is_some();
        let ours = &[Cudaipc][..];
        let pairs = &[ours, &Transport::NVCODEC].concat()[..];
        let all = &[pairs, &[Floor]].concat()[..];
        let on_host = &[Cudaipc, Shmsink][..];

        let paced = Setup {
            transport: Cudaipc,
            on_gpu: true,
            size: (1920, 1080),
            bytes: None,
            fps: Some(240),
            publishers: Publishers::Sending,
            work: Work::Nothing,
            read: false,
            streams: 1,
            consumers: 1,
            neighbours: Neighbours::default(),
            busy_poll_us: 0,
            burst: 0,
            clip: None,
        };
        let complete = Setup { work: Work::Complete, read: true, ..paced.clone() };
        let pending = Setup { work: Work::Pending, ..complete.clone() };
        let either_wait = &[Cudaipc, Transport::CudaipcGated];
        let with_gates = &[&either_wait[..], &[Transport::FloorGated], &all[1..]].concat();
        let unpaced = Setup { fps: None, ..paced.clone() };
        let camera = Setup { fps: Some(30), work: Work::Pending, ..paced.clone() };
        let host = |setup: &Setup| Setup { on_gpu: false, ..setup.clone() };
        let to = |consumers, setup: &Setup| Setup { consumers, ..setup.clone() };

        let mut entries = Vec::new();
        let mut case = |case, transports: &[Transport], measure, milliseconds, setup: Setup| {
            let time = Duration::from_millis(milliseconds);
            for &transport in transports.iter().filter(|_| has_gpu || !setup.on_gpu) {
                let setup = Setup { transport, ..setup.clone() };
                entries.push(Entry { case, setup, measure, time });
            }
        };
        match self {
            Self::Latency => {
                case("complete", all, Latency, 1250, complete.clone());
                case("being-written", with_gates, Latency, 1250, pending);
            }
            Self::Loaded => {
                // A frame takes several time slices here, and must not queue behind the last.
                let beside = |count, start_between| Setup {
                    neighbours: Neighbours { count, start_between },
                    fps: Some(60),
                    ..pending.clone()
                };
                case("loaded-1", with_gates, Latency, 1000, beside(1, false));
                case("loaded-cpu", either_wait, Load, 1000, beside(1, false));
                case("loaded-1-between", with_gates, Latency, 1000, beside(1, true));
                case("loaded-2", with_gates, Latency, 1000, beside(2, false));
            }
            Self::BusyPoll => {
                case("busy-poll", ours, Latency, 750, Setup { busy_poll_us: 10_000, ..complete });
            }
            Self::Cpu => case("cpu", all, Load, 500, paced),
            Self::Sizes => {
                for (name, size) in SIZES {
                    case(name, ours, Latency, 600, Setup { size, ..complete.clone() });
                }
            }
            Self::Host => {
                case("host-latency", on_host, Latency, 750, host(&complete));
                case("host-rate", on_host, Load, 400, host(&unpaced));
            }
            Self::Media => {
                let unixfdsink = machine.has_unixfdsink.then_some(Transport::Unixfdsink);
                let transports = &[on_host, unixfdsink.as_slice()].concat();
                for (name, bytes) in [("media-1k", 1 << 10), ("media-100k", 100 << 10)] {
                    let setup =
                        Setup { bytes: Some(bytes), work: Work::Complete, ..host(&unpaced) };
                    case(name, transports, Load, 400, setup);
                }
            }
            Self::Calls => {
                case("calls", all, Calls, 700, paced.clone());
                case("host-calls", on_host, Calls, 700, host(&paced));
            }
            Self::Rate => {
                // nvcodec's sink never waits, and a flood of frames starves its server thread. So it
                // is offered only a few times more than it can deliver.
                let fast = Setup { fps: Some(10_000), ..paced };
                for (name, consumers) in [("rate-1", 1), ("rate-8", 8)] {
                    case(name, ours, Load, 500, to(consumers, &unpaced));
                    case(name, &Transport::NVCODEC, Load, 500, to(consumers, &fast));
                }
            }
            Self::Fence => {
                let slow = Setup { work: Work::Long(1000), ..to(8, &paced) };
                case("fence-1ms", either_wait, Load, 500, slow);
                case("fence-none", ours, Load, 500, to(8, &paced));
            }
            Self::Memory => {
                case("memory-1", pairs, Footprint, 200, to(1, &paced));
                case("memory-8", pairs, Footprint, 200, to(8, &paced));
                case("memory-burst", ours, Shrinking, 0, Setup { burst: 32, ..camera });
            }
            Self::Decode if clip.is_some() => {
                let decoded = Setup { clip: clip.cloned(), ..unpaced };
                case("decode-1", &[Transport::None], Measure::Clip, 0, to(0, &decoded));
                case("decode-1", ours, Measure::Clip, 0, to(1, &decoded));
                case("decode-8", ours, Measure::Clip, 0, to(8, &decoded));
            }
            Self::Decode => {}
            Self::Subscribers => {
                case("subscribers-3", ours, Footprint, 700, to(3, &camera));
                case("subscribers-32", ours, Footprint, 700, to(32, &camera));
            }
            Self::Many => {
                let ways = &Transport::WAYS_TO_WAIT;
                let few =
                    Setup { size: (64, 64), fps: Some(MANY_FPS), streams: 64, ..host(&paced) };
                let many = |publishers| Setup { publishers, streams: 640, ..few.clone() };
                case("many-64", ways, Load, 1000, few.clone());
                case("many-640", ways, Load, 1000, many(Publishers::Sending));
                case("silent-640", ways, Idle, 1000, many(Publishers::Silent));
                case("absent-640", ways, Idle, 1000, many(Publishers::Absent));
            }
            Self::Streams => {
                case("streams-6", ours, Footprint, 700, Setup { streams: 6, ..to(4, &camera) });
                case("streams-64", ours, Footprint, 700, Setup { streams: 64, ..to(4, &camera) });
            }
        }
        entries
    }
}
