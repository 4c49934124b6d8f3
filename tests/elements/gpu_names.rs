//! Which element each name gives where nvcodec has a `cudaipcsink` too: on a GPU, from 1.24 on.

use std::process::Command;

use crate::support::{Remote, Socket, plugin_path};

/// The element that a launch line makes first.
enum First {
    TheSink,
    Nvcodec,
    /// One of nvcodec's, but with `--gst-plugin-load`.
    NvcodecAfterPreloading,
}

fn is_ours(name: &str, first: First) -> bool {
    let (socket, directory) = (Socket::new(), tempfile::tempdir().unwrap());
    let plugin = directory.path().join("libgstrscudaipc.so");
    std::fs::copy(plugin_path(), &plugin).unwrap();
    let mut command = Command::new("gst-launch-1.0");
    command.env("GST_PLUGIN_PATH", directory.path());
    command.env("GST_REGISTRY", directory.path().join("registry"));
    if let First::NvcodecAfterPreloading = first {
        command.arg("--gst-plugin-load").arg(plugin);
    }
    let (frames, sink) =
        ("videotestsrc num-buffers=1 ! cudaupload", format!("{name} name=sink address={socket}"));
    let description = match first {
        First::TheSink => format!("{sink} {frames} ! sink."),
        _ => format!("{frames} ! {sink}"),
    };
    let printed = Remote::spawn(command.arg("-v").args(description.split_whitespace())).finish();
    assert_ne!(printed.contains("GstRsCudaIpcSink"), printed.contains("GstCudaIpcSink"));
    printed.contains("GstRsCudaIpcSink")
}

#[test]
#[ignore = "needs a GPU"]
fn the_rs_name_is_ours_in_either_order() {
    assert!(is_ours("rscudaipcsink", First::TheSink));
    assert!(is_ours("rscudaipcsink", First::Nvcodec));
}

#[test]
#[ignore = "needs a GPU"]
fn the_short_name_is_ours_if_this_plugin_is_loaded_first() {
    assert!(is_ours("cudaipcsink", First::TheSink));
    assert!(is_ours("cudaipcsink", First::NvcodecAfterPreloading));
}

#[test]
#[ignore = "needs a GPU"]
fn the_short_name_is_nvcodecs_if_one_of_its_elements_is_made_first() {
    assert!(!is_ours("cudaipcsink", First::Nvcodec));
}

#[test]
#[ignore = "needs a GPU"]
fn our_elements_keep_their_factory_when_nvcodec_loads() {
    use gst::prelude::*;

    crate::support::init();
    let sink = gst::ElementFactory::make("cudaipcsink").build().unwrap();
    let factory = sink.factory().unwrap().downgrade();
    gst::ElementFactory::make("cudaupload").build().unwrap();
    assert_eq!(factory.upgrade().unwrap().plugin_name().unwrap(), "rscudaipc");
}
