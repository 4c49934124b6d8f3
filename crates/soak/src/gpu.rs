//! What an application does with CUDA beside sharing frames.

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::ptr::null_mut;
use std::time::Duration;

use cudaipc::cuda::{Context, Device, Stream};
use cudaipc::{Format, Frame, Layout, Pointer, View};

use crate::stamp::packed_size;
use crate::{Result, ensure};

type Handle = *mut c_void;

/// Calls the driver by name, with each argument's C type, and fails if that does.
macro_rules! call {
    ($name:ident($($argument:expr => $type:ty),*)) => {
        cudarc::driver::sys::culib()
            .get::<unsafe extern "C" fn($($type),*) -> u32>(stringify!($name).as_bytes())
            .map_err(Into::into)
            .and_then(|function| succeeded(stringify!($name), function($($argument),*)))
    };
}

fn succeeded(call: &str, code: u32) -> Result {
    ensure!(code == 0, "{call} failed with {code}");
    Ok(())
}

/// The primary context of the first GPU.
pub fn primary() -> Result<Context> {
    Ok(Context::primary(Device::with_ordinal(0)?)?)
}

/// A context of its own, as GStreamer makes, which lasts as long as the process.
pub fn new_context() -> Result<Context> {
    let (ordinal, mut handle) = (Device::with_ordinal(0)?.ordinal() as c_int, null_mut());
    // SAFETY: the pointers are valid for the writes, and the context is never destroyed.
    unsafe {
        call!(cuCtxCreate_v2(&mut handle => *mut Handle, 0 => c_uint, ordinal => c_int))?;
        call!(cuCtxPopCurrent_v2(&mut handle => *mut Handle))?;
        Ok(Context::from_raw(handle, ())?)
    }
}

/// The bytes in use on the GPU, by every process.
pub fn memory_in_use() -> Result<u64> {
    let (context, mut free, mut total) = (primary()?, 0, 0);
    let _entered = context.enter()?;
    // SAFETY: the pointers are valid for the writes.
    unsafe { call!(cuMemGetInfo_v2(&mut free => *mut usize, &mut total => *mut usize)) }?;
    Ok((total - free) as u64)
}

/// Holds up whatever is queued on `stream` after this.
pub fn delay(stream: &Stream, time: Duration) -> Result {
    run_on(stream, move || std::thread::sleep(time))
}

/// Has `stream` run `work`, which must make no CUDA call, and wait for it.
pub fn run_on<F: FnOnce() + Send + 'static>(stream: &Stream, work: F) -> Result {
    extern "C" fn run<F: FnOnce()>(work: Box<F>) {
        work();
    }
    let _entered = stream.context().enter()?;
    // SAFETY: the stream is alive, and the driver passes the box on once.
    unsafe {
        call!(cuLaunchHostFunc(
            stream.as_raw() => Handle, run::<F> => extern "C" fn(Box<F>), Box::new(work) => Box<F>
        ))
    }
}

/// Has the GPU zero the first word of a frame.
pub fn overwrite(frame: &Frame) -> Result {
    let context = frame.context().ok_or("the frame is not on a GPU")?;
    let _entered = context.enter()?;
    // SAFETY: the address is mapped, and the driver refuses the write if it is read-only.
    unsafe { call!(cuMemsetD32_v2(frame.start().address() => u64, 0 => c_uint, 1 => usize)) }?;
    Ok(context.synchronize()?)
}

/// The pixels of a frame, packed.
///
/// # Safety
/// `from` must hold a frame of that format.
pub unsafe fn download(stream: &Stream, from: &View, format: &Format) -> Result<Vec<u8>> {
    let mut pixels = vec![0u8; packed_size(format)];
    let layout = Layout::packed(format.extents());
    let to = View::new(Pointer::Host(pixels.as_mut_ptr() as usize), &layout);
    // SAFETY: both sides hold the frame, and the copy ends before this function does.
    let queued = unsafe { cudaipc::copy(from, &to, format.extents(), Some(stream)) };
    stream.synchronize()?;
    Ok(queued.map(|()| pixels)?)
}

const COPY_BYTES: &CStr = c"
.version 6.0
.target sm_50
.address_size 64
.visible .entry copy_bytes(.param .u64 source, .param .u64 target) {
    .reg .u64 %from, %to, %at;
    .reg .u32 %block, %byte;
    ld.param.u64 %from, [source];
    ld.param.u64 %to, [target];
    mov.u32 %block, %ctaid.x;
    cvt.u64.u32 %at, %block;
    add.u64 %from, %from, %at;
    add.u64 %to, %to, %at;
    ld.global.u8 %byte, [%from];
    st.global.u8 [%to], %byte;
    ret;
}";

/// The pixels of a frame as a kernel in its context reads them. The driver's own copies can reach
/// memory that a kernel cannot.
pub fn read_by_kernel(frame: &Frame) -> Result<Vec<u8>> {
    let context = frame.context().ok_or("the frame is not on a GPU")?;
    let len = frame.layout().size(frame.format().extents());
    let (stream, copy) = (Stream::new(context)?, Buffer::new(context, len)?);
    let (mut module, mut kernel) = (null_mut(), null_mut());
    let addresses = [frame.start().address(), copy.address];
    let arguments = addresses.each_ref().map(std::ptr::from_ref);
    let _entered = context.enter()?;
    // SAFETY: the kernel takes two addresses, and copies one byte for each of `len` blocks.
    unsafe {
        call!(cuModuleLoadData(&mut module => *mut Handle, COPY_BYTES.as_ptr() => *const c_char))?;
        call!(cuModuleGetFunction(
            &mut kernel => *mut Handle, module => Handle, c"copy_bytes".as_ptr() => *const c_char
        ))?;
        call!(cuLaunchKernel(
            kernel => Handle, len as c_uint => c_uint, 1 => c_uint, 1 => c_uint,
            1 => c_uint, 1 => c_uint, 1 => c_uint, 0 => c_uint, stream.as_raw() => Handle,
            arguments.as_ptr() => *const *const u64, null_mut() => Handle
        ))?;
        download(&stream, &View::new(copy.start(), frame.layout()), frame.format())
    }
}

/// Plain `cuMemAlloc` memory.
pub struct Buffer {
    context: Context,
    address: u64,
}

impl Buffer {
    pub fn new(context: &Context, len: usize) -> Result<Self> {
        let (_entered, mut address) = (context.enter()?, 0);
        // SAFETY: the pointer is valid for the write.
        unsafe { call!(cuMemAlloc_v2(&mut address => *mut u64, len => usize)) }?;
        Ok(Self { context: context.clone(), address })
    }

    pub fn holding(stream: &Stream, bytes: &[u8]) -> Result<Self> {
        let buffer = Self::new(stream.context(), bytes.len())?;
        let _entered = stream.context().enter()?;
        // SAFETY: both sides hold that many bytes, and the copy ends before this function does.
        unsafe {
            call!(cuMemcpyHtoDAsync_v2(
                buffer.address => u64, bytes.as_ptr() => *const u8, bytes.len() => usize,
                stream.as_raw() => Handle
            ))
        }?;
        stream.synchronize()?;
        Ok(buffer)
    }

    pub fn start(&self) -> Pointer {
        Pointer::Device(self.address)
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        let _entered = self.context.enter();
        // SAFETY: the allocation is ours, and is freed once.
        let _ = unsafe { call!(cuMemFree_v2(self.address => u64)) };
    }
}
