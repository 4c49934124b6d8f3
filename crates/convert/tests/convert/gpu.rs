//! The GPU against the CPU. Each buffer ends with its last sample, so that compute-sanitizer sees
//! any access beyond it.

use std::ffi::c_void;
use std::time::Duration;

use cudaipc::cuda::{self, Buffer, Context, Stream};
use cudaipc::{Allocator, Extent, PixelFormat, Pointer, View};
use cudaipc_convert::{
    Batch, Call, Channels, Converter, Crop, Destination, Device, Dtype, Fit, Options, Order, Out,
    PictureConverter, Source, can_write,
};

use crate::batches::received;
use crate::subscribers::{delivered, wanted};
use crate::{Picture, assert_close, convert, numbers, options, video};

fn context() -> Context {
    Context::primary(cuda::Device::with_ordinal(0).unwrap()).unwrap()
}

fn new_stream() -> Stream {
    Stream::new(&context()).unwrap()
}

/// Queues a copy. Both sides must hold the bytes until it has ended.
unsafe fn copy(from: Pointer, to: Pointer, row_bytes: usize, stream: &Stream) {
    let [from, to] = [from, to].map(|start| View::from_iter([(start, row_bytes)]));
    // SAFETY: passed on to the caller.
    unsafe { cudaipc::copy(&from, &to, &[Extent { row_bytes, rows: 1 }], Some(stream)) }.unwrap();
}

fn upload(bytes: &[u8]) -> Buffer {
    let (buffer, stream) = (Buffer::new(&context(), bytes.len()).unwrap(), new_stream());
    // SAFETY: both have that length, and the copy ends here.
    unsafe { copy(Pointer::Host(bytes.as_ptr() as usize), buffer.start(), bytes.len(), &stream) };
    stream.synchronize().unwrap();
    buffer
}

/// On a stream that is ordered with no other.
fn download(start: Pointer, len: usize) -> Vec<u8> {
    assert!(matches!(start, Pointer::Device(_)));
    let (mut bytes, stream) = (vec![0; len], new_stream());
    // SAFETY: every caller has that many bytes at `start`, and the copy ends here.
    unsafe { copy(start, Pointer::Host(bytes.as_mut_ptr() as usize), len, &stream) };
    stream.synchronize().unwrap();
    bytes
}

fn bytes_of(batch: &Batch) -> Vec<u8> {
    download(batch.start(), batch.shape()[0] * batch.strides()[0])
}

/// A picture with a copy on the GPU.
struct Mirrored {
    host: Picture,
    buffer: Buffer,
}

impl Mirrored {
    fn noise(name: &str, size: [u32; 2], gap: usize) -> Self {
        let host = Picture::noise(video(name, size, ""), gap);
        Self { buffer: upload(&host.bytes), host }
    }

    fn planes(&self) -> View {
        View::new(self.buffer.start(), &self.host.layout)
    }

    fn source(&self) -> Source<'_> {
        // SAFETY: each test reads its results before it drops their sources.
        unsafe {
            Source::from_planes(&self.host.format, self.planes(), Some(self.buffer.context()))
        }
        .unwrap()
    }
}

/// The two may round to different sides, but must seldom do so.
#[track_caller]
fn assert_same(gpu: &[u8], cpu: &[u8], dtype: Dtype, case: impl std::fmt::Debug) {
    let step = match dtype {
        Dtype::Uint8 => 1.0,
        Dtype::Bfloat16 => 1.0 / 64.0,
        Dtype::Float16 => 1.0 / 512.0,
        _ => 1e-4,
    };
    let (gpu, cpu) = (numbers(gpu, dtype), numbers(cpu, dtype));
    assert_close(&gpu, &cpu, step, &case);
    let differing = gpu.iter().zip(&cpu).filter(|(a, b)| (*a - *b).abs() > 1e-4).count();
    assert!(differing <= 4 + gpu.len() / 8, "{differing} of {} differ in {case:?}", gpu.len());
}

