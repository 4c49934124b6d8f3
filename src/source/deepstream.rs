//! What DeepStream expects of NVMM caps and buffers, beyond the frame itself.

use std::sync::LazyLock;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use cudaipc::cuda::{Context, Device};
use cudaipc::unstable::surface::has_surface_arrays;
use cudaipc::{Explain, Identity, Meta};
use gst::prelude::*;
use gst_video::VideoInfo;

use super::mux::Mux;
use super::offers::Offers;
use crate::bus::{Error, Result};
use crate::caps::{self, Feature};
use crate::enums::IoMode;
use crate::memory::nvmm::{DEVICE_MEMORY, GPU_ID, LOCAL_FIELDS, MEMORY_TYPE, SURFACE_ARRAY};
use crate::meta::{self, deepstream};

pub const MIXED_INPUTS: &str = "detections do not become DeepStream objects, since a batch meta \
    names one pad of nvstreammux, and the old muxer needs one on all other inputs too. Give each pad \
    an rscudaipcsrc of its own, with a memory:NVMM caps filter if a converter follows it. The new \
    muxer (USE_NEW_NVSTREAMMUX=yes) may have other inputs";

/// Says in NVMM caps where the frames will be, since `nvvideoconvert` moves them only if it is told.
/// Gives those caps and their GPU: the `chosen` one, or downstream's, or the frames' `own`.
pub fn locate(
    pad: &gst::Pad,
    caps: &gst::Caps,
    offers: &Offers,
    mode: IoMode,
    chosen: Option<Device>,
    own: Option<Device>,
) -> Result<(gst::Caps, Device)> {
    let wish = offers.structures(true).find(|it| it.0 == Feature::Nvmm).map(|it| it.1);
    let ordinal = wish.and_then(|it| it.get::<i32>(GPU_ID).ok()?.try_into().ok());
    let wished = ordinal.filter(|_| chosen.is_none()).map(Device::with_ordinal);
    let device = chosen.or_else(|| wished.as_ref()?.as_ref().ok().copied()).or(own);
    let device = device.map_or_else(|| Device::with_ordinal(0), Ok)?;
    let is_array = match wish.and_then(|it| it.get(MEMORY_TYPE).ok()) {
        Some(SURFACE_ARRAY) => true,
        Some(DEVICE_MEMORY) => false,
        _ => mode != IoMode::Import && has_surface_arrays(&Context::primary(device)?),
    };
    let mut caps = caps::without(caps, &LOCAL_FIELDS);
    caps.make_mut().set(MEMORY_TYPE, if is_array { SURFACE_ARRAY } else { DEVICE_MEMORY });
    caps.make_mut().set(GPU_ID, device.ordinal() as i32);
    if pad.peer_query_accept_caps(&caps) || pad.pad_flags().contains(gst::PadFlags::FLUSHING) {
        return Ok((caps, device));
    }
    // Downstream insists on a field that is left open, or on other memory.
    let mut completed = pad.peer_query_caps(Some(&caps));
    if completed.is_empty() {
        if let Some(Err(absent)) = wished {
            let cause = absent.cause();
            return Err(Error::Settings(format!(
                "{cause}. Check {GPU_ID} downstream, and CUDA_VISIBLE_DEVICES"
            )));
        }
        return Err(Error::Format(format!(
            "downstream does not take {caps}; follow the source with nvvideoconvert"
        )));
    }
    completed.fixate();
    Ok((completed, device))
}

/// Gives NVMM buffers DeepStream's metadata.
pub struct Annotator {
    picture: VideoInfo,
    mux: Option<Mux>,
    has_batch_meta: bool,
    /// There would be one, but for the muxer's other inputs or the source's other branches.
    is_mixed: bool,
}

impl Annotator {
    pub fn new(source: &gst::Element, pad: &gst::Pad, picture: &VideoInfo) -> Self {
        let mux = Mux::after(pad);
        let is_wanted = source.property("deepstream-meta") && deepstream::can_attach();
        let is_mixed = is_wanted && mux.as_ref().is_some_and(|mux| !mux.takes_batch_metas());
        Self { picture: picture.clone(), mux, has_batch_meta: is_wanted && !is_mixed, is_mixed }
    }

    /// Whether [`MIXED_INPUTS`] is true of these metas.
    pub fn withholds(&self, metas: &[Meta]) -> bool {
        self.is_mixed && metas.iter().any(deepstream::is_detection)
    }

    /// `number` counts the source's frames. The buffer has its times and its other metas.
    pub fn annotate(
        &self,
        buffer: &mut gst::BufferRef,
        metas: &[Meta],
        mut identity: Identity,
        number: i32,
        left_behind: &mut dyn FnMut(&str),
    ) {
        let size = [self.picture.width(), self.picture.height()];
        let picture = [0.0, 0.0, size[0].into(), size[1].into()];
        let place = self.mux.as_ref().and_then(|mux| mux.place(&self.picture));
        let [in_batch, whole] = place.unwrap_or([picture; 2]);
        // The muxer's padding shows what would lie beyond the original's edges.
        identity.shown = identity.shown.map(|[x, y, width, height]| {
            let [across, down] = [width / in_batch[2], height / in_batch[3]];
            [x - in_batch[0] * across, y - in_batch[1] * down, whole[2] * across, whole[3] * down]
        });
        if self.has_batch_meta {
            let pad_index = self.mux.as_ref().and_then(|mux| mux.index);
            let placement = deepstream::Placement { pad_index, number, size, in_batch };
            if deepstream::attach(buffer, metas, identity, &placement, left_behind).is_none() {
                left_behind("NvDsBatchMeta");
            }
        } else if place.is_some() {
            deepstream::attach_identity(buffer, identity);
        }
    }
}

/// While DeepStream measures latency, its muxers take a buffer's last reference timestamp for that
/// of its decoder. So this adds one that tells how long the frame took from its publisher to here.
pub fn report_latency(
    source: &gst::Element,
    buffer: &mut gst::BufferRef,
    number: i32,
    published: Duration,
) {
    static IS_MEASURED: LazyLock<bool> = LazyLock::new(|| {
        let names = ["NVDS_ENABLE_LATENCY_MEASUREMENT", "NVDS_LATENCY_MEASUREMENT_SILENT"];
        names.iter().any(|name| std::env::var_os(name).is_some())
    });
    if *IS_MEASURED {
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
        let then = now.saturating_sub(cudaipc::now().saturating_sub(published));
        let caps = gst::Caps::builder(meta::LATENCY_REFERENCE)
            .field("component_name", source.name())
            .field("frame_num", number)
            .field("in_timestamp", then.as_secs_f64() * 1e3)
            .field("out_timestamp", now.as_secs_f64() * 1e3);
        gst::ReferenceTimestampMeta::add(buffer, &caps.build(), gst::ClockTime::ZERO, None);
    }
}
