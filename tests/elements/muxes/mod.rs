//! The elements around `nvstreammux`. `scripts/test-deepstream` runs these with NVIDIA's meta
//! libraries, on the pretend driver. The muxer is a stand-in, unless the real new one is installed.

mod batch_meta;
mod decoded;
mod stand_in;

use std::sync::{Arc, Mutex};

use cudaipc::{Frame, Meta, ResultsOptions, Subscriber, Value};
use gst::prelude::*;

use crate::support::native::{is_rerun, rerun};
use crate::support::{Feed, KEEP, Local, Memory, PATIENCE, SMALL, Socket, assert_mentions, until};

const NVMM: &str = "video/x-raw(memory:NVMM)";

fn new_mux() -> String {
    stand_in::register();
    let name = gst::ElementFactory::find("nvstreammux").map_or(stand_in::NAME, |_| "nvstreammux");
    format!("{name} name=mux batch-size=2")
}

fn old_mux(properties: &str) -> String {
    stand_in::register();
    format!("{} name=mux batch-size=2 {properties}", stand_in::NAME)
}

/// Two cameras, at pads 3 and 5 of a muxer, and the addresses that its batches are published at.
struct Site {
    cameras: [Socket; 2],
    out: Socket,
}

const PADS: [u32; 2] = [3, 5];

impl Site {
    fn new() -> Self {
        Self { cameras: [Socket::new(), Socket::new()], out: Socket::new() }
    }

    /// `second` are properties of the second source.
    fn analytics(&self, mux: &str, sink: &str, second: &str) -> Local {
        let ([a, b], out) = (&self.cameras, &self.out);
        Local::play(&format!(
            "{mux} ! rscudaipcsink name=sink address={out}%u delivery=lossless \
             wait-for-subscribers=1 sync=false async=false {sink} \
             rscudaipcsrc name=source address={a} is-live=false ! queue ! mux.sink_3 \
             rscudaipcsrc name=second address={b} is-live=false {second} ! mux.sink_5"
        ))
    }

    fn feed(&self, camera: usize, caps: &str) -> Feed {
        let sink =
            format!("identity name=in ! {} async=false", self.cameras[camera].lossless_sink());
        Feed::bare(Local::new(&sink)).begun(caps)
    }

    fn address(&self, camera: usize) -> String {
        format!("{}{}", self.out, PADS[camera])
    }

    /// Collects what each of the sink's streams has, up to its end.
    fn outputs(&self) -> [std::thread::JoinHandle<Vec<Seen>>; 2] {
        [0, 1].map(|camera| collect(subscribe(&self.address(camera))))
    }
}

fn subscribe(address: &str) -> Subscriber {
    Subscriber::new(&address.parse().unwrap(), Default::default()).unwrap()
}

#[derive(Debug)]
struct Seen {
    id: cudaipc::FrameId,
    pts: Option<u64>,
    caps: String,
    pixels: Vec<u8>,
    metas: Vec<Meta>,
}

fn collect(mut subscriber: Subscriber) -> std::thread::JoinHandle<Vec<Seen>> {
    let see = |frame: Frame| Seen {
        id: frame.id(),
        pts: frame.timing().pts,
        caps: frame.format().as_video().map_or(String::new(), |it| it.caps.clone()),
        pixels: frame.to_vec().unwrap(),
        metas: frame.metas().to_vec(),
    };
    std::thread::spawn(move || {
        std::iter::from_fn(|| subscriber.next_frame(Some(PATIENCE)).unwrap()).map(see).collect()
    })
}

/// The label and the box of each region, in the order of the labels.
fn regions(metas: &[Meta]) -> Vec<(String, [i128; 4])> {
    let region = |meta: &Meta| {
        let number = |name| match meta.get(name).unwrap().plain() {
            Value::Int(number) => *number,
            other => panic!("{other:?}"),
        };
        let Value::Text(label) = meta.get("type").unwrap().plain() else { panic!("{meta:?}") };
        (label.clone(), ["x", "y", "width", "height"].map(number))
    };
    let mut all =
        Vec::from_iter(metas.iter().filter(|it| it.name == "region-of-interest").map(region));
    all.sort();
    all
}

