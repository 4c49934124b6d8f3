//! Surface arrays, from the pretend Jetson library: on the pretend driver, and as real EGL images.

use std::sync::LazyLock;

use cudaipc::PixelFormat;
use cudaipc_soak::{pretend_driver, pretend_jetson};
use libloading::Library;

use crate::support::native::{Pointer, call, get, is_rerun, rerun, set};
use crate::support::{Feed, KEEP, Local, Memory, Socket, assert_mentions, paint, pixels, until};

/// A release of the library, a board, and the driver calls that fail there.
type Board = (u32, &'static str, &'static str);

const ORIN: Board = (7, "orin", "cuIpcGetMemHandle=801");
const ALL: [Board; 4] = [
    ORIN,
    (8, "orin", "cuIpcGetMemHandle=801"),
    (8, "thor", ""),
    (7, "orin", "cuMemCreate=801,cuIpcGetMemHandle=801"),
];
const NANO: Board = (7, "orin", "cuMemCreate=801,cuIpcGetMemHandle=801,cuMemHostRegister=801");
const REAL_EGL: [Board; 2] = [(7, "real-egl", ""), (8, "real-egl", "")];

const SIZE: (u32, u32) = (322, 242);
const BLOCK_LINEAR: u32 = 1;
/// With the colour formats of their surfaces.
const FORMATS: [(&str, u32); 3] = [("NV12", 6), ("I420", 2), ("RGBA", 19)];

