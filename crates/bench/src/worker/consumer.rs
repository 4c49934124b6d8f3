//! Takes frames straight from a source element's pad, and keeps each until the next.

use anyhow::{Context, Result};
use gst::prelude::*;

use super::elements::{self, Pipeline};
use super::gpu::Gpu;
use super::tally::Tally;
use super::{End, Stream};

pub fn consume(stream: Stream) -> Result<End> {
    let source = elements::source(&stream)?;
    let mut pipeline = Pipeline::around(&source, &stream)?;
    let tally = Tally::new(&stream.setup);

    let (for_chain, gpu, reads) = (tally.clone(), stream.gpu, stream.setup.read);
    let caps: gst::Caps = elements::media(&stream).parse()?;
    let template =
        gst::PadTemplate::new("sink", gst::PadDirection::Sink, gst::PadPresence::Always, &caps)?;
    let pad = gst::Pad::builder_from_template(&template)
        .chain_function(move |_, _, buffer| {
            for_chain.note(for_chain.frame(|| if reads { read(&buffer, gpu) } else { Ok(0) }));
            for_chain.keep(buffer);
            Ok(gst::FlowSuccess::Ok)
        })
        .event_function(|_, _, _| true)
        .query_function(|pad, parent, query| match query.view_mut() {
            gst::QueryViewMut::Allocation(allocation) => {
                allocation.add_allocation_meta::<gst_video::VideoMeta>(None);
                true
            }
            _ => gst::Pad::query_default(pad, parent, query),
        })
        .build();
    source.static_pad("src").context("the source has no pad")?.link(&pad)?;
    pad.set_active(true)?;
    pipeline.peer = Some(pad);
    pipeline.play()?;
    Ok(End { tally, pipeline: Some(pipeline), thread: None })
}

/// The number that the producer filled the frame with.
fn read(buffer: &gst::Buffer, gpu: Option<&Gpu>) -> Result<u32> {
    match gpu {
        Some(gpu) => gpu.read_memory(buffer.peek_memory(0)),
        None => Ok(u32::from_ne_bytes(*buffer.map_readable()?.first_chunk().context("no pixels")?)),
    }
}
