//! Between caps and the core's formats.

use std::sync::Arc;

use cudaipc::{Extent, Format, Layout, PixelFormat, Plane, Video};
use gst_video::{VideoFormatFlags, VideoInfo};

use crate::bus::{Error, Result};
use crate::enums::Media;
use crate::memory::{gstcuda, nvmm};
use crate::text;

/// The feature of caps whose buffers each hold one field.
const INTERLACED: &str = "format:Interlaced";

pub fn has_single_fields(structure: &gst::StructureRef) -> bool {
    structure.get::<&str>("interlace-mode") == Ok("alternate")
}

/// The most structures in the caps that a subscriber accepts. Comparing caps takes quadratic time,
/// on the producer's streaming thread.
pub const MOST_STRUCTURES: usize = 64;

/// The memory that caps ask for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Feature {
    Cuda,
    Nvmm,
    System,
}

impl Feature {
    pub const ALL: [Self; 3] = [Self::Cuda, Self::Nvmm, Self::System];

    fn name(self) -> &'static str {
        match self {
            Self::Cuda => "memory:CUDAMemory",
            Self::Nvmm => "memory:NVMM",
            Self::System => "memory:SystemMemory",
        }
    }

    pub fn of(caps: &gst::CapsRef) -> Self {
        let is_named = |it: &Self| caps.features(0).is_some_and(|named| named.contains(it.name()));
        Self::ALL.into_iter().find(is_named).unwrap_or(Self::System)
    }

    /// Whether `caps` ask for this memory by name, and do not merely take any.
    pub fn is_named_in(self, caps: &gst::CapsRef) -> bool {
        caps.iter_with_features().any(|(_, named)| !named.is_any() && named.contains(self.name()))
    }

    /// Whether this GStreamer can handle such memory at all.
    pub fn is_available(self) -> bool {
        self != Self::Cuda || gstcuda::is_available()
    }

    /// `caps` in this memory, whichever they were in.
    pub fn apply(self, caps: &gst::CapsRef) -> gst::Caps {
        let mut applied = gst::Caps::new_empty();
        for structure in caps.iter() {
            let features = match (self, has_single_fields(structure)) {
                (_, false) => gst::CapsFeatures::new([self.name()]),
                // System memory goes unnamed beside another feature.
                (Self::System, true) => gst::CapsFeatures::new([INTERLACED]),
                (_, true) => gst::CapsFeatures::new([self.name(), INTERLACED]),
            };
            applied.merge_structure_full(structure.to_owned(), Some(features));
        }
        applied
    }

    /// All the raw video that the elements handle in this memory. From 1.24, GStreamer can wrap
    /// CUDA memory in formats that it cannot allocate.
    pub fn caps(self) -> gst::Caps {
        let mut video = gst::Structure::builder("video/x-raw")
            .field("width", gst::IntRange::new(1, i32::MAX))
            .field("height", gst::IntRange::new(1, i32::MAX))
            .build();
        match self {
            Self::Cuda => {
                let names = PixelFormat::all().iter().map(|format| format.name);
                let is_known =
                    |name: &&str| gst_video::VideoFormat::from_string(name).to_str() == *name;
                let is_usable = |name: &&str| gstcuda::can_allocate(name) || gst::version().1 >= 24;
                video.set("format", gst::List::new(names.filter(is_known).filter(is_usable)));
            }
            Self::Nvmm => video.set("format", gst::List::new(nvmm::pixel_formats())),
            Self::System => {}
        }
        let mut fields = video.clone();
        fields.set("interlace-mode", "alternate");
        self.apply(&gst::Caps::builder_full().structure(video).structure(fields).build())
    }
}

/// The class has the template for raw video, which autoplugging goes by. With `media=any`, an
/// element's pad gets one of its own.
pub fn pad_template(name: &str, direction: gst::PadDirection, media: Media) -> gst::PadTemplate {
    let caps = match media {
        Media::Video => Feature::ALL.into_iter().map(Feature::caps).collect(),
        Media::Any => gst::Caps::new_any(),
    };
    gst::PadTemplate::new(name, direction, gst::PadPresence::Always, &caps).expect("it is valid")
}

