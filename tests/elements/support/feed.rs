//! A producer that the test drives by hand, one buffer or event at a time.

use gst::ClockTime;
use gst::prelude::*;
use gst_video::prelude::*;
use gst_video::{VideoFrameRef, VideoInfo};

use super::{Local, Memory, Socket};

pub const SMALL: &str = "video/x-raw,format=RGBA,width=64,height=48,framerate=50/1";
const FRAME_TIME: ClockTime = ClockTime::from_mseconds(20);

/// It behaves as an element would, and so takes its buffers from the pool that it is offered.
pub struct Feed {
    pub local: Local,
    pub pad: gst::Pad,
    caps: gst::Caps,
    pool: Option<gst::BufferPool>,
}

impl Feed {
    /// Feeds the element named `in`. Nothing is sent yet.
    pub fn bare(local: Local) -> Self {
        let pad = gst::Pad::builder(gst::PadDirection::Src).name("feed").build();
        pad.set_active(true).unwrap();
        pad.link(&local.element("in").static_pad("sink").unwrap()).unwrap();
        Self { local: local.started(), pad, caps: gst::Caps::new_empty(), pool: None }
    }

    /// Starts a stream of [`SMALL`] frames to `sink`, which must be the last element.
    pub fn new(memory: Memory, sink: &str) -> Self {
        let description =
            format!("identity name=in ! {} ! {sink} sync=false async=false", memory.upload());
        Self::bare(memory.pipeline(&description)).begun(SMALL)
    }

    pub fn begun(mut self, caps: &str) -> Self {
        self.event(gst::event::StreamStart::new("feed"));
        self.set_caps(caps);
        self.event(gst::event::Segment::new(&gst::FormattedSegment::<ClockTime>::new()));
        self
    }

    pub fn set_caps(&mut self, caps: &str) {
        self.caps = caps.parse().unwrap();
        self.event(gst::event::Caps::new(&self.caps));
        self.use_pool(0);
    }

    /// Takes a new pool from downstream, and limits it to `most` buffers unless that is 0.
    pub fn use_pool(&mut self, most: u32) {
        self.pool.take().inspect(|old| old.set_active(false).unwrap());
        let mut query = gst::query::Allocation::new(Some(&self.caps), true);
        self.pad.peer_query(&mut query);
        if let Some((Some(pool), size, ..)) = query.allocation_pools().next() {
            let mut config = pool.config();
            config.set_params(Some(&self.caps), size, 0, most);
            pool.set_config(config).unwrap();
            pool.set_active(true).unwrap();
            self.pool = Some(pool);
        }
    }

    pub fn info(&self) -> VideoInfo {
        VideoInfo::from_caps(&self.caps).unwrap()
    }

    /// A buffer with whatever it held before.
    pub fn blank(&self) -> gst::Buffer {
        match &self.pool {
            Some(pool) => pool.acquire_buffer(None).unwrap(),
            None => gst::Buffer::with_size(self.info().size()).unwrap(),
        }
    }

    /// A frame whose [`number`] is `n`, with the times of the `n`th.
    pub fn frame(&self, n: u32) -> gst::Buffer {
        let mut buffer = self.blank();
        let contents = buffer.get_mut().unwrap();
        paint(contents, &self.info(), |_, _, column| n.to_le_bytes()[column % 4]);
        contents.set_pts(FRAME_TIME * u64::from(n));
        contents.set_duration(FRAME_TIME);
        buffer
    }

    pub fn sample(&self, buffer: &gst::Buffer) -> gst::Sample {
        gst::Sample::builder().buffer(buffer).caps(&self.caps).build()
    }

    pub fn try_push(&self, buffer: gst::Buffer) -> Result<gst::FlowSuccess, gst::FlowError> {
        self.pad.push(buffer)
    }

    #[track_caller]
    pub fn push(&self, buffer: gst::Buffer) {
        assert!(self.try_push(buffer).is_ok(), "{:?}", self.local.errors());
    }

