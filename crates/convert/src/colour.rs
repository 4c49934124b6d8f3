//! What samples mean, as affine maps to and from red, green and blue from 0 to 1.

/// Three weights and a constant.
pub type Linear = [f64; 4];
/// Three results from three values.
pub type Affine = [Linear; 3];

/// The weights of red and blue in luma.
#[derive(Clone, Copy, PartialEq)]
struct Weights(f64, f64);

const FCC: Weights = Weights(0.30, 0.11);
const BT601: Weights = Weights(0.299, 0.114);
const BT709: Weights = Weights(0.2126, 0.0722);
const BT2020: Weights = Weights(0.2627, 0.0593);
const SMPTE240M: Weights = Weights(0.212, 0.087);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Family {
    Gray,
    Rgb,
    Yuv,
}

#[derive(Clone, Copy)]
pub struct Colorimetry {
    family: Family,
    /// For RGB, those with which OpenCV and Pillow make grey.
    weights: Weights,
    pub is_full_range: bool,
}

/// Whether GStreamer takes a picture for high definition when its caps say nothing.
fn is_hd(height: u32) -> bool {
    height > 576
}

pub fn default_colorimetry(height: u32) -> &'static str {
    if is_hd(height) { "bt709" } else { "bt601" }
}

pub fn default_chroma_site(height: u32) -> &'static str {
    if is_hd(height) { "mpeg2" } else { "jpeg" }
}

/// Whether chroma lies on the first of the pixels that share it, across and down, and not amid them.
pub fn cositing(chroma_site: &str) -> [bool; 2] {
    let has = |names: &[&str]| {
        chroma_site.split('+').any(|part| names.contains(&part.trim_end_matches('\\')))
    };
    [has(&["mpeg2", "h-cosited", "cosited", "dv"]), has(&["v-cosited", "cosited", "dv"])]
}

impl Colorimetry {
    /// From the caps' `colorimetry`. What that leaves unsaid is what GStreamer assumes.
    pub fn parse(text: &str, family: Family, height: u32) -> Self {
        // Where it has no name, it is GStreamer's numbers for range:matrix:transfer:primaries.
        let mut parts = text.split(':').map(|part| part.trim_end_matches('\\'));
        let first = parts.next().unwrap_or_default();
        let weights = match parts.next().unwrap_or(first) {
            _ if family != Family::Yuv => BT601,
            "2" => FCC,
            "3" | "bt709" => BT709,
            "4" | "bt601" => BT601,
            "5" | "smpte240m" => SMPTE240M,
            "6" | "bt2020" | "bt2020-10" | "bt2100-pq" | "bt2100-hlg" => BT2020,
            _ if is_hd(height) => BT709,
            _ => BT601,
        };
        let is_full_range = match first {
            "1" | "sRGB" => true,
            "2" => false,
            _ => family != Family::Yuv,
        };
        Self { family, weights, is_full_range }
    }

    /// For samples up to `largest`: black, the span of luma, no colour, and the span of chroma.
    fn levels(&self, largest: f64) -> [f64; 4] {
        let step = (largest + 1.0) / 256.0;
        if self.is_full_range {
            [0.0, largest, 128.0 * step, largest]
        } else {
            [16.0 * step, 219.0 * step, 128.0 * step, 224.0 * step]
        }
    }

    /// Red, green and blue from samples up to `largest`.
    pub fn decoding(&self, largest: f64) -> Affine {
        let [black, luma_span, neutral, chroma_span] = self.levels(largest);
        let scaled = |index: usize, zero: f64, span: f64| {
            let mut linear = [0.0, 0.0, 0.0, -zero / span];
            linear[index] = 1.0 / span;
            linear
        };
        let luma = |index| scaled(index, black, luma_span);
        let chroma = |index| scaled(index, neutral, chroma_span);
        match self.family {
            Family::Gray => [luma(0); 3],
            Family::Rgb => [0, 1, 2].map(luma),
            Family::Yuv => {
                let Weights(red, blue) = self.weights;
                let (green, v, u) = (1.0 - red - blue, 2.0 * (1.0 - red), 2.0 * (1.0 - blue));
                let from_yuv = [
                    [1.0, 0.0, v, 0.0],
                    [1.0, -blue * u / green, -red * v / green, 0.0],
                    [1.0, u, 0.0, 0.0],
                ];
                from_yuv.map(|linear| compose(linear, &[luma(0), chroma(1), chroma(2)]))
            }
        }
    }

    /// Luma from red, green and blue. Of a YUV picture, that gives its own luma back.
    pub fn luma(&self) -> Linear {
        let Weights(red, blue) = self.weights;
        [red, 1.0 - red - blue, blue, 0.0]
    }

    /// Eight-bit samples, divided by 255, from the red, green and blue of `source`.
    pub fn encoding(&self, source: &Self) -> Affine {
        let [black, luma_span, neutral, chroma_span] = self.levels(255.0).map(|it| it / 255.0);
        let scaled =
            |[r, g, b, _]: Linear, zero: f64, span: f64| [r * span, g * span, b * span, zero];
        match self.family {
            Family::Gray => [scaled(source.luma(), black, luma_span); 3],
            Family::Rgb => IDENTITY.map(|linear| scaled(linear, black, luma_span)),
            Family::Yuv => {
                let luma = self.luma();
                let chroma = |primary: usize| {
                    let difference = std::array::from_fn(|at| IDENTITY[primary][at] - luma[at]);
                    scaled(difference, neutral, chroma_span / (2.0 * (1.0 - luma[primary])))
                };
                [scaled(luma, black, luma_span), chroma(2), chroma(0)]
            }
        }
    }
}

pub const IDENTITY: Affine = [[1.0, 0.0, 0.0, 0.0], [0.0, 1.0, 0.0, 0.0], [0.0, 0.0, 1.0, 0.0]];

/// `outer` applied to the results of `inner`. Weights that cancel are exactly 0, so that their
/// samples need not be read.
pub fn compose(outer: Linear, inner: &Affine) -> Linear {
    std::array::from_fn(|at| {
        let sum: f64 = outer.iter().zip(inner).map(|(weight, linear)| weight * linear[at]).sum();
        let sum = if at == 3 { sum + outer[3] } else { sum };
        if sum.abs() < 1e-12 { 0.0 } else { sum }
    })
}
