//! Sound, encoded video and other buffers, with `media=any`.

use gst::prelude::*;
use gst::{BufferFlags, ClockTime};

use crate::support::{Feed, KEEP, Local, Socket, assert_mentions, eventually, until};

const CODED: &str = "video/x-vp8,width=64,height=48";
const SOUND: &str = "audio/x-raw,format=S16LE,layout=interleaved,channels=1,rate=8000";
const STEP: ClockTime = ClockTime::from_mseconds(20);

fn feed(sink: &str, caps: &str) -> Feed {
    let description = format!("identity name=in ! {sink} media=any sync=false async=false");
    Feed::bare(Local::new(&description)).begun(caps)
}

fn consume(socket: &Socket, properties: &str) -> Local {
    Local::play(&format!("{} media=any {properties} ! {KEEP}", socket.source()))
}

/// The nth buffer of a stream, whose bytes are all `n`.
fn buffer(n: u64, size: usize, flags: BufferFlags) -> gst::Buffer {
    let mut buffer = gst::Buffer::from_mut_slice(vec![n as u8; size]);
    let contents = buffer.make_mut();
    contents.set_pts(STEP * n);
    contents.set_dts(STEP * n);
    contents.set_duration(STEP);
    contents.set_offset(n);
    contents.set_flags(flags);
    buffer
}

/// Every tenth is a key frame.
fn coded(n: u64, size: usize) -> gst::Buffer {
    let is_key = n.is_multiple_of(10);
    buffer(n, size, if is_key { BufferFlags::empty() } else { BufferFlags::DELTA_UNIT })
}

fn bytes(sample: &gst::Sample) -> Vec<u8> {
    sample.buffer().unwrap().map_readable().unwrap().to_vec()
}

fn offset(sample: gst::Sample) -> u64 {
    sample.buffer().unwrap().offset()
}

#[test]
fn buffers_of_any_size_cross_with_their_caps_times_flags_and_metas() {
    for caps in [CODED, SOUND, "video/x-bayer,format=rggb,width=8,height=8", "text/x-raw"] {
        let socket = Socket::new();
        let (consumer, feed) =
            (consume(&socket, "is-live=false"), feed(&socket.lossless_sink(), caps));
        let reference = gst::Caps::new_empty_simple("timestamp/x-ntp");
        for (n, size) in (0..).zip([2, 0, 1000, 300_000, 3_000_000, 64]) {
            let mut sent = coded(n, size);
            sent.make_mut().set_flags(BufferFlags::MARKER);
            gst::ReferenceTimestampMeta::add(sent.make_mut(), &reference, STEP * 7, None);
            feed.push(sent.clone());

            let sample = consumer.pull().unwrap();
            assert_eq!(sample.caps_owned(), caps.parse().ok());
            assert_eq!(bytes(&sample), vec![n as u8; size]);
            let facts = |it: &gst::BufferRef| {
                let meta = it.meta::<gst::ReferenceTimestampMeta>().map(|it| it.timestamp());
                (it.pts(), it.dts(), it.duration(), it.flags() - BufferFlags::DISCONT, meta)
            };
            assert_eq!(facts(sample.buffer().unwrap()), facts(&sent));
        }
    }
}

#[test]
fn a_mismatch_of_media_names_the_property() {
    let socket = Socket::new();
    let producer = Local::play(&format!("audiotestsrc is-live=true ! {} media=any", socket.sink()));
    let consumer = Local::play(&format!("{} ! fakesink", socket.source()));
    assert_mentions(&consumer.error(), &["audio/x-raw", "media=any"]);
    assert_eq!(producer.errors(), [""; 0]);

    let socket = Socket::new();
    let feed = Feed::bare(Local::new(&format!("identity name=in ! {}", socket.sink())));
    feed.event(gst::event::StreamStart::new("feed"));
    feed.pad.push_event(gst::event::Caps::new(&SOUND.parse().unwrap()));
    assert_mentions(&feed.local.note("media=any"), &["audio/x-raw"]);
}

