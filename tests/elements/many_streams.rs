//! Far more streams than the usual soft limit on descriptors has room for.

use std::process::Command;

use rustix::process::{Resource, getrlimit};

use crate::support::{Remote, plugin_path};

const STREAMS: usize = 640;
const FRAMES: usize = 20;

/// Runs one branch for each stream in one process.
fn launch(branch: impl Fn(usize) -> String) -> Remote {
    let mut command = Command::new("gst-launch-1.0");
    command.args(["--quiet", "--gst-plugin-load"]).arg(plugin_path());
    for stream in 0..STREAMS {
        command.args(branch(stream).split_whitespace());
    }
    Remote::spawn(&mut command)
}

#[test]
#[ignore = "needs an ordinary user's limits: make test-faults"]
fn one_process_publishes_640_streams_and_another_reads_them_with_a_soft_limit_of_1024() {
    let limit = getrlimit(Resource::Nofile);
    assert_eq!(limit.current, Some(1024));
    assert!(limit.maximum.is_none_or(|hard| hard >= 16_384), "the hard limit is too low");

    let directory = tempfile::tempdir().unwrap();
    let path = |name: String| directory.path().join(name).display().to_string();
    let consumer = launch(|stream| {
        let (address, file) = (path(format!("{stream}")), path(format!("{stream}.rgba")));
        format!(
            "rscudaipcsrc address={address} is-live=false ! \
             multifilesink location={file}%d async=false"
        )
    });
    let producer = launch(|stream| {
        format!(
            "videotestsrc num-buffers={FRAMES} pattern=white ! \
             video/x-raw,format=RGBA,width=8,height=8 ! \
             rscudaipcsink address={} delivery=lossless wait-for-subscribers=1 sync=false \
             async=false",
            path(format!("{stream}"))
        )
    });
    assert_eq!(producer.finish(), "");
    assert_eq!(consumer.finish(), "");
    for stream in 0..STREAMS {
        for frame in 0..FRAMES {
            let pixels = std::fs::read(path(format!("{stream}.rgba{frame}"))).unwrap();
            assert_eq!(pixels, [255; 256], "frame {frame} of stream {stream}");
        }
    }
}
