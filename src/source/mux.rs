//! The `nvstreammux` that a source feeds.
//!
//! There are two of that name. Both offer to take system memory and then refuse it, and both keep
//! the source id of a frame that comes with a batch meta. The old one also scales every picture to
//! one size, and once any input has had a batch meta it needs one on every input.

use std::sync::Mutex;

use cudaipc::Rectangle;
use gst::prelude::*;
use gst_base::prelude::*;
use gst_video::VideoInfo;

use super::CudaIpcSrc;
use super::offers::Offers;
use crate::caps::Feature;
use crate::pipeline;

/// What both muxers take.
const TAKEN: &str = "video/x-raw(memory:NVMM), format={ NV12, RGBA, I420 }";

pub struct Mux {
    /// It is weak, since a pipeline may replace its muxer.
    pad: glib::WeakRef<gst::Pad>,
    /// The number in the name of that pad.
    pub index: Option<u32>,
    /// The source's frames reach another pad of a muxer too, as behind a `tee`.
    is_one_of_several: bool,
}

fn is_mux(element: &gst::Element) -> bool {
    element.factory().is_some_and(|it| it.name().starts_with("nvstreammux"))
}

fn is_converter(element: &gst::Element) -> bool {
    element.factory().is_some_and(|it| it.klass().contains("Converter"))
}

/// The nearest pad beyond `start` whose element passes `test`, in the direction of `start`.
fn find(start: &gst::Pad, test: impl Fn(&gst::Element) -> bool) -> Option<gst::Pad> {
    find_all(start, test).into_iter().next()
}

/// The first such pad of each branch, the nearest first.
fn find_all(start: &gst::Pad, test: impl Fn(&gst::Element) -> bool) -> Vec<gst::Pad> {
    let (mut pads, mut found) = (vec![start.clone()], Vec::new());
    let mut next = 0;
    while let Some(peer) = pads.get(next).map(gst::Pad::peer) {
        next += 1;
        let Some(peer) = peer else { continue };
        if peer.parent_element().is_some_and(|it| test(&it)) {
            found.push(peer);
            continue;
        }
        // Unlike `iterate_internal_links`, this is safe for a pad that has no element.
        peer.forward(|link| {
            if !pads.contains(link) {
                pads.push(link.clone());
            }
            false
        });
    }
    found
}

/// Whether it is a source that can give each of its buffers a batch meta for one pad of a muxer. One
/// that may give other memory than NVMM cannot, and its publisher decides which it gives.
fn attaches(element: &gst::Element) -> bool {
    element.downcast_ref::<CudaIpcSrc>().is_some_and(|source| {
        source.property::<bool>("deepstream-meta")
            && find_all(source.src_pad(), is_mux).len() <= 1
            && Offers::query(source).structures(true).all(|it| it.0 == Feature::Nvmm)
    })
}

/// What downstream really takes, given its answer to a caps query.
pub fn correct(pad: &gst::Pad, taken: gst::Caps, is_opened_by_uri: bool) -> gst::Caps {
    let nearest = find(pad, |it| is_mux(it) || is_converter(it)).and_then(|it| it.parent_element());
    if nearest.as_ref().is_some_and(is_mux) && Feature::Nvmm.is_named_in(&taken) {
        let nvmm = taken.intersect_with_mode(&Feature::Nvmm.caps(), gst::CapsIntersectMode::First);
        return with_any_size(pad, nvmm);
    }
    // NVIDIA's applications link a `uridecodebin` to their muxer only if its first caps are NVMM.
    let is_sink = |it: &gst::Element| it.element_flags().contains(gst::ElementFlags::SINK);
    let is_unlinked = || taken.is_any() && nearest.is_none() && find(pad, is_sink).is_none();
    let has_mux = || pad.parent_element().is_some_and(|it| pipeline::has_other(&it, is_mux));
    if is_opened_by_uri && is_unlinked() && has_mux() {
        return TAKEN.parse().expect("they are caps");
    }
    taken
}

