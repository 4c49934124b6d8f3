//! Feeds a sink element, with made-up frames or from a decoder.

use std::time::Instant;

use anyhow::{Context, Result};
use gst::prelude::*;

use super::elements::{self, CUDA_CAPS, Pipeline};
use super::tally::Tally;
use super::{End, Stream};
use crate::message::Work;

/// The most frames in flight through a sink that proposes an allocator and no pool.
pub const HOST_POOL: u32 = 32;

/// Pushes frames from the sink's own pool straight into its pad.
pub fn produce(stream: Stream) -> Result<End> {
    let sink = elements::sink(&stream)?;
    let pipeline = Pipeline::around(&sink, &stream)?;
    let pad = gst::Pad::new(gst::PadDirection::Src);
    pad.link(&sink.static_pad("sink").context("the sink has no pad")?)?;
    pad.set_active(true)?;
    pipeline.play()?;

    let tally = Tally::new(&stream.setup);
    let thread = tally.spawn(move |tally| {
        let pool = negotiate(&pad, &stream)?;
        let burst = (0..stream.setup.burst).map(|_| pool.acquire_buffer(None));
        for buffer in burst.collect::<Result<Vec<_>, _>>()? {
            tally.frame(|| Ok(pad.push(buffer).map(|_| 0)?))?;
        }
        let start = Instant::now();
        tally.pace(&stream, |number| {
            let mut buffer = pool.acquire_buffer(None)?;
            buffer.make_mut().set_pts(gst::ClockTime::try_from(start.elapsed())?);
            write(buffer.make_mut(), number, &stream)?;
            tally.frame(|| Ok(pad.push(buffer).map(|_| number)?))
        })?;
        Ok(pool.set_active(false)?)
    });
    Ok(End { tally, pipeline: Some(pipeline), thread: Some(thread) })
}

/// Starts the stream, and gives the pool that the sink asks for.
fn negotiate(pad: &gst::Pad, stream: &Stream) -> Result<gst::BufferPool> {
    let ((width, height), fps) = (stream.setup.size, stream.setup.fps.unwrap_or(0));
    let picture = format!(",format=NV12,width={width},height={height},framerate={fps}/1");
    let picture = if stream.setup.bytes.is_none() { &picture } else { "" };
    let caps: gst::Caps = format!("{}{picture}", elements::media(stream)).parse()?;
    pad.push_event(gst::event::StreamStart::new("bench"));
    pad.push_event(gst::event::Caps::new(&caps));
    pad.push_event(gst::event::Segment::new(&gst::FormattedSegment::<gst::ClockTime>::new()));

    let mut query = gst::query::Allocation::new(Some(&caps), true);
    pad.peer_query(&mut query);
    let (pool, size, fewest, most) = match query.allocation_pools().next() {
        Some((Some(pool), size, fewest, most)) => (pool, size, fewest, most),
        _ => {
            // For buffers that are no video, our sink proposes nothing.
            let plain = stream.setup.bytes.map(|_| Default::default());
            let (allocator, params) = query.allocation_params().next().or(plain).context(
                "the sink proposes neither a pool nor an allocator, or it refused the caps",
            )?;
            let pool = gst::BufferPool::new();
            let config = pool.config();
            config.set_allocator(allocator.as_ref(), Some(&params));
            pool.set_config(config)?;
            let frame = || gst_video::VideoInfo::from_caps(&caps).map(|it| it.size() as u32);
            (pool, stream.setup.bytes.map_or_else(frame, Ok)?, 0, HOST_POOL)
        }
    };
    let mut config = pool.config();
    config.set_params(Some(&caps), size, fewest, most);
    pool.set_config(config)?;
    pool.set_active(true)?;
    Ok(pool)
}

fn write(buffer: &mut gst::BufferRef, number: u32, stream: &Stream) -> Result<()> {
    match (stream.setup.work, stream.gpu) {
        (Work::Nothing, _) => Ok(()),
        (work, Some(gpu)) => gpu.write_memory(buffer.peek_memory(0), number, work),
        (_, None) => {
            buffer.map_writable()?.as_chunks_mut().0.fill(number.to_ne_bytes());
            Ok(())
        }
    }
}

/// Decodes a clip into the sink, as fast as that takes it.
pub fn decode(stream: Stream) -> Result<End> {
    let clip = stream.setup.clip.as_ref().context("no clip was given")?;
    let sink = elements::sink(&stream)?;
    let pipeline = Pipeline::around(&sink, &stream)?;
    let (file, decoder) = (clip.file.display(), &clip.decoder);
    let decoder = format!(
        "filesrc location=\"{file}\" ! qtdemux ! h264parse ! {decoder} ! \
         capsfilter name=last caps=\"{CUDA_CAPS}\""
    );
    let decoder = gst::parse::bin_from_description(&decoder, false)?;
    pipeline.bin.add(&decoder)?;
    decoder.by_name("last").context("the decoder is not complete")?.link(&sink)?;

    let tally = Tally::new(&stream.setup);
    let for_probe = tally.clone();
    let probed = gst::PadProbeType::BUFFER | gst::PadProbeType::EVENT_DOWNSTREAM;
    sink.static_pad("sink").context("the sink has no pad")?.add_probe(probed, move |_, info| {
        match info.event() {
            None => for_probe.note(for_probe.frame(|| Ok(0))),
            Some(event) if event.type_() == gst::EventType::Eos => for_probe.halt(),
            Some(_) => {}
        }
        gst::PadProbeReturn::Ok
    });
    pipeline.play()?;
    Ok(End { tally, pipeline: Some(pipeline), thread: None })
}
