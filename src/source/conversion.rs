//! Meeting downstream's caps when the publisher's frames do not: by conversion, and by `max-rate`.
//!
//! A publisher changes its caps as subscribers come and go, and a muxer cannot follow that. So from
//! the first conversion on, the pad keeps its caps for as long as they are a right answer. Frames
//! that match them are lent, and the others are converted to them.

use std::sync::Arc;
use std::time::Duration;

use cudaipc::cuda::{Context, Stream};
use cudaipc::unstable::{Route, Transfer, frame_step};
use cudaipc::{Format, Frame, View};
use cudaipc_convert::{
    Destination, PictureConverter, Source, can_read, can_write, picture_format, uncropped_format,
};
use gst::prelude::*;
use gst_video::VideoInfo;

use super::offers::Offers;
use crate::bus::{Error, Result};
use crate::caps::{self, Feature, VideoCaps};

/// The fields that a conversion can set to anything.
const PICTURE: [&str; 6] =
    ["format", "width", "height", "pixel-aspect-ratio", "colorimetry", "chroma-site"];

pub const REMEDY: &str = "add videoconvert after the source, or videoscale or videorate";

/// The caps for downstream, and whether frames have to be converted to them.
pub struct Plan {
    pub caps: gst::Caps,
    pub converts: bool,
}

impl Plan {
    pub fn lending(caps: gst::Caps) -> Self {
        Self { caps, converts: false }
    }
}

/// Whether any of the caps that downstream takes can be made by conversion.
pub fn can_meet(offers: &Offers) -> bool {
    offers.structures(false).any(|(_, taken)| !writable_formats(taken).is_empty())
}

fn is_readable(caps: &gst::Caps) -> bool {
    only(caps).get("format").is_ok_and(can_read) && !caps::has_single_fields(only(caps))
}

/// What a subscriber that converts to `taken` still needs of a publisher whose caps are `theirs`.
pub fn needs(taken: &gst::Caps, theirs: &gst::Caps) -> gst::Caps {
    let mut needs = gst::Caps::new_empty();
    for (structure, features) in taken.iter_with_features().filter(|_| is_readable(theirs)) {
        if !writable_formats(structure).is_empty() {
            let mut rest = structure.to_owned();
            rest.remove_fields(PICTURE);
            needs.merge_structure_full(rest, Some(features.to_owned()));
        }
    }
    needs.merge(taken.clone());
    needs
}

/// The fixed caps that a subscriber would convert `theirs` to, if GStreamer's converters and
/// scalers make the same picture when they are asked for those.
pub fn replaceable(taken: &gst::Caps, theirs: &gst::Caps) -> Option<gst::Caps> {
    let own = VideoCaps::from_caps(theirs).ok().filter(|_| is_readable(theirs))?;
    let format_for =
        |name: &str, width, height| uncropped_format(&own.format, Some(name), width, height);
    let convert = |taken| converted(&format_for, theirs, taken, own.feature).transpose();
    let taken = taken.intersect_with_mode(&own.feature.caps(), gst::CapsIntersectMode::First);
    let caps = taken.iter().find_map(convert)?.ok().filter(|caps| caps.is_fixed())?;
    let (from, to) = (own.info, caps::video_info(&caps).ok()?);

    // They add borders where the shape changes, and scale each field by itself.
    let [across, down] = [to.par().numer(), to.par().denom()].map(|it| it as u128);
    let keeps_shape = from.par() == gst::Fraction::new(1, 1)
        && !from.is_interlaced()
        && u128::from(to.width()) * across * u128::from(from.height())
            == u128::from(to.height()) * down * u128::from(from.width());
    // They have other rules for the range of grey, and for the matrix of what was RGB.
    let keeps_colours = if from.is_yuv() && to.is_rgb() {
        to.colorimetry().range() == gst_video::VideoColorRange::Range0_255
    } else {
        from.is_gray() == to.is_gray() && from.colorimetry() == to.colorimetry()
    };
    (keeps_shape && keeps_colours).then_some(caps)
}

/// Adds the remedy that a pipeline has to the error for frames that downstream cannot be given.
pub fn advise(error: cudaipc::Error) -> Error {
    match error {
        cudaipc::Error::NotNegotiated { .. } => Error::Format(format!("{error}: {REMEDY}")),
        error => error.into(),
    }
}

