//! Frames as the planar pictures of a YUV4MPEG2 stream, with FFmpeg's extensions.

use cudaipc::unstable::caps_fields;
use cudaipc::{Format, Frame, Layout, PixelFormat, Video};
use cudaipc_convert::{Destination, PictureConverter, Sampling, Source, picture_format};

use crate::failure::{Failure, Status};

/// GStreamer's buffer flag for an interlaced picture whose top field comes first.
const TOP_FIELD_FIRST: u32 = 1 << 21;

/// How a pixel format's samples become Y4M's, with no loss.
#[derive(Clone, Copy)]
enum Samples {
    AsTheyAre,
    /// U and V take turns in one plane. Samples of two bytes have this many unused low bits.
    SemiPlanar {
        bytes: usize,
        unused_bits: u32,
    },
}

/// Y4M's name for a pixel format that it can hold with no loss. `420` still lacks its siting.
fn colour_space(pixel_format: &str) -> Option<(&'static str, Samples)> {
    let semi_planar = |bytes, unused_bits| Samples::SemiPlanar { bytes, unused_bits };
    let planar = match pixel_format {
        "NV12" => return Some(("420", semi_planar(1, 0))),
        "NV16" => return Some(("422", semi_planar(1, 0))),
        "NV24" => return Some(("444", semi_planar(1, 0))),
        "P010_10LE" => return Some(("420p10", semi_planar(2, 6))),
        "P012_LE" => return Some(("420p12", semi_planar(2, 4))),
        "P016_LE" => return Some(("420p16", semi_planar(2, 0))),
        "GRAY8" => "mono",
        "GRAY16_LE" => "mono16",
        "I420" => "420",
        "I420_10LE" => "420p10",
        "I420_12LE" => "420p12",
        "Y42B" => "422",
        "I422_10LE" => "422p10",
        "I422_12LE" => "422p12",
        "Y444" => "444",
        "Y444_10LE" => "444p10",
        "Y444_12LE" => "444p12",
        "Y444_16LE" => "444p16",
        _ => return None,
    };
    Some((planar, Samples::AsTheyAre))
}

/// The format with 8-bit planes that keeps the most of a pixel format.
fn nearest_planar(pixel_format: &PixelFormat) -> &'static str {
    match pixel_format.planes.get(1).map(|chroma| (chroma.columns(2), chroma.rows(2))) {
        Some((1, 1)) => "I420",
        Some((1, _)) => "Y42B",
        None if matches!(pixel_format.name, "YUY2" | "UYVY" | "YVYU") => "Y42B",
        None if pixel_format.name.starts_with("GRAY") => "GRAY8",
        _ => "Y444",
    }
}

/// What all the pictures of one Y4M stream have in common.
#[derive(PartialEq)]
struct Picture {
    size: [u32; 2],
    colour_space: &'static str,
    sampling: Sampling,
}

impl Picture {
    /// Pictures of that format, if Y4M can hold them with no loss.
    fn of(format: &Format) -> Option<(Self, Samples)> {
        let Video { pixel_format, width, height, .. } = format.as_video()?;
        let (colour_space, samples) = colour_space(pixel_format)?;
        let sampling = Sampling::of(format).ok()?;
        Some((Self { size: [*width, *height], colour_space, sampling }, samples))
    }

    fn of_whole(frame: &Frame) -> Option<(Self, Samples)> {
        Self::of(frame.format()).filter(|_| frame.metas().iter().all(|meta| meta.name != "crop"))
    }
}

/// The first frame decides the picture, and later ones are converted to that if they differ.
pub struct Encoder {
    picture: Picture,
    /// `p` for progressive, or the field that comes first.
    interlacing: char,
    /// The picture as the converter makes it, unless it has more than eight bits.
    converted: Option<Format>,
    converter: PictureConverter,
}

