//! The memory of one frame. Every array made from the frame holds its block.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use cudaipc::cuda::Context;
use cudaipc::{DataType, Format, Frame, Layout, Lease, MemoryKind, Pointer, Readers};
use pyo3::exceptions::PyBufferError;
use pyo3::prelude::*;

use crate::array::Array;
use crate::dlpack;
use crate::errors::{Result, invalid};
use crate::gpu::{self, OwnStreams, UserStreams};
use crate::local::Local;
use crate::private::Private;
use crate::transfer::transfer;

enum Memory {
    Received(Box<Frame>),
    Leased(Arc<Lease>),
    Private(#[allow(dead_code, reason = "held to be dropped")] Private),
}

impl Memory {
    fn release(self, context: &Context, readers: Readers) {
        match self {
            Self::Received(mut frame) => frame.set_readers(readers),
            memory => readers.then_drop(context, memory),
        }
    }
}

#[pyclass(frozen, module = "cudaipc._native")]
pub struct Block {
    memory: Local<Memory>,
    pub format: Arc<Format>,
    pub layout: Layout,
    pub context: Option<Context>,
    start: Pointer,
    host_start: Option<Pointer>,
    kind: Option<MemoryKind>,
    #[pyo3(get)]
    pub readonly: bool,
    streams: Option<Arc<UserStreams>>,
    /// Its address has been given out, so GPU work that we do not know of may use it.
    is_used: AtomicBool,
    pub is_sent: AtomicBool,
}

impl Block {
    fn new(memory: Memory, format: Arc<Format>, layout: Layout, start: Pointer) -> Self {
        Self {
            memory: Local::new(memory),
            format,
            layout,
            context: None,
            start,
            host_start: matches!(start, Pointer::Host(_)).then_some(start),
            kind: None,
            readonly: false,
            streams: None,
            is_used: AtomicBool::new(false),
            is_sent: AtomicBool::new(false),
        }
    }

    pub fn received(frame: Frame, streams: Option<Arc<UserStreams>>) -> Self {
        let (format, layout, start) = (frame.format().clone(), *frame.layout(), frame.start());
        let host_start = frame.bytes().map(|bytes| Pointer::Host(bytes.as_ptr() as usize));
        let (context, kind) = (frame.context().cloned(), Some(frame.memory()));
        let mut block = Self::new(Memory::Received(Box::new(frame)), format, layout, start);
        (block.context, block.host_start, block.kind) = (context, host_start, kind);
        (block.readonly, block.streams) = (true, streams);
        block
    }

    pub fn leased(lease: Lease, format: Arc<Format>, layout: Layout) -> Self {
        let (region, lease) = (lease.region().clone(), Arc::new(lease));
        let mut block = Self::new(Memory::Leased(lease), format, layout, region.start());
        (block.context, block.host_start) = (region.context().cloned(), region.host_start());
        block.kind = Some(region.kind());
        block
    }

    pub fn lease(&self) -> Result<Arc<Lease>> {
        match self.memory.get()? {
            Memory::Leased(lease) => Ok(lease.clone()),
            _ => Err(invalid("only a loan can be published as it is")),
        }
    }

    pub fn planes(&self) -> Vec<Array> {
        Array::planes(&self.format, &self.layout, self.start)
    }

    fn array_at(&self, start: Pointer, plane: Option<usize>) -> Result<Array> {
        let planes = Array::planes(&self.format, &self.layout, start);
        match plane {
            None => Array::whole(&self.format, planes),
            Some(index) => planes.into_iter().nth(index).ok_or_else(|| invalid("no such plane")),
        }
    }

    /// One plane, or the whole frame, for the user to keep.
    pub fn export(&self, plane: Option<usize>) -> Result<Array> {
        self.is_used.store(true, Ordering::Relaxed);
        self.array_at(self.start, plane)
    }

    /// The same for the CPU.
    pub fn export_to_host(&self, plane: Option<usize>) -> Result<Array> {
        let on_gpu = "this frame is on the GPU; use copy(device=\"cpu\") to read it on the host";
        self.array_at(self.host_start.ok_or_else(|| PyBufferError::new_err(on_gpu))?, plane)
    }