fn with_car(buffer: &mut gst::BufferRef) {
    let mut region = gst_video::VideoRegionOfInterestMeta::add(buffer, "car", (8, 6, 16, 12));
    region.add_param("detection, class_id=2".parse().unwrap());
}

/// Has `infer` see each frame of each batch, and keeps what it gives.
fn probe<T: Send + 'static>(
    analytics: &Local,
    infer: impl Fn(batch_meta::Frame) -> T + Send + Sync + 'static,
) -> Arc<Mutex<Vec<Vec<T>>>> {
    analytics.watch("sink", move |_, info| {
        Some(batch_meta::frames(info.buffer()?).into_iter().map(&infer).collect())
    })
}

#[test]
#[ignore = "needs DeepStream's meta libraries"]
fn host_frames_of_any_size_join_a_running_mux_and_leave_as_streams_of_their_own() {
    let site = Site::new();
    let (analytics, outputs) = (site.analytics(&new_mux(), "", ""), site.outputs());
    let first = site.feed(0, SMALL);
    first.send(0..2);
    analytics.await_stat("sink", "sent", 1);
    // These fields are true only where a demuxer has left them.
    let fields = "batch-size=1,gpu-id=1,nvbuf-memory-type=nvbuf-mem-cuda-unified";
    let second = site.feed(1, &format!("{},{fields}", SMALL.replace("64", "32")));
    second.send(100..104);
    first.send(2..4);
    second.end();
    first.end();

    for (output, (width, numbers)) in outputs.into_iter().zip([(64, 0..4u32), (32, 100..104)]) {
        let seen = output.join().unwrap();
        assert_eq!(seen.len(), 4);
        for (frame, n) in seen.iter().zip(numbers) {
            assert!(frame.pixels == n.to_le_bytes().repeat(width * 48), "{n} {}", frame.caps);
            assert_eq!(frame.pts, Some(u64::from(n) * 20_000_000));
            assert!(!frame.caps.contains("gpu-id") && !frame.caps.contains("batch-size"));
        }
    }
    analytics.await_eos();
    assert_eq!((analytics.stat("sink", "sent"), analytics.copies("sink", "batch")), (8, 8));
    assert_eq!(analytics.notes("left behind"), [""; 0]);
}

/// Two cameras, of which the first has cars, go through `mux` to a detector that sees a bus at `bus`.
/// Gives what DeepStream saw on the first camera's frames, and checks what their viewers get.
fn detect_buses(mux: &str, second: &str, bus: [f32; 4]) -> (Local, Vec<batch_meta::Object>) {
    let site = Site::new();
    let analytics = site.analytics(mux, "metas-only=true", second);
    let seen = probe(&analytics, move |frame| {
        let before = (frame.source(), frame.objects());
        frame.detect(bus);
        before
    });
    let viewers = [0, 1].map(|camera| {
        let mut viewer = subscribe(&site.cameras[camera].to_string());
        let mut results = ResultsOptions::parse(&site.address(camera)).unwrap();
        results.timeout = None;
        viewer.set_results(results).unwrap();
        collect(viewer)
    });
    let feeds = [0, 1].map(|camera| site.feed(camera, SMALL));
    feeds.iter().for_each(|feed| feed.local.await_subscribers(2));
    for n in 0..3 {
        feeds[0].push_with(n, with_car);
        feeds[1].send([n]);
    }
    feeds.iter().for_each(Feed::end);
    for frame in viewers.into_iter().flat_map(|viewer| viewer.join().unwrap()) {
        assert_eq!(regions(&frame.metas)[0], ("bus".into(), [16, 12, 32, 24]));
        assert_mentions(&format!("{:?}", frame.metas), &["classification", "red"]);
    }
    analytics.await_eos();

    let seen = seen.lock().unwrap().concat();
    let of_pad = |pad| Vec::from_iter(seen.iter().filter(|it| it.0 == (pad, pad)).map(|it| &it.1));
    assert_eq!((of_pad(3).len(), of_pad(5)), (3, vec![&Vec::new(); 3]));
    (analytics, of_pad(3)[2].clone())
}

