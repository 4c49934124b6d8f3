//! A publisher outlasts trouble that only Unix sockets can have.

use std::io::IoSlice;
use std::mem::MaybeUninit;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;

use cudaipc::MemoryKind::Host;
use cudaipc::PublisherNotice;
use cudaipc_soak::{Result, stamp};
use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags, sendmsg};
use rustix::process::{Resource, Rlimit, setrlimit};
use rustix::thread::{CapabilitySet, capabilities, set_capabilities};

use crate::isolation::{await_notice, heard};
use crate::scene::{Scene, in_own_process};

/// Until the sockets are dropped, this process can send no descriptor, as when stalled subscribers
/// have left too many unread.
fn use_up_descriptors_in_flight() -> Result<[UnixStream; 2]> {
    const MOST: usize = 200;
    let (sockets, file) = (UnixStream::pair()?, std::fs::File::open("/dev/null")?);
    let descriptors = [file.as_fd(); MOST + 1];
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MOST + 1))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    control.push(SendAncillaryMessage::ScmRights(&descriptors));
    sendmsg(&sockets.0, &[IoSlice::new(b"x")], &mut control, SendFlags::empty())?;
    setrlimit(Resource::Nofile, Rlimit { current: Some(MOST as u64), maximum: Some(MOST as u64) })?;
    Ok(sockets.into())
}

#[test]
fn a_send_that_the_system_refuses_frees_no_loan_and_is_made_later() -> Result {
    in_own_process(|| {
        // Root has no limit on descriptors in flight. The library's threads inherit this.
        let mut sets = capabilities(None)?;
        sets.effective = CapabilitySet::empty();
        set_capabilities(None, sets)?;

        let (scene, (options, notices)) = (Scene::new(Host)?, heard());
        let mut producer = scene.producer_with(options)?;
        let mut consumer = scene.consumer()?;
        producer.publish(1)?;
        let held = consumer.frame()?;

        let in_flight = use_up_descriptors_in_flight()?;
        producer.publish(1)?;
        await_notice(&notices, |notice| matches!(notice, PublisherNotice::Delayed(_)))?;
        producer.publish(30)?;
        stamp::verify(&held)?;

        drop(in_flight);
        while consumer.frame()?.sequence() < 31 {}
        assert_eq!(consumer.subscriber.stats().connections, 1);
        stamp::verify(&held)
    })
}

#[test]
fn a_socket_file_that_is_deleted_is_made_again() -> Result {
    let (scene, (options, notices)) = (Scene::new(Host)?, heard());
    let mut producer = scene.producer_with(options)?;
    let mut early = scene.consumer()?;
    std::fs::remove_file(scene.socket())?;
    await_notice(&notices, |notice| matches!(notice, PublisherNotice::Rebound(_)))?;

    let mut late = scene.consumer()?;
    producer.publish(1)?;
    assert_eq!([early.frame()?.sequence(), late.frame()?.sequence()], [0, 0]);
    assert_eq!(early.subscriber.stats().connections, 1);
    drop(producer);
    assert_eq!(scene.directory().read_dir()?.count(), 0);
    Ok(())
}
