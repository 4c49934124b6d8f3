//! Pipelines in this process and in others.

mod feed;
mod local;
mod memory;
pub mod native;
mod remote;

use std::path::PathBuf;
use std::sync::Once;
use std::time::{Duration, Instant};

use gst::prelude::*;

pub use feed::{Feed, SMALL, flowing, mark, number, padded, paint, publish_padded};
pub use local::Local;
pub use memory::Memory;
pub(crate) use memory::on_host_and_gpu;
pub use remote::Remote;

/// How long anything may take before a test fails.
pub const PATIENCE: Duration = Duration::from_secs(40);

/// The plugin as it is shipped. Cargo builds it beside the test binary.
pub fn plugin_path() -> PathBuf {
    std::env::current_exe().unwrap().with_file_name("libgstrscudaipc.so")
}

pub fn init() {
    static INIT: Once = Once::new();
    INIT.call_once(|| {
        gst::init().unwrap();
        glib::log_set_always_fatal(glib::LogLevels::LEVEL_CRITICAL);
        gst::Plugin::load_file(plugin_path()).unwrap();
    });
}

/// Waits until `probe` gives something.
#[track_caller]
pub fn eventually<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(found) = probe() {
            return found;
        }
        assert!(start.elapsed() < PATIENCE, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(2));
    }
}

/// Waits until `condition` holds.
#[track_caller]
pub fn until(what: &str, mut condition: impl FnMut() -> bool) {
    eventually(what, || condition().then_some(()));
}

/// Lets enough time pass that what was published before is no longer fresh.
pub fn age() {
    std::thread::sleep(4 * cudaipc::SubscriberOptions::PATIENCE);
}

/// The figures of each of a sink's subscribers.
pub fn subscribers(sink: &gst::Element) -> Vec<gst::Structure> {
    let all: gst::Array = sink.property::<gst::Structure>("stats").get("subscribers").unwrap();
    all.iter().map(|it| it.get().unwrap()).collect()
}

/// Runs a call that might hang. `None` if it does.
fn unless_it_hangs<T: Send + 'static>(call: impl FnOnce() -> T + Send + 'static) -> Option<T> {
    let (done, wait) = std::sync::mpsc::channel();
    std::thread::spawn(move || done.send(call()));
    wait.recv_timeout(PATIENCE).ok()
}

/// Runs a call that might hang, and fails if it does.
#[track_caller]
pub fn promptly<T: Send + 'static>(call: impl FnOnce() -> T + Send + 'static) -> T {
    unless_it_hangs(call).expect("the call returns")
}

#[track_caller]
pub fn assert_mentions(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "{part:?} is not in {text:?}");
    }
}

/// An `appsink` that keeps every buffer until it is pulled.
pub const KEEP: &str =
    "appsink name=out sync=false async=false enable-last-sample=false wait-on-eos=false";

/// An address in a directory of its own. It formats as its path.
pub struct Socket(tempfile::TempDir);

impl Socket {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub fn path(&self) -> PathBuf {
        self.0.path().join("socket")
    }

    /// A sink that loses nothing, and waits for one subscriber.
    pub fn lossless_sink(&self) -> String {
        format!(
            "rscudaipcsink name=sink address={self} delivery=lossless wait-for-subscribers=1 \
             sync=false"
        )
    }

    /// A sink with the default delivery.
    pub fn sink(&self) -> String {
        format!("rscudaipcsink name=sink address={self}")
    }

    pub fn source(&self) -> String {
        format!("rscudaipcsrc name=source address={self}")
    }
}

impl std::fmt::Display for Socket {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.path().display().fmt(f)
    }
}

/// A hash of a picture's [`pixels`].
pub fn picture_hash(sample: &gst::Sample) -> u64 {
    let mut hasher = glib::Checksum::new(glib::ChecksumType::Md5).unwrap();
    hasher.update(&pixels(sample));
    u64::from_le_bytes(*hasher.digest().first_chunk().unwrap())
}

/// A picture's planes, without the padding of their rows.
pub fn pixels(sample: &gst::Sample) -> Vec<u8> {
    use gst_video::prelude::*;

    let info = gst_video::VideoInfo::from_caps(sample.caps().unwrap()).unwrap();
    let buffer = sample.buffer().unwrap();
    let frame = gst_video::VideoFrameRef::from_buffer_ref_readable(buffer, &info).unwrap();
    let format = cudaipc::PixelFormat::named(info.format().to_str()).unwrap();
    let mut pixels = Vec::new();
    for (plane, extent) in format.extents(info.width(), info.height()).iter().enumerate() {
        let rows =
            frame.plane_data(plane as u32).unwrap().chunks(frame.plane_stride()[plane] as usize);
        rows.take(extent.rows).for_each(|row| pixels.extend(&row[..extent.row_bytes]));
    }
    pixels
}
