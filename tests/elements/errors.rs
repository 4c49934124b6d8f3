//! What cannot work gives an error that names the cause and what to do.

use std::os::unix::net::UnixListener;

use crate::support::{Feed, Local, Memory, Remote, Socket, assert_mentions, number};

fn sink_error(properties: &str) -> String {
    Local::play(&format!("videotestsrc ! rscudaipcsink {properties}")).error()
}

fn source_error(properties: &str) -> String {
    Local::play(&format!("rscudaipcsrc {properties} ! fakesink")).error()
}

/// What a pipeline prints as it fails in a process that has no GPU.
fn failure_without_a_device(description: &str) -> String {
    let mut remote = Remote::launch_with(&[("CUDA_VISIBLE_DEVICES", "")], description);
    assert!(remote.wait().code().is_some_and(|code| code != 0));
    assert!(!remote.output().contains("panicked"));
    remote.output()
}

#[test]
fn a_mode_that_needs_a_driver_says_how_to_get_one() {
    for mode in ["mmap", "legacy", "pinned"] {
        let sink = format!("videotestsrc ! {} ipc-mode={mode}", Socket::new().sink());
        assert_mentions(&failure_without_a_device(&sink), &["CUDA", "--gpus"]);
    }
}

#[test]
#[ignore = "needs a GPU"]
fn a_consumer_that_cannot_see_the_gpu_fails_alone_if_the_sink_may_not_copy() {
    crate::support::init();
    let socket = Socket::new();
    let feed = Feed::new(Memory::Gpu, &format!("{} allow-copy=false", socket.sink()));
    feed.send([0]);
    let printed = failure_without_a_device(&format!("{} ! fakesink", socket.source()));
    assert_mentions(&printed, &["CUDA", "--gpus"]);
    feed.send([1]);
}

#[test]
fn a_device_that_does_not_exist_is_an_error_at_either_end() {
    let socket = Socket::new();
    let properties = format!("address={socket} cuda-device-id=99");
    for error in [sink_error(&properties), source_error(&properties)] {
        assert!(error.contains("no CUDA driver") || error.contains("99"), "{error}");
    }
    assert!(!socket.path().exists());
}

#[test]
fn a_bad_address_is_named() {
    let socket = Socket::new();
    let long = format!("{socket}{}", "x".repeat(120));
    for error in [sink_error, source_error] {
        assert_mentions(&error(&format!("address={long}")), &[&long, "shorter"]);
        assert_mentions(&error("address=@"), &["empty", "@name"]);
    }
    let lost = format!("{socket}/below");
    assert_mentions(&sink_error(&format!("address={lost}")), &[&lost, "directory does not exist"]);
}

#[test]
fn a_live_sink_keeps_its_address() {
    let socket = Socket::new();
    let feed = Feed::new(Memory::Host, &socket.sink());
    assert_mentions(&sink_error(&format!("address={socket}")), &[&socket.to_string(), "in use"]);
    feed.send([3]);
    assert_eq!(number(&Memory::Host.consume(&socket, "").pull().unwrap()), 3);
}

#[test]
fn another_programs_socket_and_a_file_are_left_alone() {
    let socket = Socket::new();
    let listener = UnixListener::bind(socket.path()).unwrap();
    assert_mentions(&sink_error(&format!("address={socket}")), &[&socket.to_string(), "in use"]);
    assert!(std::os::unix::net::UnixStream::connect(socket.path()).is_ok());
    drop(listener);

    let file = Socket::new();
    std::fs::write(file.path(), "precious").unwrap();
    assert_mentions(&sink_error(&format!("address={file}")), &[&file.to_string(), "not a socket"]);
    assert_eq!(std::fs::read(file.path()).unwrap(), b"precious");
}

#[test]
fn an_unknown_group_or_user_is_named() {
    let socket = Socket::new();
    assert_mentions(
        &sink_error(&format!("address={socket} group=no-such")),
        &["no-such", "/etc/group"],
    );
    assert_mentions(
        &source_error(&format!("address={socket} trusted-users=no-such")),
        &["no-such"],
    );
}

#[test]
fn a_buffer_that_is_smaller_than_its_caps_is_refused() {
    let socket = Socket::new();
    let feed = Feed::new(Memory::Host, &socket.sink());
    assert_eq!(feed.try_push(gst::Buffer::with_size(100).unwrap()), Err(gst::FlowError::Error));
    assert_mentions(&feed.local.error(), &["100 bytes", "check the caps"]);
}