/// How to give downstream a frame with the caps `theirs`, or `None` if there is no way. `fitting`
/// are those caps in a memory in which downstream takes them, and `kept` are the caps to keep.
pub fn plan(
    frame: &Frame,
    theirs: &gst::Caps,
    fitting: Option<gst::Caps>,
    kept: Option<gst::Caps>,
    offers: &Offers,
) -> Result<Option<Plan>> {
    let from = caps::video_info(theirs)?;
    if !is_readable(theirs) {
        return Ok(fitting.map(Plan::lending));
    }
    let source = Source::from_frame(frame);
    let format_for = |name: &str, width, height| picture_format(&source, Some(name), width, height);
    let convertible = (offers.structures(frame.memory().is_on_gpu()))
        .filter_map(|(feature, taken)| converted(&format_for, theirs, taken, feature).transpose())
        .map(|caps| caps.map(|caps| Plan { caps, converts: true }));
    let fresh = fitting.map(|caps| Ok(Plan::lending(caps))).into_iter().chain(convertible).next();
    match (fresh.transpose()?, kept) {
        (Some(fresh), Some(kept)) if may_keep(&kept, &fresh.caps, offers) => {
            let converts = samples(&from) != samples(&caps::video_info(&kept)?);
            Ok(Some(Plan { caps: kept, converts }))
        }
        (fresh, _) => Ok(fresh),
    }
}

/// Whether `kept` are as right an answer as `fresh`. A size that downstream leaves open follows the
/// publisher's.
fn may_keep(kept: &gst::Caps, fresh: &gst::Caps, offers: &Offers) -> bool {
    let (old, sides) = (only(kept), ["width", "height"]);
    let is_same_size = sides.iter().all(|side| old.get::<i32>(*side) == only(fresh).get(*side));
    let takes_them = |(feature, taken): (Feature, &gst::StructureRef)| {
        let fixes_size = sides.iter().any(|side| taken.get::<i32>(*side).is_ok());
        feature == Feature::of(kept) && taken.can_intersect(old) && (is_same_size || fixes_size)
    };
    !writable_formats(old).is_empty()
        && offers.structures(false).any(takes_them)
        && caps::without(fresh, &PICTURE).can_intersect(kept)
}

/// Everything that decides the bytes of a converted picture.
fn samples(info: &VideoInfo) -> impl PartialEq + use<> {
    let chroma = info.is_yuv().then(|| (info.colorimetry().matrix(), info.chroma_site()));
    (info.format(), info.width(), info.height(), info.colorimetry().range(), chroma)
}

fn only(caps: &gst::Caps) -> &gst::StructureRef {
    caps.structure(0).expect("fixed caps have one structure")
}

/// In downstream's order, but with grey last, since it loses the colours.
fn writable_formats(taken: &gst::StructureRef) -> Vec<&str> {
    let mut names: Vec<_> = match (taken.get("format"), taken.get::<gst::ListRef>("format")) {
        (Ok(name), _) => vec![name],
        (_, Ok(list)) => list.as_slice().iter().filter_map(|name| name.get().ok()).collect(),
        _ => vec!["NV12"],
    };
    names.retain(|name| can_write(name) && !caps::has_single_fields(taken));
    names.sort_by_key(|name| *name == "GRAY8");
    names
}

