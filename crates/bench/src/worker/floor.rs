//! The least that a handoff can cost: memory that is mapped once, one message on a blocking socket,
//! and a word that the GPU writes and the consumer spins on. Nothing is ever given back.
//!
//! The gated floor first queues its GPU work behind a word of its own, which it sets after the spin.

use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::atomic::{AtomicU32, Ordering};

use anyhow::{Context, Result};
use rustix::mm::{MapFlags, ProtFlags};

use super::libraries::IpcHandle;
use super::tally::Tally;
use super::{End, Stream};
use crate::message::{Transport, Work};

/// Enough that a consumer which is held up does not find its frame overwritten.
const SLOTS: usize = 32;
const PAGE: usize = 64 << 10;
const DEVICE_MAP: u32 = 2;
const LAZY_PEER_ACCESS: u32 = 1;

/// The shared page that holds the number of the last frame written.
struct Word(*mut std::ffi::c_void);

impl Word {
    fn map(file: &File) -> Result<Self> {
        let (anywhere, access) = (std::ptr::null_mut(), ProtFlags::READ | ProtFlags::WRITE);
        // SAFETY: the kernel chooses the address.
        Ok(Self(unsafe { rustix::mm::mmap(anywhere, PAGE, access, MapFlags::SHARED, file, 0) }?))
    }

    fn get(&self) -> u32 {
        // SAFETY: the page is mapped and aligned.
        unsafe { AtomicU32::from_ptr(self.0.cast()) }.load(Ordering::Acquire)
    }
}

impl Drop for Word {
    fn drop(&mut self) {
        // SAFETY: the mapping is ours, and nothing refers to it any more.
        let _ = unsafe { rustix::mm::munmap(self.0, PAGE) };
    }
}

fn frame_bytes(stream: &Stream) -> usize {
    (stream.setup.size.0 * stream.setup.size.1 * 3 / 2) as usize
}

fn slot(ring: u64, number: u32, stream: &Stream) -> u64 {
    ring + (number as usize % SLOTS * frame_bytes(stream)) as u64
}

fn is_fenced(stream: &Stream) -> bool {
    matches!(stream.setup.work, Work::Pending | Work::Long(_))
}

fn receive<const N: usize>(socket: &mut UnixStream) -> std::io::Result<[u8; N]> {
    let mut bytes = [0; N];
    socket.read_exact(&mut bytes).map(|()| bytes)
}

pub fn produce(stream: Stream) -> Result<End> {
    let gpu = stream.gpu.context("the floor needs a GPU")?;
    let listener = UnixListener::bind(&stream.address)?;
    let tally = Tally::new(&stream.setup);
    let thread = tally.spawn(move |tally| {
        let page = File::from(rustix::fs::memfd_create("fence", rustix::fs::MemfdFlags::CLOEXEC)?);
        page.set_len(PAGE as u64)?;
        let word = Word::map(&page)?;
        let (mut ring, mut fence, mut handle) = (0, 0, IpcHandle([0; 64]));
        // SAFETY: the pointers are valid, and the page is unregistered before it is unmapped.
        gpu.enter(|it| unsafe {
            (it.cuMemAlloc_v2)(&mut ring, SLOTS * frame_bytes(&stream)).to("allocate frames")?;
            (it.cuIpcGetMemHandle)(&mut handle, ring).to("export frames")?;
            (it.cuMemHostRegister_v2)(word.0, PAGE, DEVICE_MAP).to("register the fence")?;
            (it.cuMemHostGetDevicePointer_v2)(&mut fence, word.0, 0).to("find the fence")
        })?;
        let (mut socket, _) = listener.accept()?;
        socket.write_all(&handle.0)?;
        socket.write_all(&std::process::id().to_ne_bytes())?;
        socket.write_all(&page.as_raw_fd().to_ne_bytes())?;
        receive::<1>(&mut socket)?;

        let work = stream.setup.work;
        tally.pace(&stream, |number| {
            if work != Work::Nothing {
                let frame = slot(ring, number, &stream);
                gpu.write(frame, frame_bytes(&stream), number, work, gpu.stream)?;
            }
            tally.frame(|| {
                if is_fenced(&stream) {
                    // SAFETY: the address is that of the registered page.
                    gpu.enter(|it| unsafe {
                        (it.cuStreamWriteValue32_v2)(gpu.stream, fence, number, 0).to("fence")
                    })?;
                }
                Ok(socket.write_all(&number.to_ne_bytes()).map(|()| number)?)
            })
        })?;

        socket.shutdown(std::net::Shutdown::Write)?;
        socket.read_to_end(&mut Vec::new())?;
        // SAFETY: the consumer has closed the frames, after the last fence.
        gpu.enter(|it| unsafe {
            (it.cuMemHostUnregister)(word.0).to("unregister the fence")?;
            (it.cuMemFree_v2)(ring).to("free frames")
        })
    });
    Ok(End { tally, pipeline: None, thread: Some(thread) })
}

pub fn consume(stream: Stream) -> Result<End> {
    let gpu = stream.gpu.context("the floor needs a GPU")?;
    let mut socket = UnixStream::connect(&stream.address)?;
    let tally = Tally::new(&stream.setup);
    let thread = tally.spawn(move |tally| {
        let handle = IpcHandle(receive(&mut socket)?);
        let process = u32::from_ne_bytes(receive(&mut socket)?);
        let page = format!("/proc/{process}/fd/{}", i32::from_ne_bytes(receive(&mut socket)?));
        let word = Word::map(&File::options().read(true).write(true).open(page)?)?;
        let (mut ring, mut gate) = (0, 0);
        // SAFETY: the pointers are valid for the writes, and the driver checks the handle.
        let own_word = gpu.enter(|it| unsafe {
            (it.cuMemAllocHost_v2)(&mut gate, 4).to("allocate a gate")?;
            (it.cuIpcOpenMemHandle_v2)(&mut ring, handle, LAZY_PEER_ACCESS).to("import frames")?;
            Ok(AtomicU32::from_ptr(gate as *mut u32))
        })?;
        own_word.store(0, Ordering::Release);
        socket.write_all(&[0])?;

        while let Ok(number) = receive(&mut socket).map(u32::from_ne_bytes) {
            let frame = slot(ring, number, &stream);
            let spin = || {
                while is_fenced(&stream) && word.get() < number {
                    std::hint::spin_loop();
                }
                own_word.store(number, Ordering::Release);
            };
            if stream.setup.transport == Transport::FloorGated {
                // SAFETY: the gate is pinned memory, which the GPU finds at the same address.
                gpu.enter(|it| unsafe {
                    (it.cuStreamWaitValue32_v2)(gpu.stream, gate as u64, number, 0).to("gate")
                })?;
                tally.frame(|| gpu.read_with(frame, spin))?;
                continue;
            }
            spin();
            tally.frame(|| if stream.setup.read { gpu.read(frame) } else { Ok(number) })?;
        }
        // SAFETY: both were made above, and every read has ended.
        gpu.enter(|it| unsafe {
            (it.cuMemFreeHost)(gate).to("free the gate")?;
            (it.cuIpcCloseMemHandle)(ring).to("close frames")
        })
    });
    Ok(End { tally, pipeline: None, thread: Some(thread) })
}
