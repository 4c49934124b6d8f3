//! Finding the samples of each pixel format.

use cudaipc::PixelFormat;

use crate::colour::Family;

/// Where the samples of one of Y, U and V, or R, G and B, or alpha lie.
#[derive(Clone, Copy, PartialEq)]
pub struct Component {
    pub plane: usize,
    /// The bytes before the first sample of a line.
    pub offset: usize,
    /// The bytes from one sample to the next.
    pub step: u32,
    /// A sample is `word >> shift & mask`. The word has two bytes if the mask has, and else one.
    pub shift: u32,
    pub mask: u32,
    /// The pixels across and down that share a sample.
    pub subsampling: [u32; 2],
}

#[derive(Clone, Copy)]
pub struct Components {
    pub family: Family,
    /// Grey has the same one three times.
    pub colours: [Component; 3],
    /// The fourth sample of a pixel, and whether it is alpha and not merely filler.
    pub fourth: Option<(Component, bool)>,
}

impl Components {
    pub fn of(format: &PixelFormat) -> Option<Self> {
        let name = format.name;
        let (shift, bits) = match name {
            "P010_10LE" => (6, 10),
            "P012_LE" => (4, 12),
            _ if name.ends_with("_10LE") || name.ends_with("10A2_LE") => (0, 10),
            _ if name.ends_with("_12LE") => (0, 12),
            _ => (0, 8 * format.planes[0].sample_bytes.min(2)),
        };
        let at = |plane: usize, channel: usize| {
            let shape = format.planes[plane];
            Component {
                plane,
                offset: channel * shape.sample_bytes,
                step: (shape.channels * shape.sample_bytes) as u32,
                shift,
                mask: (1 << bits) - 1,
                subsampling: [shape.columns(2), shape.rows(2)].map(|samples| 2 / samples as u32),
            }
        };
        let (packed, planar) = (|channel| at(0, channel), |plane| at(plane, 0));
        let places = |letters: [char; 3]| {
            let [a, b, c] = letters.map(|letter| name.find(letter));
            Some([a?, b?, c?])
        };
        let (rgb, yuv) = (places(['R', 'G', 'B']), places(['Y', 'U', 'V']));

        let (family, colours) = match (name, format.planes.len(), rgb) {
            ("GRAY8" | "GRAY16_LE", ..) => (Family::Gray, [planar(0); 3]),
            ("RGB10A2_LE" | "BGR10A2_LE", ..) => {
                let field =
                    |bit: usize| Component { offset: bit / 8, shift: bit as u32 % 8, ..planar(0) };
                let (colours, alpha) = (rgb?.map(|place| field(10 * place)), field(30));
                let fourth = Some((Component { mask: 3, ..alpha }, true));
                return Some(Self { family: Family::Rgb, colours, fourth });
            }
            ("YUY2" | "UYVY" | "YVYU", ..) => {
                let [y, u, v] = yuv.unwrap_or([0, 1, 3]);
                let chroma =
                    |channel| Component { step: 4, subsampling: [2, 1], ..packed(channel) };
                (Family::Yuv, [packed(y), chroma(u), chroma(v)])
            }
            ("NV21" | "NV61", ..) => (Family::Yuv, [planar(0), at(1, 1), at(1, 0)]),
            ("YV12", ..) => (Family::Yuv, [0, 2, 1].map(planar)),
            (_, 1, Some(rgb)) => (Family::Rgb, rgb.map(packed)),
            (_, 1, None) => (Family::Yuv, yuv?.map(packed)),
            (_, 2, _) => (Family::Yuv, [planar(0), at(1, 0), at(1, 1)]),
            (_, _, Some(rgb)) => (Family::Rgb, rgb.map(planar)),
            (_, _, None) => (Family::Yuv, [0, 1, 2].map(planar)),
        };
        let fourth = match format.planes {
            [_, _, _, _] => Some((planar(3), true)),
            [only] if only.channels == 4 => {
                Some((packed(name.find(['A', 'x'])?), name.contains('A')))
            }
            _ => None,
        };
        Some(Self { family, colours, fourth })
    }

    pub fn alpha(&self) -> Option<Component> {
        self.fourth.and_then(|(component, is_alpha)| is_alpha.then_some(component))
    }
}