pub fn set_media(pad: &gst::Pad, media: Media) {
    use gst::prelude::*;
    pad.set_property("template", pad_template(&pad.name(), pad.direction(), media));
}

/// Whether `caps` are for buffers in system memory that are not raw video.
pub fn is_other_media(caps: &gst::CapsRef) -> bool {
    let is_plain =
        |features: &gst::CapsFeaturesRef| features.iter().all(|it| it == Feature::System.name());
    caps.iter_with_features().all(|(it, features)| it.name() != "video/x-raw" && is_plain(features))
}

/// The template, less what this GStreamer cannot handle.
pub fn available() -> gst::Caps {
    Feature::ALL.into_iter().filter(|feature| feature.is_available()).map(Feature::caps).collect()
}

/// The answer to a caps query.
pub fn filtered(caps: gst::Caps, filter: Option<&gst::Caps>) -> gst::Caps {
    match filter {
        Some(filter) => filter.intersect_with_mode(&caps, gst::CapsIntersectMode::First),
        None => caps,
    }
}

pub fn without(caps: &gst::CapsRef, fields: &[&str]) -> gst::Caps {
    let mut caps = caps.to_owned();
    caps.make_mut()
        .iter_mut()
        .for_each(|structure| structure.remove_fields(fields.iter().copied()));
    caps
}

/// A peer of version 0.1 still sends those fields.
pub fn without_local_fields(caps: &gst::CapsRef) -> gst::Caps {
    let is_video = caps.iter().any(|structure| structure.name() == "video/x-raw");
    without(caps, if is_video { &nvmm::LOCAL_FIELDS } else { &[] })
}

/// Caps as they cross the socket: with no features, since each end chooses its own memory, and
/// with none of the fields in which DeepStream describes that memory.
pub fn to_text(caps: &gst::CapsRef) -> String {
    let mut bare = gst::Caps::new_empty();
    for structure in without_local_fields(caps).iter() {
        if has_single_fields(structure) {
            // It stands for a feature too, so it is no subset of those that leave the mode open.
            bare.make_mut().append_structure(structure.to_owned());
        } else {
            bare.merge_structure(structure.to_owned());
        }
    }
    text::caps_to_string(&bare)
}

/// What to call each field that [`to_text`] cannot write, such as one that holds an object.
pub fn fields_left_behind(caps: &gst::CapsRef) -> Vec<String> {
    let written = text::parse_caps(&to_text(caps)).unwrap_or_else(gst::Caps::new_empty);
    let caps = without_local_fields(caps);
    let names = caps.iter().flat_map(gst::StructureRef::fields);
    let lost = names.filter(|name| written.iter().all(|structure| !structure.has_field(*name)));
    lost.map(|name| format!("the caps field {name}")).collect()
}

/// A publisher's caps, in system memory. Only the format's planes have been checked against the
/// frame's region, so its caps must describe those very planes.
pub fn of_format(format: &Format) -> Result<gst::Caps> {
    let Some(video) = format.as_video() else {
        return Err(Error::Format(format!(
            "the publisher sends {format}, not video; read it from Python or C, or publish it \
             with a pixel format"
        )));
    };
    let wrong =
        || Error::Format(format!("the publisher's caps do not describe its frames: {format}"));
    let caps = text::parse_caps(&video.caps).filter(|caps| caps.is_fixed()).ok_or_else(wrong)?;
    let caps = Feature::System.apply(&without_local_fields(&caps));
    (extents(&video_info(&caps)?) == format.extents()).then_some(caps).ok_or_else(wrong)
}

/// Fixed raw video caps, in each of the forms that we need them in.
#[derive(Clone, Debug)]
pub struct VideoCaps {
    pub caps: gst::Caps,
    /// The memory that the caps name.
    pub feature: Feature,
    pub info: VideoInfo,
    pub format: Arc<Format>,
}

