//! When each element copies, and how it says so.

use gst::prelude::*;

use crate::support::{
    Feed, KEEP, Local, Memory, SMALL, Socket, assert_mentions, number, on_host_and_gpu,
    publish_padded, subscribers, until,
};

/// Every copy was for `reason`, which was told once.
#[track_caller]
fn assert_copied(local: &Local, element: &str, reason: &str, count: u64) {
    local.await_stat(element, "copied", count);
    assert_eq!((local.stat(element, "copied"), local.copies(element, reason)), (count, count));
    assert_eq!(local.notes("copying frames").len(), 1);
    assert_mentions(&local.note("copying frames"), &[reason]);
}

/// Sends five frames, and checks that they arrive.
fn pass(feed: &Feed, consumer: &Local) {
    for n in 0..5 {
        feed.send([n]);
        assert_eq!(number(&consumer.pull().unwrap()), n);
    }
}

/// A feed that is itself the user of the sink's pool, and limits that to `most` buffers.
fn bounded(memory: Memory, sink: &str, most: u32) -> Feed {
    let local = memory.pipeline(&format!("identity name=in ! {sink} sync=false async=false"));
    let mut feed = Feed::bare(local).begun(&SMALL.replace("video/x-raw", memory.caps()));
    feed.use_pool(most);
    feed
}

on_host_and_gpu!(
    fn nothing_is_copied_by_default(memory: Memory) {
        let socket = Socket::new();
        let consumer = memory.play(&format!("{} ! {KEEP}", socket.source()));
        let feed = Feed::new(memory, &socket.sink());
        pass(&feed, &consumer);
        let kind = if memory == Memory::Gpu { "mmap" } else { "host" };
        for (local, element) in [(&feed.local, "sink"), (&consumer, "source")] {
            assert_eq!(local.stat(element, "copied"), 0);
            assert_eq!(local.notes("copying"), [""; 0]);
            assert_eq!(
                local.element(element).property::<gst::Structure>("stats").get("memory"),
                Ok(kind)
            );
        }
        assert_eq!(feed.local.stat("sink", "sent"), 5);
    }

    fn memory_from_another_pool_is_copied_once_at_the_sink(memory: Memory) {
        let socket = Socket::new();
        let consumer = memory.consume(&socket, "");
        let feed = Feed::new(memory, &format!("tee ! {}", socket.lossless_sink()));
        pass(&feed, &consumer);
        assert_copied(&feed.local, "sink", "foreign-memory", 5);
        assert_eq!(consumer.stat("source", "copied"), 0);
    }

    fn allow_copy_false_makes_a_copy_an_error_with_the_reason(memory: Memory) {
        let socket = Socket::new();
        let feed = Feed::new(memory, &format!("tee ! {} allow-copy=false", socket.sink()));
        assert_eq!(feed.try_push(feed.frame(0)), Err(gst::FlowError::Error));
        assert_mentions(&feed.local.error(), &["allow-copy", "foreign-memory", "tee"]);
    }

    fn a_bounded_pool_is_copied_from_under_latest(memory: Memory) {
        let socket = Socket::new();
        let consumer = memory.consume(&socket, "io-mode=import");
        let feed = bounded(memory, &socket.sink(), 2);
        let held = (0..5).map(|n| {
            feed.send([n]);
            consumer.pull().unwrap()
        });
        assert_eq!(
            held.collect::<Vec<_>>().iter().map(number).collect::<Vec<_>>(),
            [0, 1, 2, 3, 4]
        );
        assert_copied(&feed.local, "sink", "bounded-pool", 5);
    }

    fn a_bounded_pool_is_lent_under_lossless_and_never_runs_dry(memory: Memory) {
        let socket = Socket::new();
        let consumer = memory.consume(&socket, "");
        let feed = bounded(memory, &format!("{} allow-copy=false", socket.lossless_sink()), 3);
        feed.send(0..20);
        feed.end();
        assert_eq!(consumer.numbers(), Vec::from_iter(0..20));
    }

    fn io_mode_auto_copies_only_what_a_deep_queue_cannot_borrow(memory: Memory) {
        let socket = Socket::new();
        let queue = "queue min-threshold-buffers=30 max-size-time=0 max-size-bytes=0";
        let consumer =
            memory.play(&format!("{} buffer-size=8 ! {queue} ! {KEEP}", socket.source()));
        let feed = Feed::new(memory, &socket.lossless_sink());
        feed.send(0..40);
        feed.end();
        consumer.await_eos();
        assert_copied(&consumer, "source", "window-full", 40 - 6);
        assert_eq!(consumer.numbers(), Vec::from_iter(0..40));
    }

    fn io_mode_import_never_copies_and_says_when_the_window_is_full(memory: Memory) {
        let socket = Socket::new();
        let consumer = memory.consume(&socket, "io-mode=import buffer-size=4");
        let feed = Feed::new(memory, &socket.lossless_sink());
        feed.send(0..5);
        assert_mentions(&consumer.note("window"), &["all 4 frames", "buffer-size"]);
        assert_eq!(consumer.stat("source", "received"), 4);
        assert!((0..5).all(|n| number(&consumer.pull().unwrap()) == n));
        assert_eq!(consumer.stat("source", "copied"), 0);
    }

    fn io_mode_copy_always_copies_and_holds_no_loan(memory: Memory) {
        let socket = Socket::new();
        let consumer = memory.consume(&socket, "io-mode=copy buffer-size=1");
        let feed = Feed::new(memory, &socket.lossless_sink());
        feed.send(0..20);
        feed.end();
        assert_eq!(consumer.numbers(), Vec::from_iter(0..20));
        assert_copied(&consumer, "source", "requested", 20);
    }
);

