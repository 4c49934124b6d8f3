//! The GPU work of producers and consumers, which is the same for every transport.

use std::ffi::CStr;
use std::ptr::null_mut;
use std::sync::{Mutex, OnceLock};

use anyhow::{Context, Result, anyhow, ensure};
use gst::glib::translate::from_glib_full;

use super::libraries::{Driver, GstCuda, Handle};
use crate::message::Work;

const MAP_CUDA: gst::ffi::GstMapFlags = gst::ffi::GST_MAP_FLAG_LAST << 1;
const SCRATCH_WORDS: usize = 1024;

/// A kernel that runs for the given number of nanoseconds.
const DELAY: &CStr = c"
.version 6.0
.target sm_50
.address_size 64
.visible .entry delay(.param .u64 nanoseconds) {
    .reg .u64 %end, %now;
    .reg .pred %early;
    ld.param.u64 %end, [nanoseconds];
    mov.u64 %now, %globaltimer;
    add.u64 %end, %end, %now;
again:
    mov.u64 %now, %globaltimer;
    setp.lt.u64 %early, %now, %end;
    @%early bra again;
    ret;
}";

/// The one CUDA context of a worker, which lives as long as the process.
pub struct Gpu {
    pub driver: Driver,
    gst: GstCuda,
    context: Handle,
    /// The context as pipelines take it.
    pub shared: gst::Context,
    /// For work that no pool's stream is given for.
    pub stream: Handle,
    scratch: u64,
    /// The address of a pinned word to read into.
    landing: Mutex<usize>,
    delay: OnceLock<Result<Handle>>,
}

