//! Contexts that are slow, fail once or die, on the pretend driver.

use std::ffi::{CStr, c_char, c_void};
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::Duration;

use cudaipc::MemoryKind::{Legacy, Mmap};
use cudaipc::cuda::{Context, Stream};
use cudaipc::{
    Allocator, Delivery, Error, Format, Frame, Outgoing, Pool, Publisher, PublisherNotice,
};
use cudaipc::{Readers, Subscriber, SubscriberOptions, limits};
use cudaipc_soak::{LIMIT, Result, gpu, until};

use crate::isolation::heard;
use crate::scene::{Scene, assert_says, in_own_process};

const NOW: Option<Duration> = Some(Duration::ZERO);
const OUT_OF_MEMORY: i32 = 2;

/// Calls the pretend driver by name, with each argument's C type.
macro_rules! driver {
    ($name:ident($($argument:expr => $type:ty),*)) => {
        // SAFETY: these are the function's arguments, and the library stays loaded.
        unsafe {
            let library = libloading::Library::new(cudaipc_soak::DRIVER).unwrap();
            let function = library.get::<unsafe extern "C" fn($($type),*) -> u32>(stringify!($name));
            assert_eq!(function.unwrap()($($argument),*), 0);
        }
    };
}

fn fail_once(call: &CStr) {
    driver!(pretendFailOnce(call.as_ptr() => *const c_char, 1 => u64, OUT_OF_MEMORY => i32));
}

fn calls(call: &CStr) -> u64 {
    let mut count = 0;
    driver!(pretendCountCalls(call.as_ptr() => *const c_char, &mut count => *mut u64));
    count
}

fn kill(context: &Context) {
    driver!(pretendKillContext(context.as_raw() => *mut c_void));
}

/// A stream that is busy until the sender is dropped.
fn busy_stream(context: &Context) -> Result<(Stream, Sender<()>)> {
    type Work = extern "C" fn(Box<Receiver<()>>);
    extern "C" fn wait(receiver: Box<Receiver<()>>) {
        let _ = receiver.recv();
    }
    let (stream, (sender, receiver)) = (Stream::new(context)?, mpsc::channel());
    driver!(cuLaunchHostFunc(
        stream.as_raw() => *mut c_void, wait => Work, Box::new(receiver) => Box<Receiver<()>>
    ));
    Ok((stream, sender))
}

/// A source of blank frames, which are incomplete until it is dropped.
struct Writer {
    format: Arc<Format>,
    pool: Pool,
    stream: Stream,
    _busy: Sender<()>,
}

impl Writer {
    fn new(context: &Context) -> Result<Self> {
        let format = Arc::new(Format::video("GRAY8", 4, 4)?);
        let pool = Pool::for_format(Allocator::new(Mmap, context)?, &format);
        busy_stream(context).map(|(stream, _busy)| Self { format, pool, stream, _busy })
    }

    fn publish(&self, publisher: &Publisher) -> cudaipc::Result<u64> {
        let permit = publisher.reserve(NOW)?;
        let frame = Outgoing::leased(self.format.clone(), self.pool.lease()?);
        permit.publish(frame.written_on(&self.stream))
    }
}

fn mapping_in(context: &Context) -> SubscriberOptions {
    let context = context.clone();
    SubscriberOptions { context: Some(Arc::new(move |_| Ok(context.clone()))), ..<_>::default() }
}

fn next(subscriber: &mut Subscriber) -> Result<Frame> {
    Ok(subscriber.next_frame(Some(LIMIT))?.ok_or("the stream ended")?)
}

#[test]
fn a_release_whose_event_fails_still_waits_for_the_readers() -> Result {
    in_own_process(|| {
        for call in [c"cuEventCreate", c"cuEventRecord"] {
            let (scene, context) = (Scene::new(Mmap)?, gpu::new_context()?);
            let mut producer = scene.producer(Delivery::Lossless)?;
            let mut consumer = scene.consumer_with(mapping_in(&context))?;
            producer.publish(1)?;
            let (mut frame, (stream, reading)) = (consumer.frame()?, busy_stream(&context)?);
            frame.set_readers(Readers::Streams(vec![stream]));
            let waits = calls(c"cuCtxSynchronize");
            fail_once(call);
            drop(frame);

            let held = || producer.publisher.stats().subscribers[0].held;
            until("the context is waited for", || calls(c"cuCtxSynchronize") > waits)?;
            assert_eq!(held(), 1);
            drop(reading);
            until("the loan is back", || held() == 0)?;
        }
        Ok(())
    })
}

#[test]
fn a_publisher_runs_only_so_far_ahead_of_its_stream() -> Result {
    in_own_process(|| {
        let scene = Scene::new(Mmap)?;
        let publisher = Publisher::bind(&scene.address, <_>::default())?;
        let writer = Writer::new(&gpu::primary()?)?;
        let ahead = (0..100).map_while(|_| writer.publish(&publisher).ok()).count();
        assert_eq!(ahead, limits::UNFINISHED_FRAMES);
        assert_eq!(publisher.stats().regions, ahead as u64);
        assert!(matches!(publisher.wait_for_room(NOW), Err(Error::Timeout)));
        drop(writer);
        Ok(publisher.wait_for_room(Some(LIMIT))?)
    })
}

