//! The memory of one frame or batch. Every array made from that holds its block.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use cudaipc::cuda::Context;
use cudaipc::unstable::{Original, PrivateMemory, ProcessLocal, caps_fields, order_after_context};
use cudaipc::{DataType, Format, Frame, Layout, Lease, Meta, Pointer, Readers, View};
use cudaipc_convert::{Batch, Source};
use pyo3::exceptions::{PyBufferError, PyIndexError, PyTypeError};
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::array::Array;
use crate::errors::{Result, invalid};
use crate::gpu::{self, InUse, UserStreams};
use crate::pickle::{self, Described, Kept, Picture};
use crate::transfer::transfer;
use crate::{dlpack, lock, metas};

#[allow(dead_code, reason = "some fields are only held to be dropped")]
pub enum Memory {
    Received(Box<Frame>),
    Leased(Arc<Lease>),
    Private(PrivateMemory),
    /// With the caller's array, if it lies in one.
    Batch(Box<Mutex<Batch>>, Option<Py<PyAny>>),
}

#[pyclass(frozen, module = "cudaipc._native")]
pub struct Block {
    /// Present until dropped.
    owner: Option<ProcessLocal<Memory>>,
    pub format: Arc<Format>,
    pub layout: Layout,
    /// Those of a batch, which may have gaps unlike any other tensor.
    strides: Option<[usize; 4]>,
    pub context: Option<Context>,
    start: Pointer,
    host_start: Option<Pointer>,
    #[pyo3(get, name = "memory")]
    kind: &'static str,
    #[pyo3(get)]
    pub readonly: bool,
    /// That of a received frame, or of a copy of all of one.
    pub original: Option<Original>,
    streams: Option<UserStreams>,
    /// Its address has been given out, so GPU work that we do not know of may use it.
    is_used: AtomicBool,
    /// Work reads it that `streams` do not follow.
    is_read_elsewhere: AtomicBool,
    pub is_sent: AtomicBool,
    /// It is a copy of a frame whose write was given up.
    is_torn: bool,
}

impl Block {
    fn with(memory: Memory, format: Arc<Format>, layout: Layout, start: Pointer) -> Self {
        Self {
            owner: Some(ProcessLocal::new(memory)),
            format,
            layout,
            strides: None,
            context: None,
            start,
            host_start: matches!(start, Pointer::Host(_)).then_some(start),
            kind: "private",
            readonly: false,
            original: None,
            streams: None,
            is_used: AtomicBool::new(false),
            is_read_elsewhere: AtomicBool::new(false),
            is_sent: AtomicBool::new(false),
            is_torn: false,
        }
    }

    pub fn received(mut frame: Frame, streams: Option<UserStreams>) -> Self {
        frame.set_readers(Readers::Streams(Vec::new()));
        let (format, layout, start) = (frame.format().clone(), *frame.layout(), frame.start());
        let host_start = frame.bytes().map(|bytes| Pointer::Host(bytes.as_ptr() as usize));
        let kind = if frame.is_copy() { "private" } else { frame.memory().name() };
        let (context, metas) = (frame.context().cloned(), frame.take_metas());
        let mut original = Original::of(&frame);
        original.metas = metas;
        let mut block = Self::with(Memory::Received(Box::new(frame)), format, layout, start);
        (block.context, block.host_start, block.kind) = (context, host_start, kind);
        (block.readonly, block.original, block.streams) = (true, Some(original), streams);
        block
    }

    pub fn leased(lease: Lease, format: Arc<Format>) -> Self {
        let (region, layout) = (lease.region().clone(), *lease.layout());
        let mut block = Self::with(Memory::Leased(Arc::new(lease)), format, layout, region.start());
        (block.context, block.host_start) = (region.context().cloned(), region.host_start());
        block.kind = region.kind().name();
        block
    }