impl Gpu {
    pub fn open() -> Result<&'static Self> {
        let driver = Driver::load()?;
        let gst = GstCuda::load().context("GStreamer 1.24 or later with nvcodec is needed")?;
        let (mut stream, mut scratch, mut landing) = (0, 0, 0);
        // SAFETY: the calls come in the order that libgstcuda asks for, with valid pointers, and
        // nothing that they make is ever freed.
        let (context, shared) = unsafe {
            ensure!((gst.gst_cuda_load_library)() != 0, "GStreamer cannot load the CUDA driver");
            (gst.gst_cuda_memory_init_once)();
            let object = (gst.gst_cuda_context_new)(0);
            ensure!(object != 0, "GStreamer cannot make a CUDA context");
            let context = (gst.gst_cuda_context_get_handle)(object);
            (driver.cuCtxPushCurrent_v2)(context).to("enter the context")?;
            (driver.cuStreamCreate)(&mut stream, 0).to("create a stream")?;
            (driver.cuMemAlloc_v2)(&mut scratch, SCRATCH_WORDS * 4).to("allocate")?;
            (driver.cuMemAllocHost_v2)(&mut landing, 4).to("allocate pinned memory")?;
            (driver.cuCtxPopCurrent_v2)(&mut 0).to("leave the context")?;
            (context, from_glib_full((gst.gst_context_new_cuda_context)(object)))
        };
        let (landing, delay) = (Mutex::new(landing), OnceLock::new());
        let gpu = Self { driver, gst, context, shared, stream, scratch, landing, delay };
        // The driver loads its own kernels on first use, which would count as a trial's memory.
        gpu.read(scratch)?;
        Ok(Box::leak(Box::new(gpu)))
    }

    /// Runs `calls` with the context current.
    pub fn enter<T>(&self, calls: impl FnOnce(&Driver) -> Result<T>) -> Result<T> {
        // SAFETY: the context is alive, and is popped on the thread that pushed it.
        unsafe {
            (self.driver.cuCtxPushCurrent_v2)(self.context).to("enter the context")?;
            let outcome = calls(&self.driver);
            (self.driver.cuCtxPopCurrent_v2)(&mut 0).to("leave the context").and(outcome)
        }
    }

    /// The bytes in use on the whole GPU.
    pub fn used_bytes(&self) -> Result<u64> {
        let (mut free, mut total) = (0, 0);
        // SAFETY: the pointers are valid for the writes.
        self.enter(|it| unsafe { (it.cuMemGetInfo_v2)(&mut free, &mut total).to("count memory") })?;
        Ok((total - free) as u64)
    }

    /// Does the producer's work on a frame of `len` bytes.
    pub fn write(&self, frame: u64, len: usize, number: u32, work: Work, on: Handle) -> Result<()> {
        // SAFETY: the driver checks the addresses and handles.
        self.enter(|driver| unsafe {
            if let Work::Long(microseconds) = work {
                self.launch_delay(microseconds, 1, on)?;
            }
            (driver.cuMemsetD32Async)(frame, number, len / 4, on).to("fill a frame")?;
            if work == Work::Complete {
                (driver.cuStreamSynchronize)(on).to("wait for a frame")?;
            }
            Ok(())
        })
    }

    /// One step of a process that keeps the GPU busy, much as a model's: twenty kernels of 200 µs on
    /// every multiprocessor, and a wait for them.
    pub fn occupy(&self) -> Result<()> {
        (0..20).try_for_each(|_| self.launch_delay(200, 256, self.stream))?;
        // SAFETY: the stream is alive.
        self.enter(|it| unsafe { (it.cuStreamSynchronize)(self.stream).to("wait for the kernels") })
    }

    fn launch_delay(&self, microseconds: u32, blocks: u32, on: Handle) -> Result<()> {
        let mut nanoseconds = u64::from(microseconds) * 1000;
        let (delay, arguments) = (self.delay()?, &mut (&raw mut nanoseconds).cast());
        // SAFETY: the driver checks the handles, and the kernel takes one u64.
        self.enter(|it| unsafe {
            (it.cuLaunchKernel)(delay, blocks, 1, 1, 1, 1, 1, 0, on, arguments, null_mut())
                .to("launch a kernel")
        })
    }

    fn delay(&self) -> Result<Handle> {
        let (mut module, mut function) = (0, 0);
        // SAFETY: the pointers are valid, and the strings end in NUL.
        let load = |driver: &Driver| unsafe {
            (driver.cuModuleLoadData)(&mut module, DELAY.as_ptr()).to("load a kernel")?;
            (driver.cuModuleGetFunction)(&mut function, module, c"delay".as_ptr()).to("find it")?;
            Ok(function)
        };
        let delay = self.delay.get_or_init(|| self.enter(load));
        delay.as_ref().copied().map_err(|error| anyhow!("{error}"))
    }

    /// Runs a little GPU work, as any real consumer does, and then reads a frame's number.
    pub fn read(&self, frame: u64) -> Result<u32> {
        self.read_with(frame, || ())
    }

    /// The same, but `once_queued` is called before the wait for the GPU.
    pub fn read_with(&self, frame: u64, once_queued: impl FnOnce()) -> Result<u32> {
        let landing = self.landing.lock().expect("no holder panics");
        // SAFETY: the driver checks the addresses, and the word is read after its copy has ended.
        self.enter(|driver| unsafe {
            (driver.cuMemsetD32Async)(self.scratch, 0, SCRATCH_WORDS, self.stream).to("work")?;
            (driver.cuMemcpyDtoHAsync_v2)(*landing, frame, 4, self.stream).to("read a frame")?;
            once_queued();
            (driver.cuStreamSynchronize)(self.stream).to("wait for a read")?;
            Ok((*landing as *const u32).read_volatile())
        })
    }

    /// [`write`](Self::write) as an element does it: mapped, and on the memory's own stream.
    pub fn write_memory(&self, memory: &gst::MemoryRef, number: u32, work: Work) -> Result<()> {
        // SAFETY: `mapped` has checked that this is CUDA memory. A null stream has a null handle.
        self.mapped(memory, gst::ffi::GST_MAP_WRITE, |frame| unsafe {
            let stream = (self.gst.gst_cuda_memory_get_stream)(memory.as_ptr());
            let stream = (self.gst.gst_cuda_stream_get_handle)(stream);
            self.write(frame, memory.size(), number, work, stream)
        })?;
        if work == Work::Complete {
            // SAFETY: as above. This clears the flag that would make a sink wait again.
            unsafe { (self.gst.gst_cuda_memory_sync)(memory.as_ptr()) };
        }
        Ok(())
    }

    /// [`read`](Self::read) as an element does it.
    pub fn read_memory(&self, memory: &gst::MemoryRef) -> Result<u32> {
        self.mapped(memory, gst::ffi::GST_MAP_READ, |frame| self.read(frame))
    }

    fn mapped<T>(
        &self,
        memory: &gst::MemoryRef,
        access: gst::ffi::GstMapFlags,
        action: impl FnOnce(u64) -> Result<T>,
    ) -> Result<T> {
        let memory = memory.as_mut_ptr();
        // SAFETY: the memory is alive, a zeroed map is valid to fill, and it is unmapped once.
        unsafe {
            ensure!((self.gst.gst_is_cuda_memory)(memory) != 0, "a frame is not in CUDA memory");
            let mut map = std::mem::zeroed();
            let is_mapped = gst::ffi::gst_memory_map(memory, &mut map, access | MAP_CUDA) != 0;
            ensure!(is_mapped, "cannot map a frame");
            let outcome = action(map.data as u64);
            gst::ffi::gst_memory_unmap(memory, &mut map);
            outcome
        }
    }
}