    /// Pushes frame `n` after `change` has had it.
    #[track_caller]
    pub fn push_with(&self, n: u32, change: impl FnOnce(&mut gst::BufferRef)) {
        let mut buffer = self.frame(n);
        change(buffer.get_mut().unwrap());
        self.push(buffer);
    }

    #[track_caller]
    pub fn send(&self, numbers: impl IntoIterator<Item = u32>) {
        for n in numbers {
            self.push(self.frame(n));
        }
    }

    #[track_caller]
    pub fn event(&self, event: gst::Event) {
        assert!(self.pad.push_event(event), "{:?}", self.local.errors());
    }

    #[track_caller]
    pub fn end(&self) {
        self.event(gst::event::Eos::new());
    }
}

impl Drop for Feed {
    fn drop(&mut self) {
        self.pool.take().map(|pool| pool.set_active(false));
    }
}

/// A live consumer, and the lossless feed of which it has had frame 0.
#[track_caller]
pub fn flowing(memory: Memory, socket: &Socket) -> (Local, Feed) {
    let consumer = memory.consume(socket, "");
    let feed = Feed::new(memory, &socket.lossless_sink());
    feed.send([0]);
    assert_eq!(number(&consumer.pull().unwrap()), 0);
    (consumer, feed)
}

/// A custom event that has only a name.
pub fn mark(name: &str) -> gst::Event {
    gst::event::CustomDownstream::new(gst::Structure::new_empty(name))
}

/// Sets each byte of a picture from its plane, row and place in the row.
pub fn paint(
    buffer: &mut gst::BufferRef,
    info: &VideoInfo,
    byte: impl Fn(usize, usize, usize) -> u8,
) {
    let mut frame = VideoFrameRef::from_buffer_ref_writable(buffer, info).unwrap();
    for plane in 0..info.n_planes() as usize {
        let stride = frame.plane_stride()[plane] as usize;
        let rows = frame.plane_data_mut(plane as u32).unwrap().chunks_mut(stride);
        for (row, bytes) in rows.enumerate() {
            bytes.iter_mut().enumerate().for_each(|(column, it)| *it = byte(plane, row, column));
        }
    }
}

/// The number of a frame from a [`Feed`]. It fails if the frame is torn.
#[track_caller]
pub fn number(sample: &gst::Sample) -> u32 {
    let info = VideoInfo::from_caps(sample.caps().unwrap()).unwrap();
    let frame = VideoFrameRef::from_buffer_ref_readable(sample.buffer().unwrap(), &info).unwrap();
    let bytes = frame.plane_data(0).unwrap();
    let first: [u8; 4] = bytes[..4].try_into().unwrap();
    let whole = first.repeat(info.width() as usize / 4);
    let mut rows = bytes.chunks(frame.plane_stride()[0] as usize);
    assert!(rows.all(|row| row.starts_with(&whole)), "the frame is torn");
    u32::from_le_bytes(first)
}

/// Publishes a padded frame at time 0, as a program that is not GStreamer may.
pub fn publish_padded(socket: &Socket) -> cudaipc::Publisher {
    let address = socket.to_string().parse().unwrap();
    let publisher = cudaipc::Publisher::bind(&address, Default::default()).unwrap();
    publisher.publish(padded(cudaipc::Timing { pts: Some(0), ..Default::default() })).unwrap();
    publisher
}

/// A frame of [`SMALL`] with padded rows.
pub fn padded(timing: cudaipc::Timing) -> cudaipc::Outgoing {
    use cudaipc::{Allocator, Format, Layout, Outgoing, Plane, Pool};

    let layout = Layout::new([Plane { offset: 64, stride: 512 }]).unwrap();
    let mut lease = Pool::new(Allocator::host(), layout, 64 + 512 * 48).lease().unwrap();
    for row in lease.bytes_mut().unwrap()[64..].chunks_mut(512) {
        row[..256].fill(7);
    }
    let video =
        cudaipc::Video { pixel_format: "RGBA".into(), width: 64, height: 48, caps: SMALL.into() };
    let extents = cudaipc::PixelFormat::named("RGBA").unwrap().extents(64, 48);
    let format = Format::described(video, extents).unwrap();
    Outgoing::leased(format.into(), lease).with_timing(timing)
}