#[test]
#[ignore = "needs DeepStream's meta libraries"]
fn detections_go_into_the_new_mux_and_each_camera_gets_its_results() {
    let (_, objects) = detect_buses(&new_mux(), "", [16.0, 12.0, 32.0, 24.0]);
    assert_eq!(objects, [("car".into(), [8.0, 6.0, 16.0, 12.0], 2, vec![])]);
}

#[test]
#[ignore = "needs DeepStream's meta libraries"]
fn boxes_follow_the_old_muxs_scaling_and_padding_both_ways() {
    let stretched = detect_buses(&old_mux("width=128 height=192"), "", [32.0, 48.0, 64.0, 96.0]);
    assert_eq!(stretched.1[0].1, [16.0, 24.0, 32.0, 48.0]);
    let mux = old_mux("width=128 height=128 enable-padding=true");
    assert_eq!(detect_buses(&mux, "", [32.0, 40.0, 64.0, 48.0]).1[0].1, [16.0, 28.0, 32.0, 24.0]);
}

#[test]
#[ignore = "needs DeepStream's meta libraries"]
fn beside_an_input_with_no_batch_meta_the_old_mux_gets_none_and_results_still_return() {
    let mux = old_mux("width=128 height=96");
    let (analytics, objects) =
        detect_buses(&mux, "deepstream-meta=false", [32.0, 24.0, 64.0, 48.0]);
    assert_eq!(objects, []);
    assert_mentions(&analytics.note("other inputs"), &["USE_NEW_NVSTREAMMUX"]);
}

#[test]
#[ignore = "needs DeepStream's meta libraries"]
fn beside_a_source_that_may_give_system_memory_the_old_mux_gets_no_batch_meta() {
    let site = Site::new();
    let analytics = site.analytics(&old_mux("width=64 height=48"), "", "! videoconvert");
    let seen = probe(&analytics, batch_meta::Frame::objects);
    let (output, feed) = (collect(subscribe(&site.address(0))), site.feed(0, SMALL));
    feed.push_with(0, with_car);
    feed.end();
    assert_eq!(output.join().unwrap().len(), 1);
    assert_eq!(seen.lock().unwrap().concat(), [Vec::new()]);
    assert_mentions(&analytics.note("other inputs"), &["memory:NVMM"]);
}

#[test]
#[ignore = "needs DeepStream's meta libraries"]
fn one_source_at_two_pads_of_a_mux_makes_two_streams() {
    for mux in [new_mux(), old_mux("width=64 height=48")] {
        let site = Site::new();
        let analytics = Local::play(&format!(
            "{mux} ! fakesink name=sink sync=false async=false \
             {} is-live=false ! {NVMM} ! tee name=tee ! queue ! mux.sink_3 tee. ! queue ! mux.sink_5",
            site.cameras[0].source()
        ));
        let (seen, feed) = (probe(&analytics, batch_meta::Frame::source), site.feed(0, SMALL));
        feed.push_with(0, with_car);
        feed.end();
        analytics.await_eos();
        let mut sources = seen.lock().unwrap().concat();
        sources.sort();
        assert_eq!(sources, [(3, 3), (5, 5)], "{mux}");
        assert_mentions(&analytics.note("names one pad"), &["of its own"]);
    }
}

