//! The values of the enum properties. Those that nvcodec has too keep its numbers.

use cudaipc::MemoryKind;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, glib::Enum)]
#[enum_type(name = "GstRsCudaIpcMode")]
pub enum IpcMode {
    #[enum_value(name = "cuMemAlloc memory, by legacy handle", nick = "legacy")]
    Legacy = 0,
    #[enum_value(name = "cuMemCreate memory, by descriptor", nick = "mmap")]
    Mmap = 1,
    #[enum_value(name = "Host pages registered with CUDA", nick = "pinned")]
    Pinned = 2,
    #[enum_value(name = "Host pages", nick = "host")]
    Host = 3,
    #[default]
    #[enum_value(name = "The best that works for the frames", nick = "auto")]
    Auto = 4,
}

impl IpcMode {
    /// The kind of memory that it insists on.
    pub fn kind(self) -> Option<MemoryKind> {
        match self {
            Self::Legacy => Some(MemoryKind::Legacy),
            Self::Mmap => Some(MemoryKind::Mmap),
            Self::Pinned => Some(MemoryKind::Pinned),
            Self::Host => Some(MemoryKind::Host),
            Self::Auto => None,
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, glib::Enum)]
#[enum_type(name = "GstRsCudaIpcIOMode")]
pub enum IoMode {
    #[enum_value(name = "Always copy", nick = "copy")]
    Copy = 0,
    #[enum_value(name = "Never copy", nick = "import")]
    Import = 1,
    #[default]
    #[enum_value(name = "Copy only when it is needed", nick = "auto")]
    Auto = 2,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, glib::Enum)]
#[enum_type(name = "GstRsCudaIpcDelivery")]
pub enum Delivery {
    #[enum_value(name = "A slow subscriber misses frames", nick = "latest")]
    Latest = 0,
    #[enum_value(name = "The sink waits for a slow subscriber", nick = "lossless")]
    Lossless = 1,
}

impl From<Delivery> for cudaipc::Delivery {
    fn from(delivery: Delivery) -> Self {
        match delivery {
            Delivery::Latest => Self::Latest,
            Delivery::Lossless => Self::Lossless,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, glib::Enum)]
#[enum_type(name = "GstRsCudaIpcWaitOn")]
pub enum WaitOn {
    #[enum_value(name = "Every buffer is complete when it is pushed", nick = "cpu")]
    Cpu = 0,
    #[enum_value(name = "Downstream's CUDA work waits for the frame", nick = "gpu")]
    Gpu = 1,
}

impl From<WaitOn> for cudaipc::WaitOn {
    fn from(wait_on: WaitOn) -> Self {
        match wait_on {
            WaitOn::Cpu => Self::Cpu,
            WaitOn::Gpu => Self::Gpu,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, glib::Enum)]
#[enum_type(name = "GstRsCudaIpcMedia")]
pub enum Media {
    #[enum_value(name = "Only raw video", nick = "video")]
    Video = 0,
    #[enum_value(name = "Also audio, encoded video and any other buffers", nick = "any")]
    Any = 1,
}
