//! What a picture's samples mean, from the `colorimetry` of its caps.

use cudaipc::Video;

/// The weights of red and blue in luma.
type Weights = (f32, f32);

const FCC: Weights = (0.30, 0.11);
const BT601: Weights = (0.299, 0.114);
const BT709: Weights = (0.2126, 0.0722);
const BT2020: Weights = (0.2627, 0.0593);
const SMPTE240M: Weights = (0.212, 0.087);

pub struct Colorimetry {
    weights: Weights,
    is_yuv: bool,
    is_full_range: bool,
}

impl Colorimetry {
    /// What the caps leave unsaid is what GStreamer assumes.
    pub fn of(video: &Video, is_yuv: bool) -> Self {
        let text = field(&video.caps, "colorimetry").unwrap_or_default();
        // Where it has no name, it is GStreamer's numbers for range:matrix:transfer:primaries.
        let mut parts = text.split(':');
        let (first, matrix) = (parts.next().unwrap_or_default(), parts.next());
        let weights = match matrix.unwrap_or(first) {
            "2" => FCC,
            "3" | "bt709" => BT709,
            "4" | "bt601" => BT601,
            "5" | "smpte240m" => SMPTE240M,
            "6" | "bt2020" | "bt2020-10" | "bt2100-pq" | "bt2100-hlg" => BT2020,
            _ if video.height > 576 => BT709,
            _ => BT601,
        };
        let is_full_range = match first {
            "1" | "sRGB" => true,
            "2" => false,
            _ => !is_yuv,
        };
        Self { weights, is_yuv, is_full_range }
    }

    /// Converts Y, U and V, or R, G and B, of `depth` bits.
    pub fn to_rgb(&self, samples: [u32; 3], depth: u32) -> [u8; 3] {
        let step = (1u32 << (depth - 8)) as f32;
        let (black, luma_span, chroma_span) = if self.is_full_range {
            (0.0, 256.0 * step - 1.0, 256.0 * step - 1.0)
        } else {
            (16.0 * step, 219.0 * step, 224.0 * step)
        };
        let luma = |sample: u32| (sample as f32 - black) / luma_span;
        let chroma = |sample: u32| (sample as f32 - 128.0 * step) / chroma_span;
        let rgb = if self.is_yuv {
            let (y, u, v) = (luma(samples[0]), chroma(samples[1]), chroma(samples[2]));
            let (kr, kb) = self.weights;
            let (r, b) = (y + 2.0 * (1.0 - kr) * v, y + 2.0 * (1.0 - kb) * u);
            [r, (y - kr * r - kb * b) / (1.0 - kr - kb), b]
        } else {
            samples.map(luma)
        };
        rgb.map(|value| (value * 255.0).round() as u8)
    }
}

/// A field's value, without its type, quotes and escapes.
fn field(caps: &str, name: &str) -> Option<String> {
    let mut fields = caps.split([',', ';']).filter_map(|field| field.split_once('='));
    let (_, value) = fields.find(|(key, _)| key.trim() == name)?;
    Some(value.rsplit(')').next()?.replace(['"', '\\', ' '], ""))
}