impl Encoder {
    pub fn new(first: &Frame) -> Result<Self, Failure> {
        let format = first.format();
        let video = format.as_video().filter(|it| cudaipc_convert::can_read(&it.pixel_format));
        let Some((video, known)) =
            video.and_then(|it| Some((it, PixelFormat::named(&it.pixel_format)?)))
        else {
            let remedy = "publish raw pictures in a common format, such as NV12 or RGBA";
            return Err(Failure::new(
                Status::Unsupported,
                format!("Y4M cannot hold {format}; {remedy}"),
            ));
        };
        let source = Source::from_frame(first);
        let converted = picture_format(&source, Some(nearest_planar(known)), None, None)?;
        let [own, nearest] =
            [Picture::of_whole(first), Picture::of(&converted)].map(|it| it.map(|it| it.0));
        let nearest = nearest.expect("Y4M holds each format that is converted to");
        let converted = own.as_ref().is_none_or(|own| *own == nearest).then_some(converted);

        let field = |name| caps_fields(&video.caps).find(|it| it.name == name).map(|it| it.value());
        let interlacing = match (field("interlace-mode"), field("field-order")) {
            (Some("interleaved"), Some("top-field-first")) => 't',
            (Some("interleaved"), Some("bottom-field-first")) => 'b',
            (Some("interleaved"), _) if first.timing().flags & TOP_FIELD_FIRST != 0 => 't',
            (Some("interleaved"), _) => 'b',
            (None | Some("progressive"), _) => 'p',
            _ => '?',
        };
        let (picture, converter) = (own.unwrap_or(nearest), PictureConverter::new(false));
        Ok(Self { picture, interlacing, converted, converter })
    }

    pub fn header(&self, [frames, seconds]: [u32; 2]) -> String {
        let Picture { size: [width, height], colour_space, sampling } = &self.picture;
        let siting = match (*colour_space, sampling.cositing) {
            ("420", [true, true]) => "paldv",
            ("420", [true, false]) => "mpeg2",
            ("420", _) => "jpeg",
            _ => "",
        };
        let [across, down] = sampling.pixel_aspect;
        let range = if sampling.is_full_range { "FULL" } else { "LIMITED" };
        format!(
            "YUV4MPEG2 W{width} H{height} F{frames}:{seconds} I{} A{across}:{down} \
             C{colour_space}{siting} XCOLORRANGE={range}\n",
            self.interlacing
        )
    }

    pub fn planes(&mut self, frame: &Frame) -> Result<Vec<u8>, Failure> {
        match (Picture::of_whole(frame).filter(|it| it.0 == self.picture), &self.converted) {
            (Some((_, Samples::AsTheyAre)), _) => Ok(frame.to_vec()?),
            (Some((_, Samples::SemiPlanar { bytes, unused_bits })), _) => {
                let (mut planes, luma) = (frame.to_vec()?, frame.format().extents()[0]);
                let chroma = &mut planes[luma.row_bytes * luma.rows..];
                if bytes == 1 {
                    separate::<1>(chroma)
                } else {
                    separate::<2>(chroma)
                }
                if unused_bits > 0 {
                    for sample in planes.as_chunks_mut().0 {
                        *sample = (u16::from_le_bytes(*sample) >> unused_bits).to_le_bytes();
                    }
                }
                Ok(planes)
            }
            (None, Some(format)) => {
                let layout = Layout::packed(format.extents());
                let mut planes = vec![0; layout.size(format.extents())];
                let destination = Destination::from_bytes(format, &layout, &mut planes)?;
                self.converter.convert(&Source::from_frame(frame), destination, None)?;
                Ok(planes)
            }
            (None, None) => Err(Failure::new(
                Status::Unsupported,
                format!(
                    "the stream has changed to {}, which Y4M of more than 8 bits cannot follow; \
                     run the command again",
                    frame.format()
                ),
            )),
        }
    }
}

/// Turns pairs of U and V into all of U and then all of V.
fn separate<const BYTES: usize>(chroma: &mut [u8]) {
    let samples = chroma.as_chunks_mut::<BYTES>().0;
    let pairs = samples.as_chunks::<2>().0.to_vec();
    let (all_u, all_v) = samples.split_at_mut(pairs.len());
    for ((u, v), pair) in all_u.iter_mut().zip(all_v).zip(pairs) {
        [*u, *v] = pair;
    }
}