/// A new muxer that is running answers with the size of its first input, and takes any.
fn with_any_size(pad: &gst::Pad, taken: gst::Caps) -> gst::Caps {
    let mut other = taken.clone();
    if other.structure(0).is_some_and(|it| it.has_field("batch-size")) {
        other.fixate();
        for side in ["width", "height"] {
            let pixels = other.structure(0).and_then(|it| it.get::<i32>(side).ok()).unwrap_or(0);
            let mut changed = other.clone();
            changed.make_mut().set(side, pixels.saturating_add(16));
            if !pad.peer_query_accept_caps(&changed) {
                return taken;
            }
        }
        return crate::caps::without(&taken, &["width", "height"]);
    }
    taken
}

impl Mux {
    pub fn after(pad: &gst::Pad) -> Option<Self> {
        let pads = find_all(pad, is_mux);
        let pad = pads.first()?;
        let index = pad.name().strip_prefix("sink_").and_then(|index| index.parse().ok());
        Some(Self { pad: pad.downgrade(), index, is_one_of_several: pads.len() > 1 })
    }

    fn setting<T: for<'a> glib::value::FromValue<'a> + 'static>(&self, name: &str) -> Option<T> {
        let mux = self.pad.upgrade()?.parent_element()?;
        mux.find_property(name).and_then(|_| mux.property_value(name).get_owned().ok())
    }

    /// The size of the old muxer's pictures. The new one has no such properties.
    fn size(&self) -> Option<[f64; 2]> {
        let size = [self.setting::<u32>("width")?, self.setting("height")?];
        (!size.contains(&0)).then(|| size.map(f64::from))
    }

    pub fn is_old(&self) -> bool {
        self.size().is_some()
    }

    /// Where to put the boxes of a whole `picture`, so that they are right in the batch, and the
    /// whole of the batch's picture in the same terms. The two differ where the muxer pads.
    pub fn place(&self, picture: &VideoInfo) -> Option<[Rectangle; 2]> {
        let [width, height] = self.size()?;
        // A converter on the way scales the boxes with the picture.
        let caps = self.pad.upgrade()?.current_caps();
        let arriving = caps.and_then(|caps| VideoInfo::from_caps(&caps).ok());
        let arriving = arriving.as_ref().unwrap_or(picture);
        let across = f64::from(picture.width()) / f64::from(arriving.width());
        let down = f64::from(picture.height()) / f64::from(arriving.height());

        let mut inner = [0.0, 0.0, width, height];
        if self.setting("enable-padding") == Some(true) {
            let even = |pixels: f64| (pixels / 2.0).floor() * 2.0;
            let shape = even(arriving.width().into()) * f64::from(arriving.par().numer())
                / (even(arriving.height().into()) * f64::from(arriving.par().denom()));
            let [wide, high] = [width.min(height * shape), height.min(width / shape)].map(even);
            inner = [even((width - wide) / 2.0), even((height - high) / 2.0), wide, high];
        }
        let scaled =
            |[x, y, wide, high]: Rectangle| [x * across, y * down, wide * across, high * down];
        Some([inner, [0.0, 0.0, width, height]].map(scaled))
    }

    /// Whether this input may have batch metas, which name one pad. The old muxer's answer is the
    /// same for all of its inputs, for good.
    pub fn takes_batch_metas(&self) -> bool {
        const KEY: &str = "cudaipc-takes-batch-metas";
        static DECIDING: Mutex<()> = Mutex::new(());

        let mux = self.pad.upgrade().and_then(|pad| pad.parent_element());
        let Some(mux) = mux.filter(|_| self.is_old()) else { return !self.is_one_of_several };
        // A bin that has yet to link its inside is known by what it holds.
        let is_ours = |it: &gst::Element| match it.downcast_ref::<gst::Bin>() {
            Some(bin) => bin.iterate_recurse().find(|it| attaches(&it)).is_some(),
            None => attaches(it),
        };
        let all_are_ours =
            mux.sink_pads().iter().all(|pad| !pad.is_linked() || find(pad, is_ours).is_some());
        let _deciding = DECIDING.lock().unwrap();
        // SAFETY: the key always holds a `bool`, and only this function uses it, under the lock.
        unsafe {
            let decided = mux.data::<bool>(KEY).map_or(all_are_ours, |known| known.read());
            mux.set_data(KEY, decided);
            decided
        }
    }
}
