//! NVMM without DeepStream: descriptors made by hand, at the offsets of NVIDIA's header.

use cudaipc::cuda::{Context, Device, Stream};
use cudaipc::{Allocator, Layout, MemoryKind, PixelFormat, Plane, Pointer, Pool, View};

use crate::support::{Feed, Local, Memory, Socket, assert_mentions, number};

const CAPS: &str = "video/x-raw(memory:NVMM),format=RGBA,width=64,height=48,framerate=50/1";
const PITCH: u32 = 512;
/// Those of `NvBufSurface` and `NvBufSurfaceParams`, before DeepStream 8.0 and from then on.
const SIZES: [(usize, usize); 2] = [(64, 384), (72, 416)];

/// A change to a valid descriptor: a 32-bit value at an offset in one of its structures.
#[derive(Clone, Copy)]
enum Field {
    Batch(usize, u32),
    Surface(usize, u32),
}

/// The buffer, and the surface that it points to.
fn descriptor(
    sizes: (usize, usize),
    address: u64,
    change: Option<Field>,
) -> (gst::Buffer, Vec<u8>) {
    use Field::{Batch, Surface};

    let (mut batch, mut surface) = (vec![0u8; sizes.0], vec![0u8; sizes.1]);
    let header = [Batch(4, 1), Batch(8, 1), Batch(16, 2)];
    let picture = [(0, 64), (4, 48), (8, PITCH), (12, 19), (32, PITCH * 48)];
    let plane = [(48, 1), (52, 64), (68, 48), (84, PITCH), (116, PITCH * 48), (132, 4)];
    let fields = picture.into_iter().chain(plane).map(|(at, value)| Surface(at, value));
    for field in fields.chain(header).chain(change) {
        let (bytes, value) = match field {
            Batch(at, value) => (&mut batch[at..at + 4], value),
            Surface(at, value) => (&mut surface[at..at + 4], value),
        };
        bytes.copy_from_slice(&value.to_ne_bytes());
    }
    surface[40..48].copy_from_slice(&address.to_ne_bytes());
    batch[24..32].copy_from_slice(&(surface.as_ptr() as u64).to_ne_bytes());
    (gst::Buffer::from_mut_slice(batch), surface)
}

fn feed(socket: &Socket) -> Feed {
    Feed::bare(Local::new(&format!("identity name=in ! {} sync=false async=false", socket.sink())))
        .begun(CAPS)
}

#[track_caller]
fn assert_refused(sizes: (usize, usize), change: Option<Field>, words: &[&str]) {
    let socket = Socket::new();
    let feed = feed(&socket);
    let (buffer, _surface) = descriptor(sizes, 0x1000, change);
    assert_eq!(feed.try_push(buffer), Err(gst::FlowError::Error));
    assert_mentions(&feed.local.error(), words);
}

#[test]
fn a_descriptor_that_cannot_be_shared_is_refused_with_a_remedy() {
    for sizes in SIZES {
        for (change, words) in [
            (Field::Batch(4, 2), ["batch", "nvstreamdemux"]),
            (Field::Batch(16, 6), ["neither CUDA memory", "nvvideoconvert"]),
            (Field::Surface(16, 1), ["block-linear", "nvvideoconvert"]),
            (Field::Surface(0, 32), ["does not match", "nvvideoconvert"]),
            (Field::Surface(32, PITCH), ["does not match", "nvvideoconvert"]),
        ] {
            assert_refused(sizes, Some(change), &words);
        }
    }
}

#[test]
fn a_buffer_of_another_size_is_no_descriptor() {
    for size in [56, 80, 64 * 48 * 4] {
        assert_refused((size, 384), None, &["no NvBufSurface", "nvvideoconvert"]);
    }
}

#[test]
#[ignore = "needs a GPU"]
fn descriptors_of_both_sizes_give_their_picture_on_a_gpu() {
    let context = Context::primary(Device::with_ordinal(0).unwrap()).unwrap();
    let layout = Layout::new([Plane { offset: 0, stride: PITCH as usize }]).unwrap();
    let extents = PixelFormat::named("RGBA").unwrap().extents(64, 48);
    let allocator = Allocator::new(MemoryKind::Legacy, &context).unwrap();
    let pool = Pool::new(allocator, layout, PITCH as usize * 48);
    let socket = Socket::new();
    let (feed, consumer) = (feed(&socket), Memory::Host.consume(&socket, ""));
    for (byte, sizes) in (1u8..).zip(SIZES) {
        let (pixels, mut lease) = (vec![byte; PITCH as usize * 48], pool.lease().unwrap());
        let (from, stream) = (
            View::new(Pointer::Host(pixels.as_ptr() as usize), &layout),
            Stream::default_of(&context),
        );
        // SAFETY: the pixels hold the picture, and outlive the copy.
        unsafe { lease.copy_from(&from, &extents, Some(&stream)) }.unwrap();
        stream.synchronize().unwrap();
        let (buffer, _surface) = descriptor(sizes, lease.region().start().address(), None);
        feed.push(buffer);
        assert_eq!(number(&consumer.pull().unwrap()), u32::from_le_bytes([byte; 4]));
    }
}
