//! Memory that can be shared: allocating it, pooling it, mapping a peer's, and copying into it.

mod allocator;
mod attachments;
mod foreign;
mod import;
mod layout;
mod legacy;
mod pool;
mod region;
mod storage;
mod view;

use std::fmt;

pub use allocator::Allocator;
pub use foreign::Exports;
pub use layout::{Layout, Plane};
pub use pool::{Lease, Pool};
pub use region::Region;
pub use view::{Pointer, View, copy};

pub(crate) use attachments::Attachments;
pub(crate) use import::{Import, Ticket};
pub(crate) use region::{Exported, Handle, Watcher};
pub(crate) use storage::Memory;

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
    /// Every kind, best first for frames that are on a GPU.
    pub const ALL: [Self; 4] = [Self::Mmap, Self::Legacy, Self::Pinned, Self::Host];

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

    /// Explains a failed driver call as this kind not working here, unless memory just ran out.
    pub(crate) fn failed(self, error: crate::cuda::DriverError) -> crate::Error {
        if error.is_out_of_memory() {
            return error.into();
        }
        crate::Error::Unsupported { kind: self, cause: error.to_string() }
    }
}

impl fmt::Display for MemoryKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}