#[track_caller]
fn compare(options: Options, pictures: &[&Mirrored], crops: Option<&[Crop]>) {
    let [gpu, cpu] = [true, false].map(|on_gpu| {
        let sources: Vec<_> = pictures
            .iter()
            .map(|it| Some(if on_gpu { it.source() } else { it.host.source() }))
            .collect();
        let mut call = Call::default();
        call.crops = crops;
        Converter::new(options.clone()).unwrap().convert(&sources, call).unwrap()
    });
    assert_eq!((gpu.shape(), gpu.rows()), (cpu.shape(), cpu.rows()));
    let case = (&options, pictures[0].host.format.to_string());
    assert_same(&bytes_of(&gpu), cpu.bytes().unwrap(), options.dtype, case);
}

#[test]
#[ignore = "needs a GPU"]
fn every_format_is_read_as_on_the_cpu_in_one_batch() {
    for (size, gap) in [([37, 23], 3), ([38, 24], 2), ([1, 1], 0), ([2, 3], 0)] {
        let pictures: Vec<_> =
            PixelFormat::all().iter().map(|it| Mirrored::noise(it.name, size, gap)).collect();
        for (output, antialias) in
            [(None, false), (Some([16, 9]), false), (Some([16, 9]), true), (Some([52, 31]), true)]
        {
            let options =
                options(output, |it| (it.dtype, it.antialias) = (Dtype::Float32, antialias));
            compare(options, &pictures.iter().collect::<Vec<_>>(), None);
        }
    }
}

#[test]
#[ignore = "needs a GPU"]
fn every_kind_of_batch_is_written_as_on_the_cpu() {
    let pictures = [("NV12", [90, 34], 2), ("NV12", [21, 47], 1), ("BGRx", [17, 9], 0)];
    let pictures = pictures.map(|(name, size, gap)| Mirrored::noise(name, size, gap));
    for dtype in [Dtype::Uint8, Dtype::Float16, Dtype::Bfloat16, Dtype::Float32] {
        for (format, layout) in
            [(Channels::Rgb, Order::Chw), (Channels::Bgr, Order::Hwc), (Channels::Gray, Order::Chw)]
        {
            for (size, fit) in
                [([132, 20], Fit::Letterbox), ([24, 24], Fit::Letterbox), ([13, 7], Fit::Crop)]
            {
                let mut options = options(Some(size), |it| {
                    (it.dtype, it.format, it.layout, it.fit) = (dtype, format, layout, fit)
                });
                options.pad = [10.0, 114.0, 250.0][..format.count()].into();
                if dtype != Dtype::Uint8 {
                    (options.mean, options.std) =
                        ([0.4, 0.5, 0.6][..format.count()].into(), vec![0.25]);
                }
                compare(options, &pictures.each_ref(), None);
            }
        }
    }
}

#[test]
#[ignore = "needs a GPU"]
fn a_batch_so_large_that_each_thread_takes_several_lines_is_whole() {
    let picture = Mirrored::noise("NV12", [96, 54], 0);
    let options =
        options(Some([256, 251]), |it| (it.dtype, it.fit) = (Dtype::Float16, Fit::Letterbox));
    compare(options, &[&picture; 70], None);
}

#[test]
#[ignore = "needs a GPU"]
fn crops_anywhere_are_those_of_the_cpu() {
    let pictures = [
        Mirrored::noise("NV12", [61, 41], 0),
        Mirrored::noise("NV12", [60, 40], 0),
        Mirrored::noise("YUY2", [61, 41], 1),
    ];
    let mut random = fastrand::Rng::with_seed(7);
    let crop = |index: usize| {
        let [x, y, width, height] = [70.0, 50.0, 40.0, 30.0].map(|most| random.f64() * most);
        let area = [x - 9.0, y - 9.0, x - 9.0 + width, y - 9.0 + height];
        Crop::new(index % 3, if index.is_multiple_of(2) { area.map(f64::round) } else { area })
    };
    let crops: Vec<_> = (0..200).map(crop).collect();
    for (fit, antialias) in [(Fit::Stretch, false), (Fit::Letterbox, true), (Fit::Crop, false)] {
        let options = options(Some([12, 10]), |it| {
            (it.dtype, it.fit, it.antialias) = (Dtype::Float32, fit, antialias)
        });
        compare(options, &pictures.each_ref(), Some(&crops));
    }
}

