//! Frames that are handed over while the GPU is still writing them.

use std::sync::Arc;

use cudaipc::cuda::Stream;
use cudaipc::{
    ContextSource, Frame, Item, Loss, MemoryKind, Readers, SubscriberNotice, SubscriberOptions,
    View, WaitOn,
};
use cudaipc_soak::stamp::{self, Stamp};
use cudaipc_soak::{Consumer, LIMIT, Peer, Result, gpu};

use crate::scene::Scene;

/// A producer and a consumer that have done all that may wait for the GPU the first time.
fn pair(scene: &Scene) -> Result<(Peer, Consumer, Stream)> {
    let mut producer = scene.remote_producer("delivery=lossless pool=2")?;
    // A gate holds up its whole context, so the other tests must not share that.
    let stream = Stream::new(&gpu::new_context()?)?;
    let context = stream.context().clone();
    let context: ContextSource = Arc::new(move |_| Ok(context.clone()));
    let options = SubscriberOptions { context: Some(context), ..SubscriberOptions::default() };
    let mut consumer = scene.consumer_with(options)?;
    consumer.subscriber.set_wait_on(WaitOn::Gpu);
    producer.ask("publish count=2 delay-ms=100")?;
    consumer.frames(2)?;
    Ok((producer, consumer, stream))
}

/// The next frame, which is not read.
fn take(consumer: &mut Consumer) -> Result<Frame> {
    Ok(consumer.subscriber.next_frame(Some(LIMIT))?.ok_or("it ended early")?)
}

/// A frame that is not written within the test.
fn never_written(producer: &mut Peer, consumer: &mut Consumer) -> Result<Frame> {
    producer.ask(&format!("publish delay-ms={}", 2 * LIMIT.as_millis()))?;
    take(consumer)
}

fn is_right(frame: &Frame, stream: &Stream) -> Result<bool> {
    let view = View::new(frame.start(), frame.layout());
    // SAFETY: the loan keeps the frame mapped.
    let pixels = unsafe { gpu::download(stream, &view, frame.format()) }?;
    Ok(pixels == Stamp::of(frame)?.pixels(frame.format()))
}

fn incomplete(notice: Option<Item>, frame: &Frame) -> &'static str {
    match notice {
        Some(Item::Notice(SubscriberNotice::Incomplete { sequence, reason })) => {
            assert_eq!(sequence, frame.sequence());
            reason
        }
        other => panic!("{other:?} is not the notice"),
    }
}

pub fn work_that_is_queued_on_arrival_runs_after_the_write(scene: &Scene) -> Result {
    let (mut producer, mut consumer, stream) = pair(scene)?;
    for round in 0..8 {
        if round == 4 {
            let named = Readers::Streams(vec![stream.clone()]);
            consumer.subscriber.set_waiting_readers(move |_| named.clone());
        }
        producer.ask("publish delay-ms=150")?;
        let frame = take(&mut consumer)?;
        match round % 4 {
            // A stream that is made afterwards, and a copy, follow the write too.
            1 if round < 4 => stamp::verify(&frame)?,
            2 => Stamp::of(&frame)?.check(frame.format(), &frame.copy()?.to_vec()?)?,
            _ => assert!(is_right(&frame, &stream)?, "round {round}"),
        }
        assert!(frame.wait_until_complete());
    }
    let waits = consumer.subscriber.waits();
    let is_gated = scene.kind != MemoryKind::Pinned;
    assert_eq!((waits.on_gpu > 0, waits.on_cpu > 0, waits.incomplete), (is_gated, !is_gated, 0));
    Ok(())
}

pub fn a_killed_publisher_opens_the_gate_and_the_frame_is_named_first(scene: &Scene) -> Result {
    let (mut producer, mut consumer, stream) = pair(scene)?;
    let frame = never_written(&mut producer, &mut consumer)?;
    producer.kill()?;
    assert!(incomplete(consumer.poll(LIMIT)?, &frame).contains("connection"));
    stream.context().synchronize()?;
    assert!(!frame.wait_until_complete());
    assert_eq!((consumer.loss()?, consumer.subscriber.waits().incomplete), (Loss::Crashed, 1));
    Ok(())
}

pub fn the_gate_opens_by_itself_if_the_publisher_is_frozen(scene: &Scene) -> Result {
    let (mut producer, mut consumer, stream) = pair(scene)?;
    let frame = never_written(&mut producer, &mut consumer)?;
    producer.freeze()?;
    // Nothing calls the subscriber meanwhile.
    assert!(!is_right(&frame, &stream)?);
    assert!(incomplete(consumer.poll(LIMIT)?, &frame).contains("too long"));
    Ok(())
}

pub fn an_interruption_or_a_stop_opens_the_gate(scene: &Scene) -> Result {
    let (mut producer, mut consumer, stream) = pair(scene)?;
    let (interrupter, frame) =
        (consumer.subscriber.interrupter(), never_written(&mut producer, &mut consumer)?);
    interrupter.set(true);
    assert!(!frame.wait_until_complete());
    interrupter.set(false);
    assert!(incomplete(consumer.poll(LIMIT)?, &frame).contains("interrupted"));

    let frame = never_written(&mut producer, &mut consumer)?;
    let notice = consumer.subscriber.stop_waiting().pop().map(Item::Notice);
    assert!(incomplete(notice, &frame).contains("stopped"));
    Ok(stream.context().synchronize()?)
}
