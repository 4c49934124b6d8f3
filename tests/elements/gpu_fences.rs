//! Both fences, with a pool of two frames and work that is held up on the GPU.

use std::ffi::c_void;
use std::process::Command;
use std::sync::LazyLock;
use std::time::Duration;

use cudaipc::cuda::{Context, Stream};
use libloading::Library;

use crate::support::{Feed, Local, Remote, Socket};

const CAPS: &str = "video/x-raw(memory:CUDAMemory),format=RGBA,width=128,height=16";
const WORDS: usize = 128 * 16;
/// The writes of the first half are slow, and the reads of the second.
const FRAMES: u32 = 40;
/// Tells the test that it runs as the producer, and at which address.
const PRODUCER: &str = "CUDAIPC_TEST_PRODUCER";

type Handle = *mut c_void;

/// Calls a C function of the driver or of GStreamer's CUDA library.
macro_rules! call {
    ($library:ident.$name:ident($($argument:expr => $type:ty),*) -> $result:ty) => {
        $library.get::<unsafe extern "C" fn($($type),*) -> $result>(stringify!($name)).unwrap()($($argument),*)
    };
}

// SAFETY: loading these libraries runs nothing with preconditions.
static DRIVER: LazyLock<Library> =
    LazyLock::new(|| unsafe { Library::new("libcuda.so.1") }.unwrap());
// SAFETY: as above.
static GST: LazyLock<Library> =
    LazyLock::new(|| unsafe { Library::new("libgstcuda-1.0.so.0") }.unwrap());

/// The context, the stream and the address of a buffer's CUDA memory.
fn locate(buffer: &gst::BufferRef, access: u32) -> (Context, Stream, u64) {
    let memory = buffer.peek_memory(0).as_mut_ptr();
    let mut map = std::mem::MaybeUninit::uninit();
    // SAFETY: the caps promise a `GstCudaMemory`, whose context follows its `GstMemory`. The
    // object keeps that context alive, and the stream is used only while its pipeline runs.
    unsafe {
        let raw = *memory.add(1).cast::<*mut gst::ffi::GstObject>();
        let object: gst::Object = glib::translate::from_glib_none(raw);
        let context = call!(GST.gst_cuda_context_get_handle(raw.cast() => Handle) -> Handle);
        let context = Context::from_raw(context, object).unwrap();
        let stream = call!(GST.gst_cuda_memory_get_stream(memory.cast() => Handle) -> Handle);
        let stream = call!(GST.gst_cuda_stream_get_handle(stream => Handle) -> Handle);
        let flags = access | gst::ffi::GST_MAP_FLAG_LAST << 1;
        assert_ne!(gst::ffi::gst_memory_map(memory, map.as_mut_ptr(), flags), 0);
        let address = map.assume_init_ref().data as u64;
        gst::ffi::gst_memory_unmap(memory, map.as_mut_ptr());
        (context.clone(), Stream::from_raw(&context, stream), address)
    }
}

fn hold_up(stream: &Stream, milliseconds: u64) {
    extern "C" fn nap(milliseconds: u64) {
        std::thread::sleep(Duration::from_millis(milliseconds));
    }
    // SAFETY: the stream is valid, and the function takes its argument for a number.
    let result = unsafe {
        call!(DRIVER.cuLaunchHostFunc(stream.as_raw() => Handle, nap => extern "C" fn(u64), milliseconds => u64) -> u32)
    };
    assert_eq!(result, 0);
}

/// `delay` gives the milliseconds that each frame's write takes.
fn produce(address: &str, delay: fn(u32) -> u64) {
    let sink = format!(
        "rscudaipcsink name=sink address={address} delivery=lossless wait-for-subscribers=1 allow-copy=false sync=false"
    );
    let mut feed = Feed::bare(Local::new(&format!("identity name=in ! {sink}"))).begun(CAPS);
    feed.use_pool(2);
    for n in 1..=FRAMES {
        let buffer = feed.blank();
        let (context, stream, address) = locate(&buffer, gst::ffi::GST_MAP_WRITE);
        let _entered = context.enter().unwrap();
        hold_up(&stream, delay(n));
        // SAFETY: the frame has at least that many words.
        let result = unsafe {
            call!(DRIVER.cuMemsetD32Async(address => u64, n => u32, WORDS => usize, stream.as_raw() => Handle) -> u32)
        };
        assert_eq!(result, 0);
        feed.push(buffer);
    }
    feed.end();
    assert!(feed.local.stat("sink", "fenced") > 0);
}

