//! Keeping the boxes in a frame's metas on their objects when its picture is converted.

use cudaipc::unstable::move_boxes;
use cudaipc::{Meta, Result};

use crate::Source;
use crate::source::Description;

/// The metas for `source` once its shown part is stretched to `size`. The crop is left out, and the
/// boxes of regions of interest and of analytics detections are moved and scaled.
pub fn picture_metas(source: &Source<'_>, metas: &[Meta], size: [u32; 2]) -> Result<Vec<Meta>> {
    let [[left, right], [top, bottom]] = source.shown(Description::of(source.format)?.size)?;
    let mut metas: Vec<_> = metas.iter().filter(|meta| meta.name != "crop").cloned().collect();
    let (from, to) = ([left, top, right - left, bottom - top], [0, 0, size[0], size[1]]);
    move_boxes(&mut metas, Some(from), Some(to.map(f64::from)));
    Ok(metas)
}