#[test]
fn padded_frames_are_copied_only_for_elements_that_know_no_video_meta() {
    let socket = Socket::new();
    let _publisher = publish_padded(&socket);
    let plain = Memory::Host.consume(&socket, "");
    assert_eq!(number(&plain.pull().unwrap()), 0x0707_0707);
    assert_copied(&plain, "source", "layout", 1);

    let aware = Local::play(&format!(
        "{} ! videoconvert ! video/x-raw,format=BGRA ! {KEEP}",
        socket.source()
    ));
    assert_eq!(number(&aware.pull().unwrap()), 0x0707_0707);
    assert_eq!(aware.stat("source", "copied"), 0);

    let strict = Memory::Host.consume(&socket, "io-mode=import");
    assert_mentions(&strict.error(), &["io-mode is import", "layout", "GstVideoMeta"]);
}

#[test]
#[ignore = "needs a GPU"]
fn each_move_between_host_and_gpu_is_one_counted_copy() {
    use Memory::{Gpu, Host};

    crate::support::init();
    for (made, mode, wanted, at_sink, at_source) in [
        (Gpu, "auto", Host, None, Some("download")),
        (Host, "auto", Gpu, None, Some("upload")),
        (Gpu, "host", Host, Some("download"), None),
        (Host, "mmap", Gpu, Some("upload"), None),
        (Host, "pinned", Gpu, None, None),
        (Gpu, "pinned", Gpu, None, None),
    ] {
        let socket = Socket::new();
        let io_mode = if at_source.is_some() { "auto" } else { "import" };
        let consumer = wanted.consume(&socket, &format!("io-mode={io_mode}"));
        let feed = Feed::new(made, &format!("{} ipc-mode={mode}", socket.lossless_sink()));
        pass(&feed, &consumer);
        for (local, element, reason) in
            [(&feed.local, "sink", at_sink), (&consumer, "source", at_source)]
        {
            match reason {
                Some(reason) => assert_copied(local, element, reason, 5),
                None => assert_eq!(local.stat(element, "copied"), 0, "{made:?} {mode} {wanted:?}"),
            }
        }
    }
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_frames_are_copied_into_a_context_that_downstream_turns_to_later() {
    crate::support::init();
    let socket = Socket::new();
    let filter = "capsfilter name=filter caps=video/x-raw";
    let consumer = Memory::Gpu.play(&format!("{} ! {filter} ! {KEEP}", socket.source()));
    let feed = Feed::new(Memory::Gpu, &socket.lossless_sink());
    pass(&feed, &consumer);
    let sink = feed.local.element("sink");
    let held = || subscribers(&sink)[0].get::<u32>("held").unwrap();
    until("the regions can be used again", || held() <= 1);
    consumer.element("filter").set_property_from_str("caps", Memory::Gpu.caps());
    pass(&feed, &consumer);
    assert_eq!(consumer.copies("source", "download"), 5);
    // Regions that are mapped after the change need no copy.
    assert!(consumer.copies("source", "other-context") > 0);
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_frames_are_lent_as_nvmm_only_on_request() {
    crate::support::init();
    let socket = Socket::new();
    let feed = Feed::new(Memory::Gpu, &socket.sink());
    feed.send([9]);
    for (io_mode, copies) in [("auto", 1), ("import", 0)] {
        // Our own sink reads the descriptors.
        let next = Socket::new();
        let relay = Local::play(&format!(
            "{} io-mode={io_mode} ! video/x-raw(memory:NVMM) ! {}",
            socket.source(),
            next.lossless_sink()
        ));
        assert_eq!(number(&Memory::Host.consume(&next, "").pull().unwrap()), 9);
        assert_eq!(
            (relay.copies("source", "nvmm"), relay.stat("source", "copied")),
            (copies, copies)
        );
    }
}

#[test]
fn a_floating_pool_keeps_its_owners_reference() {
    let socket = Socket::new();
    let feed = Feed::new(Memory::Host, &socket.sink()).begun(SMALL);
    let pool = gst::BufferPool::new();
    let mut config = pool.config();
    config.set_params(None, feed.info().size() as u32, 0, 0);
    pool.set_config(config).unwrap();
    pool.set_active(true).unwrap();
    let buffer = pool.acquire_buffer(None).unwrap();
    let raw = pool.as_ptr().cast();
    // SAFETY: this marks our own reference as floating, as DeepStream leaves its pools.
    unsafe { glib::gobject_ffi::g_object_force_floating(raw) };
    let spare = pool.clone();
    feed.push(buffer);
    drop(feed);
    assert_eq!(pool.ref_count(), 2);
    drop(spare);
}

#[test]
fn a_decoder_that_pads_its_pictures_and_keeps_them_mapped_needs_no_copy() {
    use gst_video::{BUFFER_POOL_OPTION_VIDEO_ALIGNMENT as ALIGNMENT, VideoBufferPoolConfig};

    let socket = Socket::new();
    let consumer = Memory::Host.consume(&socket, "");
    let feed = Feed::new(Memory::Host, &format!("{} allow-copy=false", socket.lossless_sink()));
    let mut query = gst::query::Allocation::new(Some(&SMALL.parse().unwrap()), true);
    assert!(feed.pad.peer_query(&mut query));
    let pool = query.allocation_pools().next().unwrap().0.unwrap();
    assert!(pool.has_option(ALIGNMENT));
    let mut config = pool.config();
    config.add_option(ALIGNMENT);
    config.set_video_alignment(&gst_video::VideoAlignment::new(2, 30, 32, 1, &[127; 4]));
    pool.set_config(config).unwrap();
    pool.set_active(true).unwrap();

    let mut buffer = pool.acquire_buffer(None).unwrap();
    let meta = buffer.meta::<gst_video::VideoMeta>().unwrap();
    assert_eq!((meta.stride(), meta.offset()), (&[512][..], &[2 * 512 + 32 * 4][..]));
    assert!(buffer.size() >= 80 * 512);
    crate::support::paint(buffer.get_mut().unwrap(), &feed.info(), |_, _, _| 7);
    // That is what GStreamer makes of a reference picture, and of a buffer that is cut to size.
    let copy = buffer.copy_deep().unwrap();
    let mut part = buffer.copy();
    part.make_mut().replace_all_memory(buffer.peek_memory(0).share(..70 * 512));
    for buffer in [buffer, copy, part] {
        feed.push(buffer);
        assert_eq!(number(&consumer.pull().unwrap()), 0x0707_0707);
    }
}