/// Makes each function a test that runs once on each of its boards.
macro_rules! on_boards {
    ($($(#[$attribute:meta])* fn $name:ident() on $boards:expr => $body:block)+) => {$(
        #[test]
        $(#[$attribute])*
        fn $name() {
            // The registry is thus written before any process has the pretend driver.
            crate::support::init();
            if is_rerun() {
                return $body;
            }
            run_on(&$boards, concat!(module_path!(), "::", stringify!($name)));
        }
    )+};
}

fn run_on(boards: &[Board], test: &str) {
    for &(release, board, failing) in boards {
        let mut path = vec![pretend_jetson(release)];
        path.extend((board != "real-egl").then(|| pretend_driver().into()));
        path.extend(std::env::var_os("LD_LIBRARY_PATH").iter().flat_map(std::env::split_paths));
        let path = std::env::join_paths(path).unwrap().into_string().unwrap();
        rerun(
            test,
            &[
                ("LD_LIBRARY_PATH", &path),
                ("PRETEND_JETSON", board),
                ("PRETEND_CUDA_FAIL", failing),
                ("PRETEND_CUDA_INTEGRATED", "1"),
                ("CUDA_VISIBLE_DEVICES", "0"),
                // The registry must not learn of plugins that only this driver has.
                ("GST_REGISTRY_UPDATE", "no"),
            ],
        );
    }
}

// SAFETY: it is our own library, and has no initializers.
static LIBRARY: LazyLock<Library> =
    LazyLock::new(|| unsafe { Library::new("libnvbufsurface.so.1.0.0") }.unwrap());

/// The size of `NvBufSurface`.
fn batch_size() -> usize {
    // SAFETY: the symbol is not used.
    if unsafe { LIBRARY.get::<Pointer>("NvBufSurfaceMapNvmmBuffer") }.is_ok() { 72 } else { 64 }
}

/// How many mappings there have been, and how many there are.
fn mappings() -> (u32, u32) {
    let (mut ever, mut now) = (0, 0);
    // SAFETY: that is its signature.
    unsafe { call!(LIBRARY, pretendCountMappings(&mut ever => *mut u32, &mut now => *mut u32)) };
    (ever, now)
}

fn byte(n: usize, plane: usize, row: usize, column: usize) -> u8 {
    ((n * 31 + plane * 17 + row * 7 + column) % 251) as u8
}

/// The width in pixels, the rows and the bytes of each plane of picture `n`.
fn planes(format: &str, n: usize) -> Vec<(u32, u32, Vec<u8>)> {
    let format = PixelFormat::named(format).unwrap();
    let plane = |(plane, extent): (usize, cudaipc::Extent)| {
        let row = move |row| (0..extent.row_bytes).map(move |at| byte(n, plane, row, at));
        let width = format.planes[plane].columns(SIZE.0) as u32;
        (width, extent.rows as u32, (0..extent.rows).flat_map(row).collect())
    };
    format.extents(SIZE.0, SIZE.1).into_iter().enumerate().map(plane).collect()
}

fn picture(format: &str, n: usize) -> Vec<u8> {
    planes(format, n).into_iter().flat_map(|(.., bytes)| bytes).collect()
}

fn caps(memory: &str, format: &str) -> String {
    format!("video/x-raw{memory},format={format},width={},height={},framerate=50/1", SIZE.0, SIZE.1)
}

/// One of a decoder's surfaces.
struct Surface(Pointer, &'static str);

impl Surface {
    fn new((name, color_format): (&'static str, u32), layout: u32) -> Self {
        let params = [0, SIZE.0, SIZE.1, 0, 0, color_format, layout, 4];
        let mut batch = std::ptr::null_mut();
        // SAFETY: that is its signature.
        let outcome = unsafe {
            call!(LIBRARY, NvBufSurfaceCreate(
                &mut batch => *mut Pointer, 1 => u32, params.as_ptr() => *const u32
            ) -> i32)
        };
        assert_eq!(outcome, 0);
        Self(batch, name)
    }

    /// Decodes picture `n` into it.
    fn buffer(&self, n: usize) -> gst::Buffer {
        // SAFETY: that is its signature, and the batch has that size.
        unsafe {
            for (plane, (width, rows, bytes)) in (0..).zip(planes(self.1, n)) {
                let outcome = call!(LIBRARY, Raw2NvBufSurface(
                    bytes.as_ptr() => *const u8, 0 => u32, plane => u32, width => u32, rows => u32,
                    self.0 => Pointer
                ) -> i32);
                assert_eq!(outcome, 0);
            }
            gst::Buffer::from_slice(
                std::slice::from_raw_parts(self.0.cast(), batch_size()).to_vec(),
            )
        }
    }
}

impl Drop for Surface {
    fn drop(&mut self) {
        // SAFETY: that is its signature.
        unsafe { call!(LIBRARY, NvBufSurfaceDestroy(self.0 => Pointer) -> i32) };
    }
}

/// The picture in an NVMM sample, as one of Jetson's elements would read it.
fn read_surface(sample: &gst::Sample, format: &str) -> Vec<u8> {
    let map = sample.buffer().unwrap().map_readable().unwrap();
    let batch: Pointer = map.as_ptr().cast_mut().cast();
    // SAFETY: that is its signature, and the map holds a batch.
    unsafe {
        assert_eq!((map.len(), get::<u32>(batch, 8), get::<u32>(batch, 16)), (batch_size(), 1, 4));
        let read = |(plane, (width, rows, mut bytes)): (u32, (u32, u32, Vec<u8>))| {
            bytes.fill(0);
            let outcome = call!(LIBRARY, NvBufSurface2Raw(
                batch => Pointer, 0 => u32, plane => u32, width => u32, rows => u32,
                bytes.as_mut_ptr() => *mut u8
            ) -> i32);
            assert_eq!(outcome, 0);
            bytes
        };
        (0..).zip(planes(format, 0)).flat_map(read).collect()
    }
}

fn decoder(socket: &Socket, format: &str, properties: &str) -> Feed {
    let sink = format!("identity name=in ! {} async=false {properties}", socket.lossless_sink());
    Feed::bare(Local::new(&sink)).begun(&caps("(memory:NVMM)", format))
}

fn surfaces_cross(format: (&'static str, u32), layout: u32, properties: &str) {
    let (socket, before) = (Socket::new(), mappings().0);
    let pool = [(); 3].map(|()| Surface::new(format, layout));
    let (consumer, feed) =
        (Memory::Host.consume(&socket, ""), decoder(&socket, format.0, properties));
    for (n, surface) in pool.iter().cycle().take(9).enumerate() {
        feed.push(surface.buffer(n));
        assert!(
            pixels(&consumer.pull().unwrap()) == picture(format.0, n),
            "{format:?} {layout} {n}"
        );
    }
    assert_eq!(
        (feed.local.stat("sink", "copied"), feed.local.copies("sink", "surface-array")),
        (9, 9)
    );
    assert_eq!(mappings().0 - before, 3);
    drop((feed, consumer));
    until("the surfaces are unmapped", || mappings().1 == 0);
}

/// A source whose publisher has pictures 0 to 5 on the GPU, and what follows it.
fn consumer(socket: &Socket, rest: &str) -> (Local, Feed) {
    let consumer = Local::play(&format!("{} {rest} ! {KEEP}", socket.source()));
    let sink = format!("identity name=in ! {} async=false ipc-mode=pinned", socket.lossless_sink());
    (consumer, Feed::bare(Local::new(&sink)).begun(&caps("", "NV12")))
}

fn push_picture(feed: &Feed, n: usize) {
    let mut buffer = feed.blank();
    paint(buffer.get_mut().unwrap(), &feed.info(), |plane, row, at| byte(n, plane, row, at));
    feed.push(buffer);
}

fn memory_type(sample: &gst::Sample) -> String {
    sample.caps().unwrap().structure(0).unwrap().get("nvbuf-memory-type").unwrap()
}

on_boards! {
    fn surfaces_of_both_layouts_are_mapped_once_and_copied_once() on ALL => {
        for format in FORMATS {
            (0..2).for_each(|layout| surfaces_cross(format, layout, ""));
        }
    }

    #[ignore = "needs a GPU with EGL"]
    fn real_egl_images_in_colour_are_mapped_once_and_copied_once() on REAL_EGL => {
        for mode in ["mmap", "pinned", "host"] {
            surfaces_cross(("RGBA", 19), BLOCK_LINEAR, &format!("ipc-mode={mode}"));
        }
    }

    #[ignore = "needs a GPU with EGL"]
    fn real_egl_images_in_grey_are_mapped_once_and_copied_once() on REAL_EGL => {
        surfaces_cross(("GRAY8", 1), BLOCK_LINEAR, "");
    }

    fn a_new_surface_with_an_old_number_is_mapped_anew() on [ORIN] => {
        let socket = Socket::new();
        let (consumer, feed) = (Memory::Host.consume(&socket, ""), decoder(&socket, "NV12", ""));
        let mut numbers = std::collections::HashSet::new();
        for n in 0..12 {
            let surface = Surface::new(FORMATS[0], BLOCK_LINEAR);
            // SAFETY: those are the batch's surface, and its dma-buf.
            numbers.insert(unsafe { get::<u64>(get(surface.0, 24), 24) });
            feed.push(surface.buffer(n));
            assert!(pixels(&consumer.pull().unwrap()) == picture("NV12", n), "{n}");
        }
        assert!(numbers.len() < 12 && mappings().0 == 12);
    }

    fn the_default_type_of_memory_is_a_surface_array() on [ORIN] => {
        let (socket, surface) = (Socket::new(), Surface::new(FORMATS[0], BLOCK_LINEAR));
        let (consumer, feed) = (Memory::Host.consume(&socket, ""), decoder(&socket, "NV12", ""));
        // SAFETY: that is the batch's type of memory.
        unsafe { set(surface.0, 16, 0u32) };
        feed.push(surface.buffer(1));
        assert!(pixels(&consumer.pull().unwrap()) == picture("NV12", 1));
    }

    fn with_no_gpu_memory_to_share_surfaces_cross_in_host_memory() on [NANO] => {
        let (socket, surface) = (Socket::new(), Surface::new(FORMATS[0], BLOCK_LINEAR));
        let consumer = Local::play(&format!("{} ! video/x-raw(memory:NVMM) ! {KEEP}", socket.source()));
        let feed = decoder(&socket, "NV12", "");
        feed.push(surface.buffer(1));
        assert!(read_surface(&consumer.pull().unwrap(), "NV12") == picture("NV12", 1));
        let stats = gst::prelude::ObjectExt::property::<gst::Structure>(&feed.local.element("sink"), "stats");
        assert_eq!(stats.get("memory"), Ok("host"));
        assert_eq!((feed.local.stat("sink", "copied"), consumer.stat("source", "copied")), (1, 1));
    }

    fn the_source_gives_surface_arrays_by_one_copy_and_uses_them_again() on ALL => {
        let socket = Socket::new();
        let (consumer, feed) = consumer(&socket, "! video/x-raw(memory:NVMM)");
        push_picture(&feed, 0);
        let held = consumer.pull().unwrap();
        let before = mappings().0;
        for n in 1..6 {
            push_picture(&feed, n);
            assert!(read_surface(&consumer.pull().unwrap(), "NV12") == picture("NV12", n), "{n}");
        }
        assert!(read_surface(&held, "NV12") == picture("NV12", 0));
        assert_eq!(memory_type(&held), "nvbuf-mem-surface-array");
        assert_eq!((consumer.stat("source", "copied"), consumer.copies("source", "surface-array")), (6, 6));
        // The appsink may keep the last sample that it gave.
        assert!(mappings().0 - before <= 2);
        drop((held, consumer));
        until("the surfaces are unmapped", || mappings().1 == 0);
    }

    fn the_source_gives_cuda_memory_to_those_who_ask() on [ORIN] => {
        for (rest, copies) in [
            ("io-mode=import ! video/x-raw(memory:NVMM)", 0),
            ("! video/x-raw(memory:NVMM),nvbuf-memory-type=nvbuf-mem-cuda-device", 1),
        ] {
            let socket = Socket::new();
            let (consumer, feed) = consumer(&socket, rest);
            push_picture(&feed, 0);
            assert_eq!(memory_type(&consumer.pull().unwrap()), "nvbuf-mem-cuda-device");
            assert_eq!((consumer.stat("source", "copied"), mappings().0), (copies, 0));
        }
    }

    fn a_surface_that_cannot_be_mapped_or_may_not_be_copied_is_explained() on [(7, "no-egl", "")] => {
        for (properties, words) in [
            ("", ["NvBufSurfaceMapEglImage", "unset DISPLAY"]),
            ("allow-copy=false", ["surface-array", "allow-copy"]),
        ] {
            let (socket, surface) = (Socket::new(), Surface::new(FORMATS[0], BLOCK_LINEAR));
            let _consumer = Memory::Host.consume(&socket, "");
            let feed = decoder(&socket, "NV12", properties);
            assert_eq!(feed.try_push(surface.buffer(0)), Err(gst::FlowError::Error));
            assert_mentions(&feed.local.error(), &words);
        }
    }
}