#[test]
fn small_buffers_share_regions_and_a_window_holds_seconds_of_them() {
    let socket = Socket::new();
    let (consumer, feed) =
        (consume(&socket, "is-live=false"), feed(&socket.lossless_sink(), SOUND));
    (0..500).for_each(|n| feed.push(buffer(n, 320, BufferFlags::empty())));
    feed.end();
    let held = consumer.samples();
    assert!((0..500).map(|n| vec![n as u8; 320]).eq(held.iter().map(bytes)));
    assert_eq!(["copied", "regions-mapped"].map(|it| consumer.stat("source", it)), [0, 1]);
}

#[test]
fn a_late_joiner_starts_at_once_with_the_headers_and_the_last_key_frame() {
    let socket = Socket::new();
    let feed = feed(&socket.sink(), &format!("{CODED},streamheader=(buffer)<aabb>"));
    (0..25).for_each(|n| feed.push(coded(n, 100)));
    let consumer = consume(&socket, "");
    let header = consumer.pull().unwrap();
    assert!(header.buffer().unwrap().flags().contains(BufferFlags::HEADER));
    assert_eq!(bytes(&header), [0xaa, 0xbb]);
    assert_eq!([(); 5].map(|()| offset(consumer.pull().unwrap())), [20, 21, 22, 23, 24]);
}

/// What a consumer gets if it stands still after buffer 0, while far more than its window is sent.
fn after_a_stall(caps: &str, make: fn(u64) -> gst::Buffer) -> (Local, Vec<gst::Buffer>) {
    let socket = Socket::new();
    let feed = feed(&socket.sink(), caps);
    let consumer = consume(&socket, "is-live=false buffer-size=2 io-mode=copy");
    feed.local.await_subscribers(1);
    feed.push(make(0));
    let first = consumer.pull().unwrap().buffer_owned();
    let stall = || feed.event(crate::support::mark("stall"));
    consumer.while_pushing(gst::EventType::CustomDownstream, stall, || {
        (1..1005).for_each(|n| feed.push(make(n)));
    });
    let mut got = Vec::from_iter(first);
    let out: gst_app::AppSink = consumer.element("out").downcast().unwrap();
    let mut next = 1005..;
    until("the consumer has caught up", || {
        feed.push(make(next.next().unwrap()));
        got.extend(std::iter::from_fn(|| out.try_pull_sample(ClockTime::ZERO)?.buffer_owned()));
        got.last().unwrap().offset() >= 1005
    });
    (consumer, got)
}

#[test]
fn encoded_video_goes_on_at_a_key_frame_after_a_loss_which_is_counted() {
    let (consumer, got) = after_a_stall(CODED, |n| coded(n, 100));
    let jumps = Vec::from_iter(got.windows(2).filter(|it| it[0].offset() + 1 != it[1].offset()));
    assert!(!jumps.is_empty());
    for jump in &jumps {
        assert_eq!(jump[1].flags(), BufferFlags::DISCONT, "{jump:?}");
    }
    let lost = jumps.iter().map(|it| it[1].offset() - it[0].offset() - 1).sum::<u64>();
    assert_eq!(consumer.stat("source", "dropped"), lost);
}

#[test]
fn lost_sound_is_a_gap_and_no_shift() {
    let (_, got) = after_a_stall(SOUND, |n| buffer(n, 320, BufferFlags::empty()));
    assert!(got.len() < 1000);
    assert!(got.iter().all(|it| it.pts() == Some(STEP * it.offset())));
}

#[test]
fn requests_for_a_key_frame_go_upstream_at_a_limited_rate() {
    let socket = Socket::new();
    let (consumer, feed) = (consume(&socket, ""), feed(&socket.lossless_sink(), CODED));
    let (tell, requests) = std::sync::mpsc::channel();
    feed.pad.add_probe(gst::PadProbeType::EVENT_UPSTREAM, move |_, info| {
        if info.event().is_some_and(|it| it.has_name("GstForceKeyUnit")) {
            tell.send(std::time::Instant::now()).unwrap();
        }
        gst::PadProbeReturn::Ok
    });
    feed.push(coded(0, 100));
    let mut next = 1..;
    let [first, second] = [(); 2].map(|()| {
        eventually("a request arrives", || {
            consumer.pull();
            let request = gst_video::UpstreamForceKeyUnitEvent::builder().build();
            assert!(consumer.element("out").send_event(request));
            feed.push(buffer(next.next().unwrap(), 100, BufferFlags::DELTA_UNIT));
            requests.try_recv().ok()
        })
    });
    assert!((second - first).as_millis() > 500);
}