#[test]
#[ignore = "needs DeepStream's meta libraries"]
fn a_frame_keeps_its_id_and_its_detections_come_out_once() {
    for mux in [new_mux(), old_mux("width=64 height=48")] {
        let site = Site::new();
        let (_analytics, outputs) = (site.analytics(&mux, "", ""), site.outputs());
        let original = collect(subscribe(&site.cameras[0].to_string()));
        let feeds = [0, 1].map(|camera| site.feed(camera, SMALL));
        feeds[0].local.await_subscribers(2);
        feeds.iter().for_each(|feed| feed.push_with(0, with_car));
        feeds.iter().for_each(Feed::end);
        let [first, second] = outputs.map(|output| output.join().unwrap().remove(0));
        assert!(first.id == original.join().unwrap()[0].id && first.id != second.id);
        assert_eq!(regions(&first.metas), [("car".into(), [8, 6, 16, 12])], "{mux}");
    }
}

#[test]
#[ignore = "needs DeepStream's meta libraries"]
fn a_stream_ends_with_its_input_and_its_address_goes_with_its_pad() {
    let site = Site::new();
    let analytics = site.analytics(&old_mux("width=64 height=48"), "", "");
    let ([first, second], feeds) = (site.outputs(), [0, 1].map(|camera| site.feed(camera, SMALL)));
    feeds[0].send([0]);
    feeds[0].end();
    assert_eq!(first.join().unwrap().len(), 1);

    let exists = || std::path::Path::new(&site.address(0)).exists();
    assert!(exists());
    feeds[1].send([0]);
    analytics.await_stat("sink", "sent", 2);
    let stats = analytics.element("sink").property::<gst::Structure>("stats");
    assert_ne!(stats.get::<&str>("state").unwrap(), "ended");
    let sink = analytics.element("sink").static_pad("sink").unwrap();
    assert!(sink.send_event(stand_in::event(stand_in::PAD_DELETED, 3)) && !exists());
    feeds[1].send([1]);
    feeds[1].end();
    assert_eq!((second.join().unwrap().len(), analytics.stat("sink", "sent")), (2, 3));
}

#[test]
#[ignore = "needs DeepStream's meta libraries"]
fn the_caps_say_where_the_frames_are_and_not_where_they_were() {
    let stale = format!("{SMALL},gpu-id=1,nvbuf-memory-type=nvbuf-mem-cuda-unified");
    let site = Site::new();
    let source = site.cameras[0].source();
    let consumer = Local::play(&format!("{source} ! {NVMM},gpu-id=0 ! {KEEP}"));
    let unified = Local::play(&format!(
        "{source} ! {NVMM},nvbuf-memory-type=nvbuf-mem-cuda-unified ! {KEEP}"
    ));
    let feed = site.feed(0, &stale);
    feed.local.await_subscribers(2);
    feed.send([0]);
    let caps = consumer.pull().unwrap().caps().unwrap().to_string();
    assert_mentions(&caps, &["gpu-id=(int)0", "nvbuf-mem-cuda-device"]);
    assert_mentions(&unified.error(), &["does not take", "nvvideoconvert"]);
}

#[test]
#[ignore = "needs DeepStream's meta libraries"]
fn results_from_a_program_become_objects_with_their_classes() {
    let (socket, results) = (Socket::new(), Socket::new());
    let source = format!("{} results={results} results-timeout=-1", socket.source());
    let consumer = Local::play(&format!("{source} ! {NVMM} ! {KEEP}"));
    let publisher =
        cudaipc::Publisher::bind(&results.to_string().parse().unwrap(), <_>::default()).unwrap();
    let (feed, mut detector) =
        (Feed::new(Memory::Host, &socket.lossless_sink()), subscribe(&socket.to_string()));
    let frame = std::thread::spawn(move || detector.next_frame(Some(PATIENCE)).unwrap().unwrap());
    feed.local.await_subscribers(2);
    feed.send([0]);

    let labels =
        Value::Map(vec![("labels".into(), Value::List(vec!["blue".into(), "van".into()]))]);
    let car = (Meta::new("region-of-interest").with("label", "car").with("class_id", 7))
        .with("params", Value::Map(vec![("classification".into(), labels)]));
    let car = car.with("x", 1.5).with("y", -2).with("width", 100).with("height", 10);
    let supply = cudaipc::unstable::Supply::new(&publisher, None, 0);
    publisher.wait_for_subscribers(1, Some(PATIENCE)).unwrap();
    publisher.publish(supply.results(&frame.join().unwrap(), vec![car]).unwrap()).unwrap();

    let sample = consumer.pull().unwrap();
    let [frame] = batch_meta::frames(sample.buffer().unwrap())[..] else { panic!("not one frame") };
    let expected = ("car".into(), [1.5, 0.0, 62.5, 8.0], 7, vec!["blue".into(), "van".into()]);
    assert_eq!(frame.objects(), [expected]);
}