/// The caps within `taken` that are nearest to `theirs`, if a conversion can make any.
fn converted(
    format_for: &impl Fn(&str, Option<u32>, Option<u32>) -> cudaipc::Result<Format>,
    theirs: &gst::Caps,
    taken: &gst::StructureRef,
    feature: Feature,
) -> Result<Option<gst::Caps>> {
    let (own, writable) = (only(theirs).get("format").unwrap_or_default(), writable_formats(taken));
    let Some(&first) = writable.first() else { return Ok(None) };
    let keeps_format = writable.contains(&own) || can_write(own) && !taken.has_field("format");
    let name = if keeps_format { own } else { first };
    let size_for = |width, height| -> Result<[u32; 2]> {
        let format = format_for(name, width, height)?;
        Ok(format.as_video().map(|video| [video.width, video.height]).expect("it is a picture"))
    };
    let nearest = |side, pixels: u32| {
        let mut taken = taken.to_owned();
        taken.fixate_field_nearest_int(side, pixels as i32);
        taken.get(side).map_or(pixels, i32::unsigned_abs)
    };
    // If one side has to change, the other keeps the picture's shape as far as it may.
    let own_size = size_for(None, None)?;
    let mut width = nearest("width", own_size[0]);
    let shapely = if width == own_size[0] { own_size[1] } else { size_for(Some(width), None)?[1] };
    let height = nearest("height", shapely);
    if height != shapely {
        width = nearest("width", size_for(None, Some(height))?[0]);
    }

    let caps = caps::of_format(&format_for(name, Some(width), Some(height))?)?;
    let mut ours = only(&caps).to_owned();
    // `max-rate` may have changed it.
    if let Ok(rate) = only(theirs).value("framerate") {
        ours.set_value("framerate", rate.clone());
    }
    // Where downstream insists on another aspect ratio or other colours, it gets those.
    for (field, wanted) in taken.iter().filter(|(field, _)| PICTURE.contains(&field.as_str())) {
        if ours.value(field).is_ok_and(|value| value.intersect(wanted).is_none()) {
            ours.remove_field(field);
        }
    }
    Ok(ours.intersect(taken).map(|mut both| {
        both.fixate();
        feature.apply(&gst::Caps::from(both))
    }))
}

/// Divides the frame rate in `caps` as `max-rate` does. The publisher is not told which rates
/// downstream takes, so it is for us to refuse a wrong one.
pub fn limit_rate(caps: &mut gst::Caps, max_rate: f64, offers: &Offers) -> Result<()> {
    let Some(own) = only(caps).get::<gst::Fraction>("framerate").ok() else { return Ok(()) };
    let duration = Duration::from_secs(own.denom().unsigned_abs().into());
    let step = duration
        .checked_div(own.numer().unsigned_abs())
        .map_or(1, |duration| frame_step(Duration::from_secs_f64(1.0 / max_rate), duration));
    let denominator = i32::try_from(step).ok().and_then(|step| own.denom().checked_mul(step));
    // To GStreamer, 0/1 is a rate that it does not know.
    let rate = denominator.map_or((0, 1), |denominator| (own.numer(), denominator));
    let rate = gst::Fraction::from(rate);
    caps.make_mut().set("framerate", rate);
    let wanted = gst::Structure::builder("video/x-raw").field("framerate", rate).build();
    if offers.structures(false).any(|(_, taken)| taken.can_intersect(&wanted)) {
        return Ok(());
    }
    Err(Error::Format(format!(
        "max-rate={max_rate} leaves {rate} of the publisher's {own} frames a second, and downstream \
         does not take that rate; follow the source with videorate"
    )))
}

/// Converts `frame` into the planes `to`, which are in `context` or on the host. The conversion runs
/// on the frame's own GPU, and the result is moved if `to` is elsewhere. Gives the route if that is
/// another GPU.
///
/// # Safety
/// `to` must hold planes of `format` until `stream` has passed this point.
pub unsafe fn convert(
    converter: &mut PictureConverter,
    transfer: &mut Transfer,
    frame: &Frame,
    format: &Arc<Format>,
    to: &View,
    context: Option<&Context>,
    stream: Option<&Stream>,
) -> cudaipc::Result<Option<Route>> {
    let mut write = |planes: &View, context, stream: Option<&Stream>| {
        // SAFETY: the planes are the caller's, or new ones whose stream is waited for.
        let destination = unsafe { Destination::from_planes(format, *planes, context) }?;
        converter.convert(&Source::from_frame(frame), destination, stream)
    };
    let is_on_host = context.is_none() && frame.memory().is_on_host();
    if is_on_host || frame.context().is_none() || frame.context() == context {
        return write(to, context, stream).map(|()| None);
    }
    let fill = |planes: &View, stream: Option<&Stream>| write(planes, frame.context(), stream);
    let result = frame.derive(format.clone(), Vec::new(), fill)?;
    // SAFETY: passed on to the caller.
    unsafe { transfer.copy(&result, to, stream) }
}