#[test]
#[ignore = "needs a GPU"]
fn out_is_written_as_on_the_cpu_whatever_its_strides_and_alignment() {
    let picture = Mirrored::noise("NV12", [20, 12], 0);
    let options = options(Some([6, 2]), |it| it.dtype = Dtype::Float16);
    for (offset, strides) in
        [(0, [96, 32, 16, 2]), (2, [96, 32, 16, 2]), (0, [96, 2, 48, 6]), (8, [100, 2, 48, 8])]
    {
        let (mut words, buffer) = ([0x3c00u16; 104], upload(&[0, 0x3c].repeat(104)));
        let on_cpu = (Pointer::Host(words.as_mut_ptr() as usize), picture.host.source());
        for (start, source) in [on_cpu, (buffer.start(), picture.source())] {
            let (context, mut call) = (Some(buffer.context()), Call::default());
            let data_type = Dtype::Float16.data_type();
            // SAFETY: both hold 208 bytes until the result has been read.
            call.out = Some(unsafe {
                Out::array(start.plus(offset), context, data_type, &[2, 3, 2, 6], &strides)
            });
            Converter::new(options.clone()).unwrap().convert(&[Some(source); 2], call).unwrap();
        }
        assert_same(
            &download(buffer.start(), 208),
            bytemuck::cast_slice(&words),
            Dtype::Float16,
            strides,
        );
    }
}

#[test]
#[ignore = "needs a GPU"]
fn every_picture_format_is_written_as_on_the_cpu() {
    let sources = [Mirrored::noise("NV12", [46, 26], 2), Mirrored::noise("RGBA", [19, 11], 1)];
    for name in PixelFormat::all().iter().map(|it| it.name).filter(|name| can_write(name)) {
        for (source, size, gap, antialias) in [
            (0, [24, 10], 8, false),
            (0, [21, 9], 1, true),
            (1, [38, 12], 4, false),
            (1, [8, 5], 0, true),
        ] {
            let (from, to) = (&sources[source], Mirrored::noise(name, size, gap));
            // SAFETY: the buffer holds the planes until the result has been read.
            let destination = unsafe {
                Destination::from_planes(&to.host.format, to.planes(), Some(to.buffer.context()))
            };
            PictureConverter::new(antialias)
                .convert(&from.source(), destination.unwrap(), None)
                .unwrap();
            let cpu = from.host.converted(to.host.format.clone(), gap, antialias).bytes;
            assert_same(&download(to.buffer.start(), cpu.len()), &cpu, Dtype::Uint8, (name, size));
        }
    }
}

#[test]
#[ignore = "needs a GPU"]
fn a_shared_frame_is_read_in_place_and_any_copy_between_devices_is_counted() {
    let picture = Picture::noise(video("NV12", [33, 19], ""), 0);
    let on_gpu = received(&picture, Allocator::auto(&context()).unwrap().0, Vec::new());
    let on_host = received(&picture, Allocator::host(), Vec::new());
    let downloads = u64::from(on_gpu.bytes().is_none());
    let (on_gpu, on_host) = (Some(Source::from_frame(&on_gpu)), Some(Source::from_frame(&on_host)));
    let expected = convert(Options::default(), &[picture.source(); 2]).unwrap();
    for (device, sources, copies) in [
        (Device::Auto, [on_gpu, on_gpu], 0),
        (Device::Auto, [on_host, on_gpu], 1),
        (Device::Cuda(None), [on_host, on_host], 2),
        (Device::Cuda(Some(0)), [on_gpu, on_host], 1),
        (Device::Cpu, [on_host, on_gpu], downloads),
    ] {
        let mut converter = Converter::new(options(None, |it| it.device = device)).unwrap();
        let batch = converter.convert(&sources, Call::default()).unwrap();
        let bytes =
            if device == Device::Cpu { batch.bytes().unwrap().into() } else { bytes_of(&batch) };
        assert_same(&bytes, expected.bytes().unwrap(), Dtype::Uint8, device);
        assert_eq!(converter.copies(), copies, "{device}");
        let empty = converter.convert(&[None], Call::default()).unwrap();
        assert_eq!((empty.shape()[0], empty.context()), (0, batch.context()));
    }
}

