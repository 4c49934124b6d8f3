//! What a subscriber can do with the descriptors that it is sent, and running out of things.

use std::fs::File;
use std::io::{IoSliceMut, Write};
use std::mem::MaybeUninit;
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::os::unix::net::UnixStream;

use cudaipc::{Delivery, MemoryKind};
use cudaipc_soak::{Consumer, LIMIT, Result, ensure, eventually, stamp};
use rustix::fs::{FallocateFlags, fallocate};
use rustix::mm::{MapFlags, ProtFlags, mmap};
use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, recvmsg};

use crate::scene::{Scene, assert_says, subscribe};

/// Subscribes without the library, and gives the first descriptors that come.
fn descriptors(scene: &Scene, count: usize) -> Result<Vec<File>> {
    let mut socket = UnixStream::connect(scene.socket())?;
    socket.set_read_timeout(Some(LIMIT))?;
    // The preamble, then a hello with a window of 1.
    socket.write_all(b"CUDAIPC\x01\x02\0\0\0\x65\0\0\0\x18\x01")?;
    let (mut files, mut bytes) = (Vec::new(), [0; 4096]);
    while files.len() < count {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let into = &mut [IoSliceMut::new(&mut bytes)];
        // With a time limit on the socket, merely stopping the process interrupts the call.
        let receive = || recvmsg(&socket, into, &mut control, RecvFlags::CMSG_CLOEXEC);
        let message = rustix::io::retry_on_intr(receive)?;
        ensure!(message.bytes > 0, "the publisher hung up");
        for message in control.drain() {
            if let RecvAncillaryMessage::ScmRights(rights) = message {
                files.extend(rights.map(File::from));
            }
        }
    }
    Ok(files)
}

fn assert_sealed(received: File) -> Result {
    let len = received.metadata()?.len();
    let reopened = File::options()
        .read(true)
        .write(true)
        .open(format!("/proc/self/fd/{}", received.as_raw_fd()));
    for file in reopened.iter().chain([&received]) {
        assert!(file.set_len(0).is_err() && file.set_len(2 * len).is_err());
        assert!(file.write_at(&[1], 0).is_err());
        let hole = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
        assert!(fallocate(file, hole, 0, len).is_err());
        // SAFETY: a new mapping at an address that the kernel chooses disturbs no other memory.
        let mapped =
            unsafe { mmap(std::ptr::null_mut(), 1, ProtFlags::WRITE, MapFlags::SHARED, file, 0) };
        assert!(mapped.is_err());
    }
    Ok(received.read_exact_at(&mut [0], len - 1)?)
}

#[test]
fn a_subscriber_cannot_resize_or_write_a_host_region() -> Result {
    let scene = Scene::new(MemoryKind::Host)?;
    let mut producer = scene.producer(Delivery::Latest)?;
    producer.publish(1)?;
    descriptors(&scene, 1)?.into_iter().try_for_each(assert_sealed)?;
    scene.consumer()?.frame().map(drop)
}

pub fn a_subscriber_cannot_resize_or_write_a_pinned_region_or_the_fence_page(
    scene: &Scene,
) -> Result {
    let mut producer = scene.remote_producer("pool=2")?;
    producer.ask("publish delay-ms=500")?;
    assert_eq!(producer.ask("sent")?.number("fenced")?, 1);
    descriptors(scene, 2)?.into_iter().try_for_each(assert_sealed)?;
    scene.consumer()?.frame().map(drop)
}

const OUT_OF_DESCRIPTORS: [&str; 2] = ["out of file descriptors", "ulimit -n"];

#[test]
fn a_publisher_out_of_descriptors_says_so_once_and_recovers() -> Result {
    let scene = Scene::new(MemoryKind::Host)?;
    let mut producer = scene.peer()?;
    producer.ask("limit-descriptors count=3")?;
    assert_says(producer.ask("bind"), &OUT_OF_DESCRIPTORS);
    producer.ask("limit-descriptors count=64")?;
    producer.ask("bind")?;

    producer.ask("limit-descriptors count=3")?;
    assert_says(producer.ask("publish"), &OUT_OF_DESCRIPTORS);
    let mut consumer = Consumer::new(&scene.address, Default::default())?;
    // Long enough for the publisher to try to accept several times.
    while consumer.poll(LIMIT / 25)?.is_some() {}
    let mut complaints = || -> Result<usize> {
        let notices = producer.ask("sent")?.text("notices").map(String::from).unwrap_or_default();
        let count = notices.matches(OUT_OF_DESCRIPTORS[0]).count();
        ensure!(count > 0, "it only said: {notices}");
        Ok(count)
    };
    assert_eq!(eventually(&mut complaints)?, 1);

    producer.ask("limit-descriptors count=64")?;
    producer.ask("publish")?;
    consumer.frame().map(drop)
}

#[test]
fn a_publisher_raises_its_soft_limit_when_stalled_subscribers_keep_many_regions() -> Result {
    let scene = Scene::new(MemoryKind::Host)?;
    let mut producer = scene.remote_producer("")?;
    let _stalled = scene.remote_consumer("window=200")?;
    producer.ask("limit-descriptors count=64")?;
    producer.ask("publish count=200")?;
    assert!(producer.ask("sent")?.number("regions")? > 64);
    Ok(())
}

#[test]
fn a_subscriber_out_of_descriptors_says_so_and_recovers() -> Result {
    let scene = Scene::new(MemoryKind::Host)?;
    let mut producer = scene.producer(Delivery::Latest)?;
    let mut consumer = scene.remote_consumer("")?;
    consumer.ask("limit-descriptors count=3")?;
    producer.publish(1)?;
    assert_says(consumer.ask("take"), &OUT_OF_DESCRIPTORS);
    assert_says(subscribe(&mut consumer, ""), &OUT_OF_DESCRIPTORS);
    consumer.ask("limit-descriptors count=64")?;
    consumer.ask("take").map(drop)
}

/// The suite's own check must be able to fail.
#[test]
fn a_frame_that_is_written_while_on_loan_is_seen_to_be_wrong() -> Result {
    let scene = Scene::new(MemoryKind::Host)?;
    let mut producer = scene.producer(Delivery::Latest)?;
    let mut lease = producer.pool.lease()?;
    producer.publish_in(lease.region().clone(), *lease.layout(), ())?;
    let frame = scene.consumer()?.frame()?;
    *lease.bytes_mut().and_then(<[u8]>::last_mut).expect("host memory") ^= 1;
    assert_says(stamp::verify(&frame), &["torn or stale: 1 of"]);
    Ok(())
}