#[test]
fn fences_that_fail_once_are_slow_for_a_while_and_both_changes_are_told() -> Result {
    in_own_process(|| {
        let (scene, (options, notices)) = (Scene::new(Mmap)?, heard());
        let publisher = Publisher::bind(&scene.address, options)?;
        let mut subscriber = scene.consumer()?.subscriber;
        fail_once(c"cuMemHostRegister");
        while calls(c"cuStreamWriteValue32") == 0 {
            let writer = Writer::new(&gpu::primary()?)?;
            let sequence = writer.publish(&publisher)?;
            assert!(matches!(subscriber.next_frame(NOW), Err(Error::Timeout)));
            drop(writer);
            assert_eq!(next(&mut subscriber)?.sequence(), sequence);
            assert!(sequence < 1000, "the GPU never writes a fence again");
        }
        let told = [(); 3].map(|()| notices.recv_timeout(LIMIT).unwrap());
        use PublisherNotice::{FastFences, Joined, SlowFences};
        assert!(matches!(told, [Joined(_), SlowFences(_), FastFences]), "{told:?}");
        Ok(())
    })
}

#[test]
fn contexts_that_take_turns_keep_their_fence_pages() -> Result {
    in_own_process(|| {
        let scene = Scene::new(Mmap)?;
        let publisher = Publisher::bind(&scene.address, <_>::default())?;
        let writers = [Writer::new(&gpu::primary()?)?, Writer::new(&gpu::new_context()?)?];
        for writer in writers.iter().cycle().take(10) {
            writer.publish(&publisher)?;
        }
        assert_eq!((publisher.stats().fenced, calls(c"cuMemHostRegister")), (10, 2));
        Ok(())
    })
}

#[test]
fn every_wait_for_a_frame_ends_when_the_context_that_writes_it_dies() -> Result {
    in_own_process(|| {
        type Wait = fn(&Publisher) -> cudaipc::Result<()>;
        let waits: [(Wait, bool); 3] = [
            (|publisher| publisher.finish(Some(LIMIT)), true),
            (|publisher| publisher.wait_for_room(Some(LIMIT)), false),
            (|_| Ok(()), false),
        ];
        for (wait, tells_why) in waits {
            let (scene, context) = (Scene::new(Mmap)?, gpu::new_context()?);
            let publisher = Publisher::bind(&scene.address, <_>::default())?;
            let options = SubscriberOptions { reconnect: false, ..<_>::default() };
            let mut subscriber = scene.consumer_with(options)?.subscriber;
            let writer = Writer::new(&context)?;
            while writer.publish(&publisher).is_ok() {}
            kill(&context);

            match wait(&publisher) {
                outcome if tells_why => assert_says(outcome, &["ILLEGAL_ADDRESS"]),
                outcome => outcome?,
            }
            assert_says(subscriber.next_frame(Some(LIMIT)), &["failed", "ILLEGAL_ADDRESS"]);
            assert_says(writer.publish(&publisher), &["ILLEGAL_ADDRESS"]);
        }
        Ok(())
    })
}

#[test]
fn a_context_that_dies_while_it_reads_a_frame_gives_the_loan_back() -> Result {
    in_own_process(|| {
        let (scene, context) = (Scene::new(Mmap)?, gpu::new_context()?);
        let mut producer = scene.producer(Delivery::Lossless)?;
        let mut consumer = scene.consumer_with(mapping_in(&context))?;
        producer.publish(2)?;
        let (mut frames, _reading) = (consumer.frames(2)?, busy_stream(&context)?);
        frames.pop();
        kill(&context);
        assert_says(frames[0].copy(), &["ILLEGAL_ADDRESS"]);
        assert_says(frames[0].to_vec(), &["ILLEGAL_ADDRESS"]);
        frames.pop();
        until("both loans are back", || producer.publisher.stats().subscribers[0].held == 0)
    })
}

#[test]
fn a_busy_context_delays_neither_the_cleanup_of_another_nor_a_legacy_handle() -> Result {
    in_own_process(|| {
        let (slow, other) = (gpu::new_context()?, Scene::new(Legacy)?);
        let region = Allocator::new(Mmap, &slow)?.allocate(1)?;
        let (_busy, waits) =
            (busy_stream(&slow)?, calls(c"cuCtxSynchronize") + calls(c"cuMemUnmap"));
        drop(region);
        until("its cleanup waits for it", || {
            calls(c"cuCtxSynchronize") + calls(c"cuMemUnmap") > waits
        })?;

        let mut producer = other.remote_producer("")?;
        producer.ask("publish")?;
        let closed = calls(c"cuIpcCloseMemHandle");
        other.consumer()?.frame()?;
        until("the other context has cleaned up", || calls(c"cuIpcCloseMemHandle") > closed)
    })
}

#[test]
fn a_wait_for_a_legacy_handle_that_is_still_being_closed_ends_on_time() -> Result {
    in_own_process(|| {
        let scene = Scene::new(Legacy)?;
        let mut producer = scene.remote_producer("")?;
        producer.ask("publish")?;
        let mut first = scene.consumer()?;
        let mut frame = first.frame()?;
        frame.set_readers(Readers::Streams(Vec::new()));
        let (_stream, busy) = busy_stream(&gpu::primary()?)?;
        drop((frame, first));

        let mut second = Subscriber::new(&scene.address, <_>::default())?;
        let thread = std::thread::spawn(move || {
            while second.stats().connections == 0 {
                let _ = second.next_frame(Some(Duration::from_millis(10)));
            }
            (second.next_frame(Some(Duration::from_millis(50))), second)
        });
        until("the waits have ended", || thread.is_finished())?;
        let (outcome, mut second) = thread.join().unwrap();
        assert!(matches!(outcome, Err(Error::Timeout)), "{outcome:?}");
        drop(busy);
        next(&mut second).map(drop)
    })
}
