//! A producer's picture and sound, when one or both are far behind the clock.

use std::time::Duration;

use cudaipc::Subscriber;
use gst::ClockTime;
use gst::prelude::*;

use crate::support::{Local, PATIENCE, Socket, until};

const PICTURE: &str = "video/x-raw,format=GRAY8,width=4,height=4";
const SOUND: &str = "audio/x-raw,format=S16LE,layout=interleaved,channels=1,rate=8000";
const SECOND: Duration = Duration::from_secs(1);

/// A pipeline of two streams that has played for 100 s, with a subscriber to each.
struct Producer {
    subscribers: [Subscriber; 2],
    local: Local,
    _sockets: [Socket; 2],
}

/// What became of a buffer's time.
#[derive(Debug)]
struct Sent {
    /// How much later its origin is than its timestamp says.
    moved: Duration,
    latency: Duration,
}

impl Producer {
    fn new(caps: [&str; 2], is_live: bool, properties: &str) -> Self {
        let sockets = [Socket::new(), Socket::new()];
        let branches = [0, 1].map(|n| {
            format!(
                "appsrc name=in{n} is-live={is_live} format=time caps={} ! rscudaipcsink address={} \
                 media=any delivery=lossless wait-for-subscribers=1 {properties}",
                caps[n], sockets[n]
            )
        });
        let local = Local::new(&branches.join(" "));
        local.pipeline.set_start_time(ClockTime::NONE);
        local.pipeline.set_base_time((cudaipc::now() - 100 * SECOND).try_into().unwrap());
        let subscribers = sockets.each_ref().map(|socket| {
            Subscriber::new(&socket.to_string().parse().unwrap(), Default::default()).unwrap()
        });
        Self { subscribers, local: local.started(), _sockets: sockets }
    }

    fn live(caps: [&str; 2]) -> Self {
        Self::new(caps, true, "async=false")
    }

    /// Sends a buffer that was captured that many seconds ago.
    fn send(&mut self, stream: usize, seconds: u32) -> Sent {
        let captured = cudaipc::now() - seconds * SECOND;
        self.push(stream, captured);
        self.receive(stream, captured)
    }

    fn push(&self, stream: usize, captured: Duration) {
        let pts = ClockTime::try_from(captured).unwrap() - self.local.pipeline.base_time().unwrap();
        let mut buffer = gst::Buffer::from_slice([0; 16]);
        buffer.make_mut().set_pts(pts);
        let source: gst_app::AppSrc =
            self.local.element(&format!("in{stream}")).downcast().unwrap();
        source.push_buffer(buffer).unwrap();
    }

    fn receive(&mut self, stream: usize, captured: Duration) -> Sent {
        let timing =
            *self.subscribers[stream].next_frame(Some(PATIENCE)).unwrap().unwrap().timing();
        Sent { moved: timing.origin.unwrap().abs_diff(captured), latency: timing.latency }
    }
}

#[track_caller]
fn assert_in_step(one: &Sent, other: &Sent) {
    assert!(one.moved.abs_diff(other.moved) < Duration::from_millis(2), "{one:?} {other:?}");
}

#[test]
fn a_stream_that_lags_the_other_stays_in_step_and_reports_latency_until_it_has_caught_up() {
    for (caps, sync) in
        [([SOUND, PICTURE], true), ([PICTURE, SOUND], true), ([SOUND, PICTURE], false)]
    {
        let mut producer = Producer::new(caps, true, &format!("async=false sync={sync}"));
        let (punctual, late) = (producer.send(0, 0), producer.send(1, 6));
        assert_in_step(&punctual, &late);
        assert!(punctual.moved + late.latency > 5 * SECOND + SECOND / 2, "{late:?}");
        let caught_up = producer.send(1, 0);
        assert!(caught_up.latency < 2 * SECOND, "{caught_up:?}");
    }
}

#[test]
fn sound_that_only_waited_for_the_first_picture_is_not_taken_for_late() {
    let mut producer = Producer::new([SOUND, PICTURE], true, "");
    // It is on time even if it takes a while to reach the sink.
    let captured = cudaipc::now() + SECOND;
    producer.push(0, captured);
    until("the picture is late", || cudaipc::now() > captured + SECOND + SECOND / 2);
    producer.push(1, captured);
    for sent in [1, 0].map(|stream| producer.receive(stream, captured)) {
        assert!(sent.moved < SECOND / 2, "{sent:?}");
    }
}

#[test]
fn streams_that_are_both_late_move_together_and_report_only_the_difference() {
    let mut producer = Producer::live([SOUND, PICTURE]);
    let (sound, picture) = (producer.send(0, 70), producer.send(1, 73));
    assert_in_step(&sound, &picture);
    assert!(sound.moved > 69 * SECOND && sound.latency < SECOND, "{sound:?}");
    assert!((2 * SECOND..6 * SECOND).contains(&picture.latency), "{picture:?}");
}

#[test]
fn a_stream_that_lags_too_far_goes_out_of_step_with_a_warning() {
    let mut producer = Producer::live([SOUND, PICTURE]);
    let (_, picture) = (producer.send(0, 0), producer.send(1, 70));
    assert!(picture.moved > 69 * SECOND && picture.latency < SECOND, "{picture:?}");
    producer.local.note("out of step");
}

#[test]
fn with_no_sound_or_no_live_source_a_late_stream_moves_by_itself() {
    for (caps, is_live) in [([PICTURE, PICTURE], true), ([SOUND, PICTURE], false)] {
        let mut producer = Producer::new(caps, is_live, "async=false");
        let (_, late) = (producer.send(0, 0), producer.send(1, 6));
        assert!(late.moved > 5 * SECOND && late.latency < SECOND, "{late:?}");
    }
}
