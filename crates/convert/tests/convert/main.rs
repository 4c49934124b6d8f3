//! The converters, through their public interface. `../test_references.py` checks their pixels
//! against other libraries.
//!
//! `gpu::` needs a GPU, and runs with `--ignored gpu`. `pretend::` runs the same tests with the
//! kernel compiled for the CPU.

mod allocations;
mod batches;
mod documented;
mod gpu;
mod pictures;
mod pretend;
mod refusals;
mod subscribers;

use cudaipc::{Format, Layout, Plane, Result};
use cudaipc_convert::{
    Batch, Call, Converter, Destination, Dtype, Options, PictureConverter, Source,
};

/// A picture in host memory, which ends with its last sample.
#[derive(Clone)]
struct Picture {
    format: Format,
    layout: Layout,
    bytes: Vec<u8>,
}

/// A format with more fields in its caps.
fn video(name: &str, [width, height]: [u32; 2], fields: &str) -> Format {
    let plain = Format::video(name, width, height).unwrap();
    let mut video = plain.as_video().unwrap().clone();
    video.caps += fields;
    Format::described(video, plain.extents().to_vec()).unwrap()
}

impl Picture {
    /// Random bytes, with `gap` of them before each line.
    fn noise(format: Format, gap: usize) -> Self {
        let mut end = 0;
        let layout = Layout::new(format.extents().iter().map(|extent| {
            let plane = Plane { offset: end + gap, stride: extent.row_bytes + gap };
            end += plane.stride * extent.rows;
            plane
        }));
        let (layout, mut bytes) = (layout.unwrap(), vec![0; end]);
        fastrand::Rng::with_seed(end as u64).fill(&mut bytes);
        Self { format, layout, bytes }
    }

    fn packed(format: Format, bytes: &[u8]) -> Self {
        Self { layout: Layout::packed(format.extents()), format, bytes: bytes.into() }
    }

    fn source(&self) -> Source<'_> {
        Source::from_bytes(&self.format, &self.layout, &self.bytes).unwrap()
    }

    /// Converted over the noise of that format and gap.
    fn converted(&self, format: Format, gap: usize, antialias: bool) -> Self {
        let mut to = Self::noise(format, gap);
        let destination = Destination::from_bytes(&to.format, &to.layout, &mut to.bytes).unwrap();
        PictureConverter::new(antialias).convert(&self.source(), destination, None).unwrap();
        to
    }
}

fn options(size: Option<[u32; 2]>, change: impl FnOnce(&mut Options)) -> Options {
    let mut options = Options::default();
    (options.width, options.height) = (size.map(|it| it[0]), size.map(|it| it[1]));
    change(&mut options);
    options
}

fn convert(options: Options, sources: &[Source<'_>]) -> Result<Batch> {
    let sources: Vec<_> = sources.iter().copied().map(Some).collect();
    Converter::new(options)?.convert(&sources, Call::default())
}

fn numbers(bytes: &[u8], dtype: Dtype) -> Vec<f32> {
    let number = |bytes: &[u8]| match (dtype, bytes) {
        (Dtype::Float16, &[low, high]) => half::f16::from_le_bytes([low, high]).into(),
        (Dtype::Bfloat16, &[low, high]) => half::bf16::from_le_bytes([low, high]).into(),
        (_, &[byte]) => byte.into(),
        _ => f32::from_le_bytes(bytes.try_into().unwrap()),
    };
    bytes.chunks(dtype.size()).map(number).collect()
}

#[track_caller]
fn assert_close(ours: &[f32], expected: &[f32], tolerance: f32, case: impl std::fmt::Debug) {
    assert_eq!(ours.len(), expected.len(), "{case:?}");
    for (index, (ours, expected)) in ours.iter().zip(expected).enumerate() {
        assert!(
            (ours - expected).abs() <= tolerance,
            "{ours}, not {expected}, at {index} of {case:?}"
        );
    }
}

#[track_caller]
fn assert_says<T>(outcome: Result<T>, words: &str) {
    let error = outcome.err().expect("it was not refused").to_string();
    assert!(error.contains(words), "{error}");
}
