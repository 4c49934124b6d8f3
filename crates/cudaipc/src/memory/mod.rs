//! Memory that can be shared: allocating it, pooling it, mapping a peer's, and copying into it.

mod allocator;
mod foreign;
mod import;
mod layout;
mod legacy;
mod pool;
mod private;
mod region;
mod storage;
mod transfer;
mod view;

use std::fmt;

pub use allocator::Allocator;
pub use foreign::Exports;
pub use layout::{Layout, Plane};
pub use pool::{Lease, Pool};
pub use private::PrivateMemory;
pub use region::Region;
pub use transfer::{Route, Transfer};
pub use view::{Pointer, View, copy};

pub(crate) use import::Import;
pub(crate) use legacy::Closing;
pub(crate) use pool::SPARE_FOR;
pub(crate) use region::{Exported, SharedBy, Watcher};
pub(crate) use storage::{Attachments, Memory, cleanup_queue};

/// A way to share memory between processes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum MemoryKind {
    /// GPU memory from `cuMemCreate`, sent as a descriptor and mapped read-only. It works across
    /// containers and users, and outlives its publisher.
    Mmap,
    /// GPU memory from `cuMemAlloc`, sent as a legacy handle. It cannot be made read-only.
    Legacy,
    /// Host pages that both ends register with CUDA, for integrated GPUs such as Jetson's.
    Pinned,
    /// Host pages, with no GPU involved.
    Host,
}

impl MemoryKind {
    /// Every kind, best first for frames that are on a GPU. `Legacy` comes late because its
    /// handles may export and then not open, which a publisher cannot test.
    pub const ALL: [Self; 4] = [Self::Mmap, Self::Pinned, Self::Legacy, Self::Host];

    /// Its name as a value of `ipc-mode`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Mmap => "mmap",
            Self::Legacy => "legacy",
            Self::Pinned => "pinned",
            Self::Host => "host",
        }
    }

    /// The kind with that [`name`](Self::name).
    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|kind| kind.name() == name)
    }

    /// Whether a GPU can read it in place.
    pub fn is_on_gpu(self) -> bool {
        self != Self::Host
    }

    /// Whether the CPU can read it in place.
    pub fn is_on_host(self) -> bool {
        matches!(self, Self::Host | Self::Pinned)
    }

    /// Explains a failed driver call as this kind not working here, unless memory just ran out or
    /// the whole context has failed.
    pub(crate) fn failed(self, error: crate::cuda::DriverError) -> crate::Error {
        if error.is_out_of_memory() || error.is_fatal() {
            return error.into();
        }
        crate::Error::Unsupported { kind: self, cause: error.to_string() }
    }
}

/// Makes a second attempt if the first finds that a kind of memory does not work. That verdict
/// chooses another kind for good, so it must not rest on a failure that passes.
fn try_kind<T>(attempt: impl Fn() -> crate::Result<T>) -> crate::Result<T> {
    match attempt() {
        Err(crate::Error::Unsupported { .. }) => attempt(),
        outcome => outcome,
    }
}

impl fmt::Display for MemoryKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}