#[test]
fn buffers_from_before_the_segment_cross_since_later_ones_need_them() {
    let socket = Socket::new();
    let (consumer, feed) =
        (consume(&socket, "is-live=false"), feed(&socket.lossless_sink(), CODED));
    let offsets = consumer.watch("source", |_, info| Some(info.buffer()?.offset()));
    let mut segment = gst::FormattedSegment::<ClockTime>::new();
    segment.set_start(STEP * 5);
    feed.event(gst::event::Segment::new(&segment));
    (0..8).for_each(|n| feed.push(coded(n, 100)));
    feed.end();
    consumer.await_eos();
    assert_eq!(*offsets.lock().unwrap(), Vec::from_iter(0..8));
}

#[test]
fn a_late_joiner_to_opus_gets_its_clipping_and_no_header_buffers() {
    let socket = Socket::new();
    let feed = feed(&socket.sink(), "audio/x-opus,streamheader=(buffer)<aabb>");
    let samples = gst::format::Default::from_u64;
    let mut clipped = buffer(1, 100, BufferFlags::empty());
    gst_audio::AudioClippingMeta::add(clipped.make_mut(), samples(312), samples(7));
    feed.push(buffer(0, 100, BufferFlags::empty()));
    feed.push(clipped);
    let sample = consume(&socket, "is-live=false").pull().unwrap();
    let meta = sample.buffer().unwrap().meta::<gst_audio::AudioClippingMeta>().unwrap();
    assert_eq!([meta.start().value(), meta.end().value()], [312, 7]);
}

#[test]
fn a_transport_stream_with_no_key_frames_reaches_a_late_joiner() {
    let socket = Socket::new();
    let feed = feed(&socket.sink(), "video/mpegts,systemstream=true");
    feed.push(coded(1, 188));
    let consumer = consume(&socket, "");
    feed.local.await_subscribers(1);
    feed.push(coded(2, 188));
    assert_eq!(offset(consumer.pull().unwrap()), 2);
}

#[test]
fn stale_jpeg_pictures_are_skipped_and_stale_sound_is_not() {
    for (caps, next) in [("image/jpeg", 2), (SOUND, 1)] {
        let socket = Socket::new();
        let (consumer, feed) = (consume(&socket, "is-live=false"), feed(&socket.sink(), caps));
        feed.local.await_subscribers(1);
        let send = |n| feed.push(buffer(n, 100, BufferFlags::empty()));
        send(0);
        consumer.pull();
        let stall = || feed.event(crate::support::mark("stall"));
        consumer.while_pushing(gst::EventType::CustomDownstream, stall, || {
            send(1);
            crate::support::age();
            send(2);
        });
        assert_eq!(offset(consumer.pull().unwrap()), next, "{caps}");
    }
}

#[test]
fn a_switch_to_encoded_video_does_not_move_the_running_time() {
    let sockets = [Socket::new(), Socket::new()];
    let feeds = sockets.each_ref().map(|it| feed(&it.sink(), CODED));
    feeds[1].push(coded(10, 100));
    crate::support::age();
    let consumer = consume(&sockets[0], "");
    feeds[0].push(coded(0, 100));
    consumer.pull();
    let base_time = consumer.element("source").base_time();
    consumer.element("source").set_property("address", sockets[1].to_string());
    assert_eq!(offset(consumer.pull().unwrap()), 10);
    assert_eq!(consumer.element("source").base_time(), base_time);
}

/// These need encoders that not every build of GStreamer has.
mod codecs {
    use super::*;
    use crate::support::pixels;