#[test]
#[ignore = "needs DeepStream's meta libraries"]
fn an_application_that_links_only_nvmm_opens_the_uri() {
    open_the_uri(&new_mux());
    open_the_uri(&old_mux("width=64 height=48"));
}

fn open_the_uri(mux: &str) {
    let socket = Socket::new();
    let app = Local::new(&format!("uridecodebin name=in uri=cudaipc://{socket} {mux} ! {KEEP}"));
    let pad = app.element("mux").request_pad_simple("sink_2").unwrap();
    app.element("in").connect_pad_added(move |_, added| {
        if added.current_caps().unwrap().features(0).unwrap().contains("memory:NVMM") {
            added.link(&pad).unwrap();
        }
    });
    let (app, feed) = (app.started(), Feed::new(Memory::Host, &socket.lossless_sink()));
    feed.push_with(0, with_car);
    let sample = app.pull().unwrap();
    let frame = batch_meta::frames(sample.buffer().unwrap())[0];
    assert_eq!((frame.source(), frame.objects().len()), ((2, 2), 1));
}

#[test]
#[ignore = "needs DeepStream's meta libraries"]
fn a_mux_that_measures_latency_finds_the_source_in_place_of_a_decoder() {
    if !is_rerun() {
        let name = "::a_mux_that_measures_latency_finds_the_source_in_place_of_a_decoder";
        return rerun(
            &[module_path!(), name].concat(),
            &[("NVDS_ENABLE_LATENCY_MEASUREMENT", "1")],
        );
    }
    let socket = Socket::new();
    let app = Local::play(&format!("{} ! {KEEP} {} ! mux.sink_0", new_mux(), socket.source()));
    let on_host = Local::play(&format!("{} ! {KEEP}", socket.source()));
    let last = app.watch("source", |_, info| {
        let meta = info.buffer()?.iter_meta::<gst::ReferenceTimestampMeta>().last()?;
        Some(meta.reference().structure(0)?.to_owned())
    });
    let feed = Feed::new(Memory::Host, &socket.lossless_sink());
    feed.local.await_subscribers(2);
    feed.send(0..2);
    app.pull().unwrap();
    // A converter would bring this one to a muxer, with its metas.
    let sample = on_host.pull().unwrap();
    let meta = sample.buffer().unwrap().iter_meta::<gst::ReferenceTimestampMeta>().last().unwrap();
    assert_eq!(meta.reference().structure(0).unwrap().get("frame_num"), Ok(0));
    until("both have passed", || last.lock().unwrap().len() == 2);
    let last = last.lock().unwrap().remove(1);
    assert_eq!((last.get("component_name"), last.get("frame_num")), (Ok("source"), Ok(1)));
    let [began, ended] = ["in_timestamp", "out_timestamp"].map(|it| last.get::<f64>(it).unwrap());
    assert!(began > 1e12 && began <= ended && ended - began < PATIENCE.as_millis() as f64);
}

#[test]
fn an_address_for_batches_refuses_other_frames_and_says_why() {
    let socket = Socket::new();
    let feed = Feed::new(Memory::Host, &format!("rscudaipcsink address={socket}%u"));
    assert_eq!(feed.try_push(feed.frame(0)), Err(gst::FlowError::Error));
    assert_mentions(&feed.local.error(), &["%u", "after nvstreammux"]);
}
