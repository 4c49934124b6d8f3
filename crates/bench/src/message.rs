//! What the coordinator and its workers say to each other, as one line of JSON each.

use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// A way to move frames between processes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Transport {
    Cudaipc,
    /// Our elements, with `wait-on=gpu`.
    CudaipcGated,
    /// Another build of our elements.
    Baseline,
    /// Our sink, read by `Subscriber::recv_any` on one thread.
    RecvAny,
    /// Our sink, read by Python's `batches()`.
    Batches,
    /// Our sink, read by an asyncio task for each stream.
    Asyncio,
    /// A bare socket and fence, with no GStreamer.
    Floor,
    /// The same, but the consumer's GPU work is queued at once, behind a word that its CPU sets.
    FloorGated,
    NvcodecLegacyCopy,
    NvcodecLegacyImport,
    NvcodecMmap,
    Shmsink,
    Unixfdsink,
    /// The frames stay in the producer.
    None,
}

impl Transport {
    pub const NVCODEC: [Self; 3] =
        [Self::NvcodecLegacyCopy, Self::NvcodecLegacyImport, Self::NvcodecMmap];
    /// The ways to wait for many streams.
    pub const WAYS_TO_WAIT: [Self; 4] =
        [Self::Cudaipc, Self::RecvAny, Self::Batches, Self::Asyncio];

    /// Whether both ends are our elements.
    pub fn is_our_elements(self) -> bool {
        matches!(self, Self::Cudaipc | Self::CudaipcGated | Self::Baseline)
    }

    pub fn is_floor(self) -> bool {
        matches!(self, Self::Floor | Self::FloorGated)
    }

    pub fn is_python(self) -> bool {
        matches!(self, Self::Batches | Self::Asyncio)
    }

    pub fn label(self) -> &'static str {
        match self {
            Self::Cudaipc => "cudaipc",
            Self::CudaipcGated => "cudaipc, wait-on=gpu",
            Self::FloorGated => "gated floor",
            Self::Baseline => "baseline",
            Self::RecvAny => "recv_any",
            Self::Batches => "Python batches()",
            Self::Asyncio => "Python asyncio",
            Self::Floor => "floor",
            Self::NvcodecLegacyCopy => "nvcodec legacy, copy",
            Self::NvcodecLegacyImport => "nvcodec legacy, import",
            Self::NvcodecMmap => "nvcodec mmap",
            Self::Shmsink => "shmsink",
            Self::Unixfdsink => "unixfdsink",
            Self::None => "decoder alone",
        }
    }
}

/// What the producer does to a frame before it hands it over.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Work {
    Nothing,
    /// Fills it with its number, and waits for that.
    Complete,
    /// Queues that fill, and does not wait.
    Pending,
    /// Queues a kernel that runs for so many microseconds, then the fill, and does not wait.
    Long(u32),
}

/// What is at the streams' addresses.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Publishers {
    Sending,
    /// Each sends one frame, and then nothing.
    Silent,
    Absent,
}

/// A file to decode in place of made-up frames.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Clip {
    pub file: PathBuf,
    pub decoder: String,
}

/// The other processes that keep the GPU busy.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Neighbours {
    pub count: usize,
    /// Whether they start between the producer and the consumer, and not after both. The GPU gives
    /// time slices in the order that the contexts were made.
    pub start_between: bool,
}

/// One arrangement of a producer and its consumers.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Setup {
    pub transport: Transport,
    pub on_gpu: bool,
    /// The size of the frames, which are NV12.
    pub size: (u32, u32),
    /// The length of buffers that are no video, to send in place of frames.
    pub bytes: Option<u32>,
    /// `None` is as fast as possible, and lossless where the transport can be.
    pub fps: Option<u32>,
    pub publishers: Publishers,
    pub work: Work,
    /// Whether consumers read each frame's number out of its pixels.
    pub read: bool,
    /// Each consumer process subscribes to every stream.
    pub streams: usize,
    pub consumers: usize,
    pub neighbours: Neighbours,
    pub busy_poll_us: u32,
    /// How many frames the producer has in hand at once before its first.
    pub burst: usize,
    pub clip: Option<Clip>,
}

/// The socket of one stream of a trial.
pub fn address(directory: &Path, stream: usize) -> PathBuf {
    directory.join(stream.to_string())
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Request {
    /// Does all slow set-up, and answers with the [`Machine`].
    Prepare {
        gpu: bool,
    },
    Produce(Setup, PathBuf),
    Consume(Setup, PathBuf),
    /// Keeps the GPU busy until halted.
    Occupy(Setup),
    /// Answers whether every stream has passed that many frames before the time was up.
    AwaitFrames(u64, Duration),
    /// Waits for the end of a clip.
    AwaitEnd(Duration),
    CountAllocations(bool),
    /// Answers with the [`Usage`].
    Usage,
    /// Answers with the [`Memory`].
    Memory,
    /// Answers with that counter of our elements' `stats`, summed over the streams.
    Counter(String),
    /// Makes no more frames, and answers with the [`Account`].
    Halt,
    Close,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Machine {
    pub gpu: Option<String>,
    /// Why no GPU is used.
    pub no_gpu: Option<String>,
    pub driver: Option<String>,
    pub cuda: Option<String>,
    pub gstreamer: String,
    pub cpu: String,
    pub cores: usize,
    pub kernel: String,
    #[serde(default)]
    pub has_unixfdsink: bool,
}

/// A process's running totals at one moment.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Usage {
    pub at: Duration,
    pub cpu: Duration,
    pub frames: u64,
    pub allocations: u64,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Memory {
    /// The bytes in use on the whole GPU, by every process.
    pub gpu: u64,
    pub heap: u64,
}

/// When a frame was at one end.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Stamp {
    pub number: u32,
    /// It reached the sink's pad, or left the source's.
    pub at: Duration,
    /// The sink returned, or the consumer had read it.
    pub done: Duration,
}

/// What one process saw of a trial.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Account {
    pub frames: u64,
    pub stamps: Vec<Stamp>,
}