/// Queues work that takes long, so that whatever fails to follow it comes too early.
fn hold_up(stream: &Stream) {
    extern "C" fn dawdle(_: *mut c_void) {
        std::thread::sleep(Duration::from_millis(100));
    }
    let _entered = stream.context().enter().unwrap();
    // SAFETY: the stream is alive, and its context is current.
    unsafe {
        cudarc::driver::sys::cuLaunchHostFunc(
            stream.as_raw().cast(),
            Some(dawdle),
            std::ptr::null_mut(),
        )
    }
    .result()
    .unwrap();
}

#[test]
#[ignore = "needs a GPU"]
fn a_conversion_follows_earlier_work_and_precedes_later_work() {
    let (picture, stream) = (Mirrored::noise("GRAY8", [4, 1], 0), new_stream());
    let mut converter = Converter::new(options(None, |it| it.format = Channels::Gray)).unwrap();
    // The first round loads the kernel and allocates, which may wait for the GPU anyway.
    for (level, named) in [(1, None), (2, None), (3, Some(&stream)), (4, Some(&stream)), (5, None)]
    {
        let new = upload(&[level; 4]);
        hold_up(&stream);
        // SAFETY: both have four bytes, and the result is read below.
        unsafe { copy(new.start(), picture.buffer.start(), 4, &stream) };
        let mut call = Call::default();
        call.stream = named;
        let batch = converter.convert(&[Some(picture.source())], call).unwrap();
        named.iter().for_each(|stream| stream.synchronize().unwrap());
        assert_eq!(bytes_of(&batch), [level; 4]);
    }
}

#[test]
#[ignore = "needs a GPU"]
fn a_dropped_batch_is_used_again_at_once_but_written_only_after_its_readers() {
    let pictures = [Mirrored::noise("GRAY8", [4, 1], 0), Mirrored::noise("GRAY8", [4, 1], 1)];
    let (reader, other, seen) = (new_stream(), new_stream(), upload(&[0; 4]));
    let mut converter = Converter::new(options(None, |it| it.format = Channels::Gray)).unwrap();
    let mut convert = |picture: &Mirrored, stream| {
        let mut call = Call::default();
        call.stream = stream;
        converter.convert(&[Some(picture.source())], call).unwrap()
    };
    let (on_reader, on_other) = (Some(&reader), Some(&other));
    for (first, second) in [
        (None, None),
        (None, on_other),
        (on_reader, on_reader),
        (on_reader, on_other),
        (on_reader, None),
    ] {
        let batch = convert(&pictures[0], first);
        let start = batch.start();
        hold_up(&reader);
        // SAFETY: both have four bytes, and the converter keeps the batch's memory.
        unsafe { copy(start, seen.start(), 4, &reader) };
        drop(batch);
        assert_eq!(convert(&pictures[1], second).start(), start);
        context().synchronize().unwrap();
        assert_eq!(download(seen.start(), 4), pictures[0].host.bytes, "{first:?}, {second:?}");
        assert_eq!(download(start, 4), pictures[1].host.bytes[1..]);
    }
}

#[test]
#[ignore = "needs a GPU"]
fn a_subscriber_converts_on_the_gpu() {
    let picture = Picture::noise(video("NV12", [64, 36], ""), 0);
    let (allocator, accepts) =
        (Allocator::auto(&context()).unwrap().0, wanted(Some("RGB"), Some(21), None));
    let (frame, copies) = delivered(&picture, allocator, Vec::new(), accepts).unwrap();
    assert_eq!((frame.context(), copies), (Some(&context()), 1));
    let cpu = picture.converted(cudaipc::Format::clone(frame.format()), 0, false);
    assert_same(&frame.to_vec().unwrap(), &cpu.bytes, Dtype::Uint8, frame.format());
}