    #[test]
    fn a_late_joiner_decodes_h264_whose_parameter_sets_were_sent_only_once() {
        let clip = "videotestsrc pattern=ball num-buffers=25 ! \
                    video/x-raw,format=I420,width=64,height=48 ! x264enc tune=zerolatency \
                    key-int-max=10 option-string=scenecut=0 ! \
                    video/x-h264,stream-format=byte-stream";
        let encoded = Local::play(&format!("{clip} ! {KEEP}")).samples();
        let socket = Socket::new();
        let feed = feed(&socket.sink(), &encoded[0].caps().unwrap().to_string());
        for (index, sample) in encoded.iter().enumerate() {
            let whole = bytes(sample);
            let is_slice = |it: &[u8]| it[..3] == [0, 0, 1] && matches!(it[3] & 0x1f, 1 | 5);
            let start = if index == 0 { 0 } else { whole.windows(4).position(is_slice).unwrap() };
            let (buffer, all) = (sample.buffer().unwrap(), gst::BUFFER_COPY_ALL);
            feed.push(buffer.copy_region(all, start..).unwrap());
        }
        let decode =
            |start: &str| Local::play(&format!("{start} ! h264parse ! openh264dec ! {KEEP}"));
        let consumer = decode(&format!("{} media=any is-live=false", socket.source()));
        feed.local.await_subscribers(1);
        feed.end();
        let pictures = |local: Local| Vec::from_iter(local.samples().iter().map(pixels));
        assert_eq!(pictures(consumer), pictures(decode(clip))[20..]);
    }

    /// A picture that changes between black and white, and a beep, on every second. `audiotestsrc`
    /// makes its ticks one buffer early, which the offset makes up for.
    fn flash_and_beep(video: &Socket, sound: &Socket) -> Local {
        Local::play(&format!(
            "videotestsrc pattern=ball flip=true ! \
             video/x-raw,format=I420,width=320,height=240,framerate=50/1 ! \
             x264enc speed-preset=ultrafast bframes=2 key-int-max=15 ! {} media=any \
             audiotestsrc wave=ticks samplesperbuffer=160 freq=1000 timestamp-offset=20000000 ! {SOUND} ! \
             rscudaipcsink address={sound} media=any",
            video.sink()
        ))
    }

    #[test]
    fn a_late_recorder_has_flash_and_beep_within_5_ms_also_after_a_restart() {
        let [video, sound] = [Socket::new(), Socket::new()];
        let file = tempfile::NamedTempFile::new().unwrap();
        let path = file.path().display();
        let camera = flash_and_beep(&video, &sound);
        camera.await_stat("sink", "sent", 40);
        let recorder = Local::play(&format!(
            "{} media=any ! h264parse ! queue ! matroskamux name=mux ! filesink location={path} \
             rscudaipcsrc address={sound} media=any ! queue ! mux.audio_0",
            video.source()
        ));
        camera.await_stat("sink", "sent", 170);
        drop(camera);
        let camera = flash_and_beep(&video, &sound);
        camera.await_stat("sink", "sent", 170);
        recorder.pipeline.send_event(gst::event::Eos::new());
        recorder.await_eos();

        let read = |rest: &str| {
            Local::play(&format!("filesrc location={path} ! matroskademux ! {rest} ! {KEEP}"))
                .samples()
        };
        let time = |sample: &gst::Sample| sample.buffer().unwrap().pts().unwrap().useconds();
        let pictures = read("h264parse ! openh264dec");
        let is_flash = |pair: &&[gst::Sample]| {
            bytes(&pair[0])[0].abs_diff(bytes(&pair[1])[0]) > 128
                && (time(&pair[1]) - time(&pair[0])).abs_diff(20_000) < 2000
        };
        let flashes = Vec::from_iter(pictures.windows(2).filter(is_flash).map(|it| time(&it[1])));
        let beep = |sample: &gst::Sample| {
            Some(time(sample) + 125 * bytes(sample).chunks(2).position(|it| it != [0, 0])? as u64)
        };
        let beeps = Vec::from_iter(read("audio/x-raw").iter().filter_map(beep));
        assert!(flashes.len() >= 4, "{flashes:?}");
        for flash in &flashes {
            assert!(beeps.iter().any(|it| it.abs_diff(*flash) <= 5000), "{flashes:?} {beeps:?}");
        }
    }
}
