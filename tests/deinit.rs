//! A test of its own, since a process can shut GStreamer down only once.

use std::sync::Arc;

use cudaipc::Subscriber;
use cudaipc_soak::is_publishing;
use gst::prelude::*;

#[allow(dead_code, unused, reason = "it serves all the element tests")]
#[path = "elements/support/mod.rs"]
mod support;

use support::{Local, PATIENCE, Socket, until};

/// Stops a sink while its buffer is on loan, runs `meanwhile`, and returns the loan. Tells whether
/// the buffer was then freed.
fn is_freed_after(meanwhile: impl FnOnce()) -> bool {
    let socket = Socket::new();
    let producer = Local::new(&format!("videotestsrc num-buffers=1 ! {}", socket.lossless_sink()));
    let witness = Arc::new(());
    let alive = Arc::downgrade(&witness);
    let pad = producer.element("sink").static_pad("sink").unwrap();
    pad.add_probe(gst::PadProbeType::BUFFER, move |_, info| {
        unsafe extern "C" fn free(witness: glib::ffi::gpointer) {
            // SAFETY: this is the pointer that was given with this function.
            drop(unsafe { Arc::from_raw(witness.cast::<()>()) });
        }
        let (buffer, key) = (info.buffer().unwrap().as_mut_ptr(), glib::Quark::from_str("witness"));
        let (key, witness) =
            (glib::translate::IntoGlib::into_glib(key), Arc::into_raw(witness.clone()));
        // SAFETY: the buffer is alive, and owns the reference from here on.
        unsafe {
            gst::ffi::gst_mini_object_set_qdata(buffer.cast(), key, witness as _, Some(free))
        };
        gst::PadProbeReturn::Remove
    });
    producer.reach(gst::State::Playing);
    let mut subscriber =
        Subscriber::new(&socket.to_string().parse().unwrap(), Default::default()).unwrap();
    let frame = subscriber.next_frame(Some(PATIENCE)).unwrap().unwrap();
    drop((pad, producer));
    assert_eq!(alive.strong_count(), 1, "the buffer is not on loan");

    meanwhile();
    drop((frame, subscriber));
    until("the publisher has ended", || !is_publishing());
    alive.strong_count() == 0
}

#[test]
fn a_buffer_that_comes_back_after_gst_deinit_is_left_alone() {
    assert!(is_freed_after(|| ()));
    // As a language binding does.
    std::mem::forget(gst::Registry::get());
    // SAFETY: nothing here uses GStreamer afterwards.
    assert!(!is_freed_after(|| unsafe { gst::deinit() }));
}
