//! Real jobs give the same result when they are split in two as in one pipeline.

use gst::prelude::*;
use gst::{ClockTime, SeekFlags, SeekType};
use gst_base::prelude::*;

use crate::support::{KEEP, Local, Remote, Socket, eventually, init, until};

const CAPS: &str = "video/x-raw,format=I420,width=64,height=48,framerate=50/1";
const FRAMES: usize = 25;

fn camera(properties: &str) -> String {
    format!("videotestsrc pattern=ball {properties} ! {CAPS}")
}

/// The end of a pipeline that writes a file, and the demuxer that reads it.
struct Recorder {
    ending: String,
    demuxer: &'static str,
    file: tempfile::NamedTempFile,
}

impl Recorder {
    fn all() -> [Self; 4] {
        init();
        // Not every build of GStreamer has these encoders. Without them, raw video is recorded.
        let has = |name| gst::ElementFactory::find(name).is_some();
        let encoder = if has("jpegenc") { "jpegenc" } else { "videoconvert" };
        let mp4 = match has("x264enc") {
            true => "x264enc tune=zerolatency speed-preset=ultrafast threads=1 ! mp4mux".into(),
            false => format!("{encoder} ! qtmux"),
        };
        let matroska = |filter| (format!("{filter} ! {encoder} ! matroskamux"), "matroskademux");
        [
            (mp4, "qtdemux"),
            matroska("identity"),
            matroska("videorate skip-to-first=true"),
            matroska("compositor start-time-selection=first"),
        ]
        .map(|(elements, demuxer)| {
            let file = tempfile::NamedTempFile::new().unwrap();
            let ending = format!("{elements} ! filesink location={}", file.path().display());
            Self { ending, demuxer, file }
        })
    }

    /// Whether it writes exactly the frames that it is given.
    fn keeps_frames(&self) -> bool {
        !self.ending.starts_with("videorate") && !self.ending.starts_with("compositor")
    }

    fn record(&self, beginning: &str) -> Local {
        Local::play(&format!("{beginning} ! {}", self.ending))
    }

    fn read(&self) -> Vec<gst::Buffer> {
        let path = self.file.path().display();
        let reader = Local::play(&format!("filesrc location={path} ! {} ! {KEEP}", self.demuxer));
        reader.samples().iter().filter_map(|it| it.buffer_owned()).collect()
    }

    /// The milliseconds from each frame of the file to the next.
    fn steps(&self) -> Vec<u64> {
        let step = |it: &[gst::Buffer]| (it[1].pts().unwrap() - it[0].pts().unwrap()).mseconds();
        self.read().windows(2).map(step).collect()
    }
}

fn advance(consumers: &[Local], frames: u64) {
    let counts = Vec::from_iter(consumers.iter().map(|it| it.stat("source", "received")));
    for (consumer, count) in consumers.iter().zip(counts) {
        consumer.await_stat("source", "received", count + frames);
    }
}

#[test]
fn a_file_that_is_processed_in_two_parts_has_the_same_frames_at_the_same_times() {
    let clip = camera(&format!("num-buffers={FRAMES}"));
    for recorder in Recorder::all() {
        let contents = || {
            let content = |it: &gst::Buffer| (it.pts(), it.map_readable().unwrap().to_vec());
            Vec::from_iter(recorder.read().iter().map(content))
        };
        recorder.record(&clip).await_eos();
        let (whole, socket) = (contents(), Socket::new());
        let _producer = Remote::launch(&format!("{clip} ! {}", socket.lossless_sink()));
        recorder.record(&format!("{} is-live=false", socket.source())).await_eos();
        assert!(whole.len() >= FRAMES, "{}: {}", recorder.ending, whole.len());
        assert!(contents() == whole, "{}", recorder.ending);
    }
}

#[test]
fn two_streams_are_composited_as_in_one_pipeline() {
    let clips = ["", "motion=sweep"].map(|it| camera(&format!("num-buffers={FRAMES} {it}")));
    let mix = |[left, right]: &[String; 2]| {
        let mixer = format!("compositor name=mix sink_1::xpos=64 ! {KEEP}");
        Local::play(&format!("{mixer} {left} ! mix.sink_0 {right} ! mix.sink_1")).hashes()
    };
    let sockets = [Socket::new(), Socket::new()];
    let _producers =
        [0, 1].map(|n| Remote::launch(&format!("{} ! {}", clips[n], sockets[n].lossless_sink())));
    let split =
        mix(&sockets.each_ref().map(|it| format!("rscudaipcsrc address={it} is-live=false")));
    assert!(split.len() == FRAMES && split == mix(&clips));
}