impl VideoCaps {
    pub fn from_caps(caps: &gst::Caps) -> Result<Self> {
        let info = video_info(caps)?;
        let video = Video {
            pixel_format: info.format().to_str().to_string(),
            width: info.width(),
            height: info.field_height(),
            caps: to_text(caps),
        };
        let format = Arc::new(Format::described(video, extents(&info))?);
        Ok(Self { caps: caps.clone(), feature: Feature::of(caps), info, format })
    }

    /// The layout that elements assume where there is no video meta.
    pub fn default_layout(&self) -> Layout {
        let planes = self.info.offset().iter().zip(self.info.stride());
        let planes = planes.map(|(&offset, &stride)| Plane { offset, stride: stride as usize });
        Layout::new(planes).expect("video has at most four planes")
    }

    /// A buffer of `memory`, with a video meta that says how it is laid out.
    pub fn buffer(&self, memory: gst::Memory, layout: &Layout) -> Result<gst::Buffer> {
        let mut buffer = gst::Buffer::new();
        let contents = buffer.get_mut().expect("it is new");
        contents.append_memory(memory);
        let (mut offsets, mut strides) = offsets_and_strides(layout)?;
        // SAFETY: the buffer is writable, and each array has an entry for every plane. The safe
        // binding would parse a whole `VideoInfo` for each frame, to check what we have checked.
        unsafe {
            gst_video::ffi::gst_buffer_add_video_meta_full(
                contents.as_mut_ptr(),
                gst_video::ffi::GST_VIDEO_FRAME_FLAG_NONE,
                glib::translate::IntoGlib::into_glib(self.info.format()),
                self.info.width(),
                self.info.height(),
                self.info.n_planes(),
                (&raw mut offsets).cast(),
                (&raw mut strides).cast(),
            );
        }
        Ok(buffer)
    }
}

/// A layout as GStreamer's structures hold it.
pub fn offsets_and_strides(layout: &Layout) -> Result<([usize; 4], [i32; 4])> {
    let (mut offsets, mut strides) = ([0; 4], [0; 4]);
    for (index, plane) in layout.planes().iter().enumerate() {
        let too_wide = |_| Error::Format(format!("a stride of {} bytes is too wide", plane.stride));
        (offsets[index], strides[index]) =
            (plane.offset, plane.stride.try_into().map_err(too_wide)?);
    }
    Ok((offsets, strides))
}

pub fn video_info(caps: &gst::Caps) -> Result<VideoInfo> {
    let is_raw = caps.structure(0).is_some_and(|structure| structure.name() == "video/x-raw");
    let info = is_raw.then(|| VideoInfo::from_caps(caps).ok()).flatten();
    info.filter(|info| {
        info.n_planes() > 0
            && info.stride().iter().all(|stride| *stride > 0)
            && !info.format_info().flags().contains(VideoFormatFlags::TILED)
    })
    .ok_or_else(|| {
        Error::Format(format!(
            "{} is not raw video in rows that this GStreamer knows; put videoconvert before the sink",
            text::caps_to_string(caps)
        ))
    })
}

fn extents(info: &VideoInfo) -> Vec<Extent> {
    if let Some(known) = PixelFormat::named(info.format().to_str()) {
        return known.extents(info.width(), info.field_height());
    }
    let format = info.format_info();
    let extent = |(plane, &stride): (usize, &i32)| {
        let mut components = (0..format.n_components() as u8)
            .filter(|&component| format.plane()[component as usize] as usize == plane)
            .peekable();
        let is_palette = format.has_palette() && plane == 1;
        let Some(&first) = components.peek().filter(|_| !is_palette) else {
            return Extent { row_bytes: stride as usize, rows: 256 };
        };
        let row_bytes = |it| info.comp_width(it) as usize * info.comp_pstride(it).max(0) as usize;
        let row_bytes = components.map(row_bytes).max().filter(|bytes| *bytes > 0);
        Extent {
            row_bytes: row_bytes.map_or(stride as usize, |bytes| bytes.min(stride as usize)),
            rows: format.scale_height(first, info.field_height()) as usize,
        }
    };
    info.stride().iter().enumerate().map(extent).collect()
}
