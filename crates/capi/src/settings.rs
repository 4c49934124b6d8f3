//! The choices that both ends make. They are integers, since C may pass any value as an enum.

use cudaipc::{Delivery, Error, MemoryKind, Result, WaitOn};

/// What happens when a subscriber cannot keep up.
pub type cudaipc_delivery = u32;
/// For a publisher, latest. For a subscriber, what the publisher offers.
pub const CUDAIPC_DELIVERY_DEFAULT: cudaipc_delivery = 0;
/// The subscriber misses frames, and the publisher never waits.
pub const CUDAIPC_DELIVERY_LATEST: cudaipc_delivery = 1;
/// The publisher waits, and nothing is dropped. Only a publisher can bring this about.
pub const CUDAIPC_DELIVERY_LOSSLESS: cudaipc_delivery = 2;

/// Who waits for a frame that the publisher's GPU is still writing.
pub type cudaipc_wait_on = u32;
/// The subscriber does, so every frame is complete on arrival.
pub const CUDAIPC_WAIT_ON_CPU: cudaipc_wait_on = 0;
/// The frame is handed over at once, and all GPU work that is queued in its context from then on waits
/// for it. That is sooner on a busy GPU. See cudaipc_frame_wait_until_complete.
pub const CUDAIPC_WAIT_ON_GPU: cudaipc_wait_on = 1;

/// Which side can follow a pointer.
pub type cudaipc_location = u32;
/// The CPU.
pub const CUDAIPC_LOCATION_HOST: cudaipc_location = 0;
/// The GPU.
pub const CUDAIPC_LOCATION_GPU: cudaipc_location = 1;

/// A way to share memory.
pub type cudaipc_ipc_mode = u32;
/// Host for frames on the host; for those on a GPU, the first of the next four that works.
pub const CUDAIPC_IPC_MODE_AUTO: cudaipc_ipc_mode = 0;
/// GPU memory from cuMemCreate, which subscribers map read-only.
pub const CUDAIPC_IPC_MODE_MMAP: cudaipc_ipc_mode = 1;
/// GPU memory from cuMemAlloc.
pub const CUDAIPC_IPC_MODE_LEGACY: cudaipc_ipc_mode = 2;
/// Host pages that are registered with CUDA, for integrated GPUs.
pub const CUDAIPC_IPC_MODE_PINNED: cudaipc_ipc_mode = 3;
/// Host pages.
pub const CUDAIPC_IPC_MODE_HOST: cudaipc_ipc_mode = 4;

pub(crate) fn unknown(number: u32, prefix: &str) -> Error {
    Error::Invalid(format!("{number} is not one of the {prefix}_* values"))
}

pub(crate) fn delivery(delivery: cudaipc_delivery, default: Delivery) -> Result<Delivery> {
    match delivery {
        CUDAIPC_DELIVERY_DEFAULT => Ok(default),
        CUDAIPC_DELIVERY_LATEST => Ok(Delivery::Latest),
        CUDAIPC_DELIVERY_LOSSLESS => Ok(Delivery::Lossless),
        other => Err(unknown(other, "CUDAIPC_DELIVERY")),
    }
}

pub(crate) fn wait_on(wait_on: cudaipc_wait_on) -> Result<WaitOn> {
    match wait_on {
        CUDAIPC_WAIT_ON_CPU => Ok(WaitOn::Cpu),
        CUDAIPC_WAIT_ON_GPU => Ok(WaitOn::Gpu),
        other => Err(unknown(other, "CUDAIPC_WAIT_ON")),
    }
}

pub(crate) fn is_gpu(location: cudaipc_location) -> Result<bool> {
    match location {
        CUDAIPC_LOCATION_HOST => Ok(false),
        CUDAIPC_LOCATION_GPU => Ok(true),
        other => Err(unknown(other, "CUDAIPC_LOCATION")),
    }
}

pub(crate) fn ipc_mode(kind: MemoryKind) -> cudaipc_ipc_mode {
    match kind {
        MemoryKind::Mmap => CUDAIPC_IPC_MODE_MMAP,
        MemoryKind::Legacy => CUDAIPC_IPC_MODE_LEGACY,
        MemoryKind::Pinned => CUDAIPC_IPC_MODE_PINNED,
        MemoryKind::Host => CUDAIPC_IPC_MODE_HOST,
    }
}

/// The kind that a mode asks for, unless it leaves the choice to us.
pub(crate) fn memory_kind(mode: cudaipc_ipc_mode) -> Result<Option<MemoryKind>> {
    let kind = MemoryKind::ALL.into_iter().find(|kind| ipc_mode(*kind) == mode);
    if kind.is_none() && mode != CUDAIPC_IPC_MODE_AUTO {
        return Err(unknown(mode, "CUDAIPC_IPC_MODE"));
    }
    Ok(kind)
}
