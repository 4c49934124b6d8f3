//! What an application sees: properties, signals, the URI, and the manual's account of them.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::sync::{Arc, Mutex};

use gst::prelude::*;

use crate::support::{
    Feed, KEEP, Local, Memory, Remote, Socket, init, number, on_host_and_gpu, subscribers, until,
};

on_host_and_gpu!(
    fn signals_and_stats_tell_who_is_subscribed(memory: Memory) {
        let socket = Socket::new();
        let feed = Feed::new(memory, &socket.sink());
        let (sink, heard) = (feed.local.element("sink"), Arc::new(Mutex::new(Vec::new())));
        for signal in ["subscriber-connected", "subscriber-disconnected"] {
            let heard = heard.clone();
            sink.connect(signal, false, move |arguments| {
                let sink: gst::Element = arguments[0].get().unwrap();
                let pid: u32 = arguments[1].get::<gst::Structure>().unwrap().get("pid").unwrap();
                let count: u32 = sink.property("num-subscribers");
                heard.lock().unwrap().push((signal, pid, count, subscribers(&sink).len()));
                None
            });
        }
        let other = Remote::launch(&format!("{} ! fakesink", socket.source()));
        until("it is heard", || heard.lock().unwrap().len() == 1);
        feed.send(0..3);
        let [figures] = &subscribers(&sink)[..] else { panic!("there is one subscriber") };
        assert_eq!(figures.get("name"), Ok("gst-launch-1.0"));
        assert_eq!((figures.get("delivery"), figures.get("sent")), (Ok("latest"), Ok(3u64)));

        let pid = other.pid();
        drop(other);
        until("it is heard", || heard.lock().unwrap().len() == 2);
        assert_eq!(
            *heard.lock().unwrap(),
            [("subscriber-connected", pid, 1, 1), ("subscriber-disconnected", pid, 0, 0)]
        );
    }

    fn uridecodebin_and_playbin_open_the_uri(memory: Memory) {
        let camera = memory.camera("num-buffers=10");
        let uncut = memory.play(&format!("{camera} ! {KEEP}")).hashes();
        let socket = Socket::new();
        let produce = || memory.play(&format!("{camera} ! {}", socket.lossless_sink()));
        let producer = produce();
        let out = format!("{} ! {KEEP} max-buffers=2", memory.upload());
        let decoder = memory.play(&format!("uridecodebin uri=cudaipc://{socket} ! {out}"));
        assert_eq!(decoder.hashes(), uncut);
        // Until decodebin has linked, the source cannot know what downstream takes.
        assert!(decoder.stat("source", "copied") <= u64::from(memory == Memory::Gpu));
        drop(producer);

        for taken in ["ANY", "video/x-raw"] {
            let _producer = produce();
            let out = gst::parse::launch(&format!("{KEEP} caps={taken}")).unwrap();
            let player = memory.pipeline(&format!("playbin uri=cudaipc://{socket}"));
            player.pipeline.set_property("video-sink", &out);
            let player = player.started();
            player.await_eos();
            assert_eq!(player.hashes(), uncut, "{taken}");
        }
    }

    fn a_launch_line_for_nvcodecs_pair_runs(memory: Memory) {
        let settings = match memory {
            Memory::Host => {
                [("cuda-device-id=-1", "io-mode=copy"), ("cuda-device-id=-1", "io-mode=1")]
            }
            Memory::Gpu => [
                ("cuda-device-id=0 ipc-mode=legacy", "io-mode=copy"),
                ("ipc-mode=1", "cuda-device-id=0 io-mode=import"),
            ],
        };
        for (sink, source) in settings {
            let socket = Socket::new();
            let _producer = Remote::launch(&format!(
                "{} ! rscudaipcsink address={socket} {sink}",
                memory.camera("is-live=true")
            ));
            let consumer = memory.play(&format!(
                "rscudaipcsrc address={socket} {source} buffer-size=3 connection-timeout=30 \
                 processing-deadline=20000000 num-buffers=10 ! {} ! {KEEP} max-buffers=1",
                memory.caps()
            ));
            assert_eq!(consumer.hashes().len(), 10);
        }
    }
);

#[test]
fn nvcodecs_properties_have_the_same_types_and_numbers_here() {
    init();
    let make = |name| gst::ElementFactory::make(name).build().unwrap();
    let (sink, source) = (make("rscudaipcsink"), make("rscudaipcsrc"));
    for element in [&sink, &source] {
        assert_eq!(element.property::<String>("address"), "/tmp/gst.cuda.ipc");
        assert_eq!(element.property::<i32>("cuda-device-id"), -1);
    }
    source.set_property("buffer-size", i32::MAX as u32);
    source.set_property("connection-timeout", i32::MAX as u32);
    source.set_property("processing-deadline", u64::MAX);
    assert!(source.query(&mut gst::query::Latency::new()));
    for (element, property, nicks) in
        [(&sink, "ipc-mode", ["legacy", "mmap"]), (&source, "io-mode", ["copy", "import"])]
    {
        let class = glib::EnumClass::with_type(element.property_type(property).unwrap()).unwrap();
        assert_eq!([0, 1].map(|number| class.value(number).unwrap().nick()), nicks);
    }
}