    pub fn batch(batch: Batch, out: Option<Py<PyAny>>) -> Result<Self> {
        let format = Arc::new(Format::tensor(batch.dtype().data_type(), batch.shape().into())?);
        let (layout, context) = (Layout::packed(format.extents()), batch.context().cloned());
        let (start, strides) = (batch.start(), batch.strides());
        let memory = Memory::Batch(Box::new(Mutex::new(batch)), out);
        let mut block = Self::with(memory, format, layout, start);
        (block.context, block.strides) = (context, Some(strides));
        Ok(block)
    }

    fn with_batch<T>(&self, action: impl FnOnce(&mut Batch) -> Result<T>) -> Result<T> {
        let Memory::Batch(batch, _) = self.memory()? else {
            return Err(invalid("this is no batch"));
        };
        action(&mut lock(batch))
    }

    /// The picture, for a conversion on `stream`, or with none for one that all streams follow.
    pub fn source(&self, stream: Option<usize>) -> Result<Source<'_>> {
        let named = self.streams.as_ref().map_or(&[][..], |streams| &streams.handles);
        if !named.iter().any(|named| stream.is_none_or(|stream| stream == *named)) {
            self.read_elsewhere();
        }
        self.is_used.store(true, Ordering::Relaxed);
        let source = match self.memory() {
            Ok(Memory::Received(frame)) => Source::from_frame(frame),
            // SAFETY: the block holds its planes, and once it is used, outlasts the GPU's work.
            _ => unsafe {
                let planes = View::new(self.start, &self.layout);
                Source::from_planes(&self.format, planes, self.context.as_ref())
            }?,
        };
        Ok(source.with_metas(self.own_metas()))
    }

    fn own_metas(&self) -> &[Meta] {
        self.original.as_ref().map_or(&[], |original| &original.metas)
    }

    /// Makes it safe to read on a stream that the subscriber has not named.
    fn read_elsewhere(&self) {
        self.is_read_elsewhere.store(true, Ordering::Relaxed);
        if let (Some(streams), Ok(Memory::Received(frame))) = (&self.streams, self.memory())
            && frame.is_being_written()
        {
            streams.cpu_waits.fetch_add(1, Ordering::Relaxed);
            frame.wait_until_complete();
        }
    }

    /// A compact copy of `planes`. If either side is on a GPU, it is made on `stream`.
    fn private(
        format: Arc<Format>,
        planes: &[Array],
        context: Option<Context>,
        stream: Option<cudaipc::cuda::Stream>,
    ) -> Result<Self> {
        let layout = Layout::packed(format.extents());
        let memory = PrivateMemory::new(context.as_ref(), layout.size(format.extents()))?;
        let start = memory.start();
        let mut copy = Self::with(Memory::Private(memory), format, layout, start);
        copy.context = context;
        let copied = planes.iter().zip(copy.planes()).try_for_each(|(from, to)| {
            // SAFETY: the caller holds the planes, and the stream is waited for.
            unsafe { transfer(from, &to, stream.as_ref()) }
        });
        stream.iter().try_for_each(|stream| stream.synchronize())?;
        copied.map(|()| copy)
    }

    pub fn memory(&self) -> Result<&Memory> {
        Ok(self.owner.as_ref().expect("present until dropped").get()?)
    }

    /// Under `wait_on="gpu"`, waits for the publisher's write, and tells whether that has ended.
    fn await_write(&self) -> bool {
        match self.memory() {
            Ok(Memory::Received(frame)) => frame.wait_until_complete(),
            _ => !self.is_torn,
        }
    }

    fn planes(&self) -> Vec<Array> {
        self.planes_at(self.start)
    }

    fn planes_at(&self, start: Pointer) -> Vec<Array> {
        let mut planes = Array::planes(&self.format, &self.layout, start);
        for (stride, own) in planes[0].strides.iter_mut().zip(self.strides.into_iter().flatten()) {
            *stride = own as isize;
        }
        planes
    }

    fn array_at(&self, start: Pointer, plane: Option<usize>) -> Result<Array> {
        let planes = self.planes_at(start);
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
}

