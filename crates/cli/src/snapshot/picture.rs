//! Finding the samples of each pixel format.

use cudaipc::{Layout, PixelFormat, Video};

use super::colorimetry::Colorimetry;

/// Where the samples of one of Y, U and V, or R, G and B, lie.
#[derive(Clone, Copy)]
struct Component {
    plane: usize,
    /// The first sample of a row, and the step to the next, in samples.
    first: usize,
    step: usize,
    /// The pixels across that share a sample, beyond the subsampling of the plane.
    shared: usize,
    /// The bits below it in its word.
    shift: u32,
}

const PLANAR: Component = Component { plane: 0, first: 0, step: 1, shared: 1, shift: 0 };

/// The components, and whether they are YUV.
fn components(format: &PixelFormat) -> Option<([Component; 3], bool)> {
    let name = format.name;
    let plane = |plane| Component { plane, ..PLANAR };
    let places = |order: &str, letters: [char; 3]| {
        let [a, b, c] = letters.map(|letter| order.find(letter));
        Some([a?, b?, c?])
    };
    let (rgb, yuv) = (places(name, ['R', 'G', 'B']), places(name, ['Y', 'U', 'V']));
    let paired = |first| Component { plane: 1, first, step: 2, ..PLANAR };
    let packed = |first| Component { first, step: format.planes[0].channels, ..PLANAR };
    Some(match (name, format.planes.len(), rgb) {
        ("GRAY8" | "GRAY16_LE", ..) => ([PLANAR; 3], false),
        ("RGB10A2_LE" | "BGR10A2_LE", ..) => {
            (rgb?.map(|place| Component { shift: 10 * place as u32, ..PLANAR }), false)
        }
        ("YUY2" | "UYVY" | "YVYU", ..) => {
            let [y, u, v] = yuv.unwrap_or([0, 1, 3]);
            let chroma = |first| Component { first, step: 4, shared: 2, ..PLANAR };
            ([packed(y), chroma(u), chroma(v)], true)
        }
        ("NV21" | "NV61", ..) => ([PLANAR, paired(1), paired(0)], true),
        ("YV12", ..) => ([0, 2, 1].map(plane), true),
        (_, 1, Some(rgb)) => (rgb.map(packed), false),
        (_, 1, None) => (yuv?.map(packed), true),
        (_, 2, _) => ([PLANAR, paired(0), paired(1)], true),
        (_, _, Some(rgb)) => (rgb.map(plane), false),
        (_, _, None) => ([0, 1, 2].map(plane), true),
    })
}

/// The bits of a sample. P010 and its kin keep theirs at the top of 16.
fn depth(format: &PixelFormat) -> u32 {
    match format.name {
        name if name.starts_with("P0") => 16,
        name if name.ends_with("_10LE") || name.ends_with("10A2_LE") => 10,
        name if name.ends_with("_12LE") => 12,
        _ => 8 * format.planes[0].sample_bytes as u32,
    }
}

/// Eight-bit RGB from [packed](Layout::packed) planes, if the pixel format is a known one.
pub fn to_rgb(video: &Video, planes: &[u8]) -> Option<Vec<u8>> {
    let format = PixelFormat::named(&video.pixel_format)?;
    let layout = Layout::packed(&format.extents(video.width, video.height));
    let (components, is_yuv) = components(format)?;
    let (colorimetry, depth) = (Colorimetry::of(video, is_yuv), depth(format));

    let sample = |component: &Component, x: u32, y: u32| {
        let (shape, plane) = (&format.planes[component.plane], layout.planes()[component.plane]);
        let column = match component.plane {
            0 => x as usize / component.shared,
            _ => shape.columns(x + 1) - 1,
        };
        let row = plane.offset + (shape.rows(y + 1) - 1) * plane.stride;
        let start = row + (component.first + column * component.step) * shape.sample_bytes;
        let bytes = planes[start..start + shape.sample_bytes].iter().rev();
        let word = bytes.fold(0, |word, byte| word << 8 | u32::from(*byte));
        word >> component.shift & ((1 << depth) - 1)
    };
    let pixel = |x, y| colorimetry.to_rgb(components.each_ref().map(|it| sample(it, x, y)), depth);
    Some((0..video.height).flat_map(|y| (0..video.width).flat_map(move |x| pixel(x, y))).collect())
}
