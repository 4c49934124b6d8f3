//! The examples and `api.c`, compiled against the header and run against the shared library.

use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};
use std::sync::LazyLock;
use std::{env, fs};

use tempfile::TempDir;

const CRATE: &str = env!("CARGO_MANIFEST_DIR");

/// The programs, beside the library under its installed names, and the pretend driver.
static BUILT: LazyLock<PathBuf> = LazyLock::new(|| {
    let out = Path::new(env!("CARGO_TARGET_TMPDIR")).join("c-programs");
    let _ = fs::remove_dir_all(&out);
    fs::create_dir_all(&out).unwrap();
    let library = env::current_exe().unwrap().with_file_name("libcudaipc_capi.so");
    for name in ["libcudaipc.so", "libcudaipc.so.0"] {
        symlink(&library, out.join(name)).unwrap();
    }
    let mut make = Command::new("make");
    make.args(["-C", &format!("{CRATE}/../../examples/c"), &format!("VPATH={CRATE}/tests")]);
    make.arg(format!("OUT={}", out.display())).args(["all", &format!("{}/api", out.display())]);
    make.arg(format!("CUDAIPC=-Werror -I{CRATE}/include -L{} -lcudaipc", out.display()));
    printed(make.output().unwrap());
    let mut driver = Command::new(format!("{CRATE}/../../tests/pretend-driver/build.sh"));
    printed(driver.arg(out.join("pretend")).output().unwrap());
    out
});

#[track_caller]
fn printed(output: Output) -> String {
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

fn program(name: &str) -> Command {
    let mut command = Command::new("timeout");
    command.arg("60").arg(BUILT.join(name)).stdout(Stdio::piped()).stderr(Stdio::piped());
    command.env("LD_LIBRARY_PATH", format!("{0}:{0}/pretend", BUILT.display()));
    command
}

/// What a consumer prints of the example publisher's stream.
fn consumed(consumer: &str, mode: &[&str]) -> String {
    let directory = TempDir::new().unwrap();
    let address = directory.path().join("cam0");
    let publisher = program("publisher").arg(&address).args(mode).spawn().unwrap();
    let consumed = program(consumer).arg(&address).output().unwrap();
    printed(publisher.wait_with_output().unwrap());
    printed(consumed)
}

fn lines(line: impl Fn(usize) -> String) -> String {
    (0..100).map(|number| line(number) + "\n").collect()
}

#[test]
fn the_c_subscriber_gets_every_frame_and_meta_of_the_c_publisher() {
    let line = |n| format!("frame {n}: GRAY8 640x480, first byte {n}, square at x={}", 4 * n);
    assert_eq!(consumed("subscriber", &[]), lines(line));
}

#[test]
fn the_cpp_consumer_reads_host_memory_and_each_kind_of_the_pretend_driver() {
    for (mode, place) in [("host", "host"), ("mmap", "GPU"), ("legacy", "GPU"), ("pinned", "GPU")] {
        // The middle row has 64 pixels of 255, and 576 of the frame's number.
        let line = |n| format!("frame {n} on the {place}: middle row sums to {}", 16320 + 576 * n);
        assert_eq!(consumed("consumer", &[mode]), lines(line), "{mode}");
    }
}

macro_rules! api_cases {
    ($($name:ident)+) => {$(
        #[test]
        fn $name() {
            let directory = TempDir::new().unwrap();
            let mut api = program("api");
            printed(api.arg(stringify!($name)).arg(directory.path().join("s")).output().unwrap());
        }
    )+};
}

api_cases! {
    a_tensor_and_every_type_of_value_cross_and_outlive_both_ends
    padded_planes_are_sent_with_one_counted_copy
    bad_arguments_give_a_status_and_a_reason
    structs_of_older_and_newer_versions_work
    waits_end_by_time_out_or_interruption_or_any_of_several_streams
    a_loan_on_the_pretend_device_is_written_on_a_stream_and_sent_on
}