#[test]
fn the_socket_is_private_unless_it_is_widened() {
    let group = rustix::process::getegid().as_raw();
    for (properties, mode) in [
        (String::new(), 0o600),
        ("permissions=0666".into(), 0o666),
        (format!("group={group}"), 0o660),
        (format!("group={group} permissions=0620"), 0o620),
    ] {
        let socket = Socket::new();
        let _feed = Feed::new(Memory::Host, &format!("{} {properties}", socket.sink()));
        let file = std::fs::metadata(socket.path()).unwrap();
        assert_eq!((file.mode() & 0o777, file.gid()), (mode, group), "{properties}");
    }
}

#[test]
fn an_abstract_address_works_as_a_uri_and_makes_no_file() {
    let socket = Socket::new();
    let feed = Feed::new(Memory::Host, &format!("rscudaipcsink address=\"@{socket} é\""));
    feed.send([5]);
    let consumer = Local::new(&format!("rscudaipcsrc name=source ! {KEEP}"));
    let source: gst::URIHandler = consumer.element("source").dynamic_cast().unwrap();
    let uri = format!("cudaipc://@{socket}%20%C3%A9");
    source.set_uri(&uri).unwrap();
    assert!(source.set_uri("cudaipc://").is_err());
    assert_eq!(source.uri().unwrap(), uri);
    assert_eq!(number(&consumer.started().pull().unwrap()), 5);
    assert_eq!(std::fs::read_dir(socket.path().parent().unwrap()).unwrap().count(), 0);
}

/// A property's default as the manual writes it.
fn default_of(property: &glib::ParamSpec) -> String {
    let value = property.default_value();
    if !property.flags().contains(glib::ParamFlags::WRITABLE) || value.get() == Ok(None::<&str>) {
        return String::new();
    }
    match glib::EnumValue::from_value(value) {
        Some((_, value)) => value.nick().into(),
        None => value.serialize().unwrap().into(),
    }
}

#[test]
fn the_manual_lists_every_property_with_its_default() {
    init();
    let manual = std::fs::read_to_string("docs/elements.md").unwrap();
    for name in ["cudaipcsink", "cudaipcsrc"] {
        let element = gst::ElementFactory::make(&format!("rs{name}")).build().unwrap();
        let properties = element.list_properties();
        let own = properties.iter().filter(|it| it.owner_type() == element.type_());
        let actual: BTreeMap<_, _> = own.map(|it| (it.name(), default_of(it))).collect();

        let section = manual.lines().skip_while(|line| *line != format!("## {name}"));
        let table = section.skip_while(|line| !line.starts_with("| `"));
        let rows = table.take_while(|line| line.starts_with('|')).map(|row| {
            let mut cells = row.split('|').skip(1).map(|cell| cell.trim().trim_matches('`'));
            (cells.next().unwrap(), cells.next().unwrap().to_string())
        });
        assert_eq!(BTreeMap::from_iter(rows), actual);
    }
}

#[test]
fn the_source_keeps_the_properties_and_queries_of_its_base_class() {
    let socket = Socket::new();
    let consumer = Memory::Host.consumer(&socket, "num-buffers=2 do-timestamp=true");
    let source: gst_base::PushSrc = consumer.element("source").downcast().unwrap();
    assert_eq!(source.set_state(gst::State::Paused), Ok(gst::StateChangeSuccess::NoPreroll));
    consumer.reach(gst::State::Playing);
    let feed = Feed::new(Memory::Host, &socket.lossless_sink());
    feed.push_with(0, |buffer| buffer.set_pts(None));
    feed.send(1..4);
    let buffers = Vec::from_iter(consumer.samples().iter().filter_map(|it| it.buffer_owned()));
    assert_eq!(buffers.len(), 2);
    assert!(buffers[0].pts().is_some() && buffers[0].pts() == buffers[0].dts());
    assert_eq!(source.query_position(), buffers[1].pts().opt_add(buffers[1].duration()));
    let mut seeking = gst::query::Seeking::new(gst::Format::Time);
    assert!(source.query(&mut seeking) && !seeking.result().0);

    consumer.reach(gst::State::Null);
    source.set_property("is-live", false);
    assert_eq!(source.set_state(gst::State::Paused), Ok(gst::StateChangeSuccess::Success));
    source.set_state(gst::State::Null).unwrap();
}

#[test]
fn a_setting_that_has_no_effect_gives_a_warning() {
    let socket = Socket::new();
    let consumer = Memory::Host.consume(&socket, "buffer-size=300");
    consumer.note("buffer-size counts as 256");
    let source = consumer.element("source");
    source.set_property("address", socket.to_string());
    source.set_property("io-mode", source.property_value("io-mode"));
    source.set_property("processing-deadline", 1u64);
    assert_eq!(consumer.notes("no effect"), [""; 0]);
    source.set_property("reconnect", false);
    consumer.note("reconnect has no effect");
}

#[test]
fn the_sources_log_has_its_state_changes_events_and_buffers() {
    let socket = Socket::new();
    let feed = Feed::new(Memory::Host, &socket.sink());
    feed.send([0]);
    let line = format!("{} num-buffers=1 ! fakesink", socket.source());
    let log = Remote::launch_with(&[("GST_DEBUG", "rscudaipcsrc:7")], &line).finish();
    let expected =
        ["changing state", "downstream takes", "received a \"segment\"", "pushing frame 0"];
    crate::support::assert_mentions(&log, &expected);
}