/// A producer in another process, and a consumer that is not started. In that process it is `None`.
fn pair(wait_on: &str, delay: fn(u32) -> u64) -> Option<(Socket, Remote, Local)> {
    if let Ok(address) = std::env::var(PRODUCER) {
        produce(&address, delay);
        return None;
    }
    let socket = Socket::new();
    let mut this_test = Command::new(std::env::current_exe().unwrap());
    this_test.args(["--ignored", "--exact", std::thread::current().name().unwrap()]);
    let producer = Remote::run(this_test.env(PRODUCER, socket.path()));
    let consumer = Local::new(&format!(
        "{} io-mode=import wait-on={wait_on} ! {CAPS} ! \
         fakesink name=out sync=false enable-last-sample=false",
        socket.source()
    ));
    Some((socket, producer, consumer))
}

#[test]
#[ignore = "needs a GPU"]
fn slow_writes_and_slow_reads_give_no_torn_or_stale_frame() {
    slow_writes_and_slow_reads("cpu");
}

#[test]
#[ignore = "needs a GPU"]
fn nor_do_they_when_the_gpu_waits() {
    slow_writes_and_slow_reads("gpu");
}

#[test]
#[ignore = "needs a GPU"]
fn a_stop_names_the_frame_that_the_gpu_still_waits_for() {
    let delay = |n| if n < 5 { 20 } else { 600_000 };
    let Some((_socket, _producer, consumer)) = pair("gpu", delay) else { return };
    let consumer = consumer.started();
    consumer.await_stat("source", "received", 5);
    consumer.reach(gst::State::Ready);
    consumer.note("frame 4 may be incomplete");
    assert!(consumer.stat("source", "incomplete") > 0);
}

fn slow_writes_and_slow_reads(wait_on: &str) {
    let delay = |n| if n <= FRAMES / 2 { 20 } else { 0 };
    let Some((_socket, producer, consumer)) = pair(wait_on, delay) else { return };

    // Each read is only queued, on a stream that the source does not know, and the buffer is
    // dropped at once.
    let reader = std::sync::OnceLock::new();
    let reads = consumer.watch("out", move |_, info| {
        let (context, _, address) = locate(info.buffer()?, gst::ffi::GST_MAP_READ);
        let _entered = context.enter().unwrap();
        let (stream, copies, count) = reader.get_or_init(|| {
            let (mut stream, mut copies) = (std::ptr::null_mut(), 0);
            // SAFETY: both pointers are to locals. What is made goes with the context.
            unsafe {
                assert_eq!(call!(DRIVER.cuStreamCreate(&mut stream => *mut Handle, 0 => u32) -> u32), 0);
                assert_eq!(call!(DRIVER.cuMemAlloc_v2(&mut copies => *mut u64, FRAMES as usize * WORDS * 4 => usize) -> u32), 0);
                (Stream::from_raw(&context, stream), copies, std::sync::atomic::AtomicU32::new(0))
            }
        });
        let index = count.fetch_add(1, std::sync::atomic::Ordering::Relaxed);
        assert!(index < FRAMES);
        if index >= FRAMES / 2 {
            hold_up(stream, 20);
        }
        let copy = copies + u64::from(index) * WORDS as u64 * 4;
        // SAFETY: both sides have that many bytes.
        let result = unsafe {
            call!(DRIVER.cuMemcpyDtoDAsync_v2(copy => u64, address => u64, WORDS * 4 => usize, stream.as_raw() => Handle) -> u32)
        };
        assert_eq!(result, 0);
        Some((stream.clone(), copy))
    });
    let consumer = consumer.started();
    consumer.await_eos();

    let read_back = |(stream, copy): &(Stream, u64)| {
        stream.synchronize().unwrap();
        let (mut words, _entered) = (vec![0u32; WORDS], stream.context().enter().unwrap());
        // SAFETY: both sides have that many bytes.
        let result = unsafe {
            call!(DRIVER.cuMemcpyDtoH_v2(words.as_mut_ptr() => *mut u32, *copy => u64, WORDS * 4 => usize) -> u32)
        };
        assert_eq!(result, 0);
        words.dedup();
        words
    };
    let seen: Vec<_> = reads.lock().unwrap().iter().flat_map(read_back).collect();
    assert_eq!(seen, Vec::from_iter(1..=FRAMES));
    assert_eq!(consumer.stat("source", "gpu-waits") > 0, wait_on == "gpu");
    producer.finish();
}