#[pymethods]
impl Block {
    /// Unpickles a copy.
    #[new]
    fn new(
        described: Described,
        bytes: &[u8],
        gpu: Option<u32>,
        metas: Bound<'_, PyAny>,
        kept: Option<Kept>,
        is_torn: bool,
    ) -> Result<Self> {
        let format = Arc::new(pickle::format(described, bytes.len())?);
        let layout = Layout::packed(format.extents());
        if layout.size(format.extents()) != bytes.len() {
            return Err(invalid("the pickled frame's bytes do not match its format"));
        }
        let planes = Array::planes(&format, &layout, Pointer::Host(bytes.as_ptr() as usize));
        let context = gpu.map(gpu::context).transpose()?;
        let stream = context.as_ref().map(|it| gpu::own_stream(&gpu::UNORDERED, it)).transpose()?;
        let mut copy = Self::private(format, &planes, context, stream)?;
        let mut original = kept.map(|kept| pickle::original(copy.format.clone(), kept));
        if let Some(original) = &mut original {
            original.metas = metas::from_python(&metas)?;
        }
        (copy.original, copy.is_torn) = (original, is_torn);
        Ok(copy)
    }

    fn __getnewargs__<'py>(&self, py: Python<'py>) -> Result<impl IntoPyObject<'py> + use<'py>> {
        if self.readonly || self.kind != "private" {
            let why = "a frame cannot be pickled; subscribe in the other process, or use copy()";
            return Err(PyTypeError::new_err(why).into());
        }
        let copy = self.copy(py, None, true)?;
        let (start, size) = (copy.start.address(), copy.layout.size(self.format.extents()));
        // SAFETY: the copy has that many bytes in host memory.
        let bytes = unsafe { std::slice::from_raw_parts(start as *const u8, size) }.to_vec();
        let shapes = self.planes().into_iter().map(|plane| plane.shape).collect();
        let described: Described = (self.video(), self.media_caps(), self.data_type(), shapes);
        let kept = self.original.as_ref().map(pickle::kept);
        Ok((described, bytes, self.gpu(), self.metas(py)?, kept, self.is_torn))
    }

    /// The number of its GPU.
    #[getter]
    pub fn gpu(&self) -> Option<u32> {
        self.context.as_ref().map(|context| context.device().ordinal())
    }

    #[getter]
    fn plane_count(&self) -> usize {
        self.layout.planes().len()
    }

    #[getter]
    fn video(&self) -> Option<Picture> {
        self.format.as_video().cloned().map(|it| (it.pixel_format, it.width, it.height, it.caps))
    }

    #[getter]
    fn media_caps(&self) -> Option<String> {
        self.format.as_media().map(|media| media.caps().into())
    }

    #[getter]
    fn frame_rate(&self) -> Option<f64> {
        let field = caps_fields(&self.format.as_video()?.caps).find(|it| it.name == "framerate");
        field?.fraction().map(|[frames, seconds]| f64::from(frames) / f64::from(seconds))
    }

    #[getter]
    fn sample_rate(&self) -> Option<u32> {
        Some(self.format.as_media()?.audio()?.rate)
    }

    /// Its id, and whether it is a key frame.
    #[getter]
    fn identity(&self) -> Option<(u64, u64, bool)> {
        let Original { identity, timing, .. } = self.original.as_ref()?;
        Some((identity.id.stream, identity.id.number, !timing.is_delta()))
    }

    #[getter(is_sent)]
    fn has_been_sent(&self) -> bool {
        self.is_sent.load(Ordering::Relaxed)
    }

    fn wait_until_complete(&self, py: Python<'_>) -> bool {
        py.detach(|| self.await_write())
    }

    /// Gets it ready for work on that stream, or with none on any.
    fn use_on(&self, py: Python<'_>, stream: Option<usize>) {
        let gated = self.streams.as_ref().filter(|streams| streams.are_gated);
        if gated.is_some_and(|gated| stream.is_none_or(|it| !gated.handles.contains(&it))) {
            py.detach(|| self.read_elsewhere());
        }
    }

    fn indices(&self) -> Result<Vec<usize>> {
        self.with_batch(|batch| Ok(batch.rows().iter().map(|row| row.source).collect()))
    }

    /// For x and for y: the scale and the offset from a row to its frame, and the two bounds.
    fn axes_of_row(&self, index: isize) -> Result<[(f64, f64, f64, f64); 2]> {
        self.with_batch(|batch| {
            let count = batch.rows().len();
            let row =
                batch.rows().get(if index < 0 { count } else { 0 }.wrapping_add_signed(index));
            let missing =
                || PyIndexError::new_err(format!("there is no row {index} in a batch of {count}"));
            let it = row.ok_or_else(missing)?;
            Ok([0, 1].map(|at| (it.scale[at], it.offset[at], it.bounds[at], it.bounds[at + 2])))
        })
    }

    /// Lets every stream use a batch that was made on that one.
    fn share_from(&self, py: Python<'_>, handle: usize) -> Result<()> {
        let Some(context) = &self.context else { return Ok(()) };
        // SAFETY: the caller holds its stream during the call.
        let stream = unsafe { gpu::user_stream(context, handle) };
        py.detach(|| self.with_batch(|batch| Ok(batch.share_from(&stream)?)))
    }

    fn metas<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        metas::to_python(py, self.own_metas())
    }

    fn caps_field(&self, name: &str) -> Option<&str> {
        Some(caps_fields(&self.format.as_video()?.caps).find(|it| it.name == name)?.value())
    }

    /// Copies a picture on the host into planes of its size, each with its address and pitch.
    fn copy_into(&self, py: Python<'_>, planes: Vec<(usize, isize)>) -> Result<()> {
        py.detach(|| {
            self.planes().iter().zip(planes).try_for_each(|(from, (address, pitch))| {
                let mut to = Array { start: Pointer::Host(address), ..from.clone() };
                to.strides[0] = pitch;
                // SAFETY: the caller has just allocated those planes, and holds them.
                unsafe { transfer(from, &to, None) }
            })
        })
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

    /// A compact and writable copy. That of one plane is a tensor.
    fn copy(&self, py: Python<'_>, plane: Option<usize>, to_host: bool) -> Result<Self> {
        let (format, from) = match plane {
            None => (self.format.clone(), self.planes()),
            Some(_) => {
                let from = self.array_at(self.start, plane)?;
                (Arc::new(Format::tensor(from.data_type, from.shape.clone())?), vec![from])
            }
        };
        py.detach(|| {
            let is_torn = !self.await_write();
            let streams = if self.readonly { &gpu::UNORDERED } else { &gpu::ORDERED };
            let stream =
                self.context.as_ref().map(|it| gpu::own_stream(streams, it)).transpose()?;
            if let Some(stream) = stream.as_ref().filter(|_| !self.readonly) {
                order_after_context(stream)?;
            }
            let context = self.context.clone().filter(|_| !to_host);
            let mut copy = Self::private(format, &from, context, stream)?;
            copy.original = self.original.as_ref().filter(|_| plane.is_none()).cloned();
            copy.is_torn = is_torn;
            Ok(copy)
        })
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        let memory = self.owner.take().and_then(ProcessLocal::into_inner);
        // A converter queues the next use of a batch's memory behind its readers.
        let is_in_use = *self.is_used.get_mut() && !matches!(memory, Some(Memory::Batch(..)));
        let streams = self.streams.take().filter(|_| !*self.is_read_elsewhere.get_mut());
        if let Some((memory, context)) = memory.zip(self.context.take()).filter(|_| is_in_use) {
            gpu::release(InUse(memory, context, streams));
        }
    }
}