#[test]
fn a_late_joiner_records_a_camera_as_one_pipeline_does_whatever_its_latency() {
    let record = |milliseconds| {
        let (socket, recorders) = (Socket::new(), Recorder::all());
        let delay = "queue max-size-time=0 max-size-buffers=0";
        let sink = format!("{} delivery=lossless", socket.sink());
        let producer = Local::new(&format!("{} ! {delay} ! {sink}", camera("is-live=true")));
        producer.pipeline.set_latency(ClockTime::from_mseconds(milliseconds));
        let producer = producer.started();
        let whole = recorders.each_ref().map(|recorder| {
            recorder.record(&camera(&format!("num-buffers={FRAMES}"))).await_eos();
            recorder.steps()
        });
        producer.await_stat("sink", "sent", 5);
        let source = format!("{} num-buffers={FRAMES}", socket.source());
        let consumers = recorders.each_ref().map(|recorder| recorder.record(&source));
        for ((recorder, consumer), whole) in recorders.iter().zip(consumers).zip(whole) {
            consumer.await_eos();
            let split = recorder.steps();
            // An element that makes its own frames may add some at the end.
            let is_as_long =
                split.len() == whole.len() || !recorder.keeps_frames() && split.len() >= FRAMES - 1;
            let is_even = split.iter().all(|step| step.abs_diff(whole[0]) <= 1);
            assert!(is_as_long && is_even, "{milliseconds} ms, {}: {split:?}", recorder.ending);
        }
    };
    std::thread::scope(|scope| {
        for milliseconds in [20, 200, 2000] {
            scope.spawn(move || record(milliseconds));
        }
    });
}

#[test]
fn a_recording_goes_on_through_seeks_changes_of_rate_errors_and_restarts() {
    let (socket, recorders) = (Socket::new(), Recorder::all());
    let sink = format!("{} delivery=lossless wait-for-subscribers=4", socket.sink());
    let consumers = recorders.each_ref().map(|recorder| recorder.record(&socket.source()));
    let player = Local::play(&format!("{} ! {sink}", camera("")));
    advance(&consumers, 5);
    for (rate, seconds) in [(1.0, 3600), (2.0, 0), (0.5, 10)] {
        let (start, end) = (ClockTime::from_seconds(seconds), ClockTime::NONE);
        player
            .pipeline
            .seek(rate, SeekFlags::FLUSH, SeekType::Set, start, SeekType::None, end)
            .unwrap();
        advance(&consumers, 5);
    }
    drop(player);
    let crashing = Remote::launch(&format!("{} ! {sink}", camera("is-live=true")));
    until("they have all come back", || {
        consumers.iter().all(|it| it.stat("source", "connections") == 2)
    });
    advance(&consumers, 5);
    drop(crashing);
    let failing = eventually("the address is free", || {
        cudaipc::Publisher::bind(&socket.to_string().parse().unwrap(), Default::default()).ok()
    });
    failing.wait_for_subscribers(consumers.len(), None).unwrap();
    failing.fail("no camera");
    consumers.iter().for_each(|consumer| drop(consumer.note("no camera")));
    drop(failing);
    let _last = Local::play(&format!("{} ! {sink}", camera("num-buffers=5")));

    for (recorder, consumer) in recorders.iter().zip(consumers) {
        consumer.await_eos();
        let (received, steps) = (consumer.stat("source", "received") as usize, recorder.steps());
        if recorder.keeps_frames() {
            assert_eq!(steps.len() + 1, received, "{}", recorder.ending);
        } else {
            assert!(
                steps.len() > FRAMES && steps.iter().all(|step| step.abs_diff(20) <= 1),
                "{steps:?}"
            );
        }
    }
}

#[test]
fn a_compositor_takes_cameras_whose_latencies_differ_by_more_than_a_window() {
    let sockets = [Socket::new(), Socket::new()];
    let _producers = [(&sockets[0], 20), (&sockets[1], 600)].map(|(socket, milliseconds)| {
        let producer =
            Local::new(&format!("{} ! queue ! {}", camera("is-live=true"), socket.sink()));
        producer.pipeline.set_latency(ClockTime::from_mseconds(milliseconds));
        producer.started()
    });
    let [near, far] = sockets.each_ref().map(|it| format!("rscudaipcsrc address={it} ! mix."));
    let consumer = Local::play(&format!("compositor name=mix ! {KEEP} sync=true {near} {far}"));
    let out: gst_base::BaseSink = consumer.element("out").downcast().unwrap();
    until("the pipeline waits for the later camera", || out.latency().mseconds() >= 600);
    (0..10).for_each(|_| drop(consumer.pull().unwrap()));
}