    fn copied(&self, plane: Option<usize>, to_host: bool) -> Result<Self> {
        static STREAMS: OwnStreams = OwnStreams::new();
        let (format, from) = match plane {
            None => (self.format.clone(), self.planes()),
            Some(_) => {
                let from = self.array_at(self.start, plane)?;
                (Arc::new(Format::tensor(from.data_type, from.shape.clone())?), vec![from])
            }
        };
        let stream = self.gpu().map(|gpu| STREAMS.on(gpu)).transpose()?;
        if let Some(stream) = stream.as_ref().filter(|_| !self.readonly) {
            stream.follow_context()?;
        }
        let context = self.context.clone().filter(|_| !to_host);
        let layout = Layout::packed(format.extents());
        let memory = Private::new(context.as_ref(), layout.size(format.extents()))?;
        let start = memory.start();
        let mut copy = Self::new(Memory::Private(memory), format, layout, start);
        copy.context = context;
        let copied = from.iter().zip(copy.planes()).try_for_each(|(from, to)| {
            // SAFETY: both blocks hold their planes until the stream is idle.
            unsafe { transfer(from, &to, stream.as_ref()) }
        });
        stream.iter().try_for_each(|stream| stream.synchronize())?;
        copied.map(|()| copy)
    }

    /// A private copy that takes the place of a received frame.
    pub fn stand_in(&self) -> Result<Self> {
        let mut copy = self.copied(None, false)?;
        (copy.readonly, copy.streams) = (true, self.streams.clone());
        Ok(copy)
    }
}

#[pymethods]
impl Block {
    /// The number of its GPU.
    #[getter]
    pub fn gpu(&self) -> Option<u32> {
        self.context.as_ref().map(|context| context.device().ordinal())
    }

    #[getter]
    fn memory(&self) -> &'static str {
        self.kind.map_or("private", MemoryKind::name)
    }

    #[getter]
    fn plane_count(&self) -> usize {
        self.layout.planes().len()
    }

    /// The pixel format, the width, the height and the caps of a picture.
    #[getter]
    fn video(&self) -> Option<(&str, u32, u32, &str)> {
        self.format.as_video().map(|it| (&*it.pixel_format, it.width, it.height, &*it.caps))
    }

    fn data_type(&self) -> (u8, u8) {
        let DataType { code, bits } = self.planes()[0].data_type;
        (code, bits)
    }

    /// The shape, the strides in bytes, and whether those leave no gaps.
    fn geometry(&self, plane: Option<usize>) -> Result<(Vec<usize>, Vec<isize>, bool)> {
        let array = self.array_at(self.start, plane)?;
        let is_dense = array.is_dense();
        Ok((array.shape, array.strides, is_dense))
    }

    fn pointer(&self, plane: Option<usize>) -> Result<u64> {
        Ok(self.export(plane)?.start.address())
    }

    fn dlpack<'py>(
        this: Bound<'py, Self>,
        plane: Option<usize>,
        versioned: bool,
        is_copy: bool,
    ) -> Result<Bound<'py, PyAny>> {
        dlpack::export(this.get().export(plane)?, this, versioned, is_copy)
    }

    /// A compact, writable and complete copy. That of one plane is a tensor.
    fn copy(&self, py: Python<'_>, plane: Option<usize>, to_host: bool) -> Result<Self> {
        py.detach(|| self.copied(plane, to_host))
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        let (Some(memory), Some(context)) = (self.memory.take(), self.context.take()) else {
            return;
        };
        if !*self.is_used.get_mut() {
            return memory.release(&context, Readers::Streams(Vec::new()));
        }
        let mut memory = Some(memory);
        Python::try_attach(|py| {
            let (memory, its_context) = (memory.take(), context.clone());
            gpu::release_used(py, &context, self.streams.take(), move |readers| {
                memory.into_iter().for_each(|it| it.release(&its_context, readers.clone()));
            });
        });
        // Python is shutting down, and the loan ends with the process.
        std::mem::forget(memory);
    }
}
