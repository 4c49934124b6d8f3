use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use serde_json::Value;
use tempfile::TempDir;

use crate::{cudaipc, ended, json};

static PRETEND_DRIVER: LazyLock<PathBuf> = LazyLock::new(|| {
    let out = Path::new(env!("CARGO_TARGET_TMPDIR")).join("doctor-driver");
    let build = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/pretend-driver/build.sh");
    ended(Command::new(build).arg(&out), 0);
    out
});

/// The doctor with no GStreamer, on a pretend driver whose named calls fail.
fn doctor(failing: &str) -> Command {
    let mut command = cudaipc(&["doctor"]);
    command.env("PATH", "/nonexistent").env("LD_LIBRARY_PATH", &*PRETEND_DRIVER);
    command.env("PRETEND_CUDA_FAIL", failing);
    command
}

/// "verdict: detail"
fn finding(report: &Value, check: &str) -> String {
    let mut findings = report["findings"].as_array().unwrap().iter();
    let found = findings.find(|it| it["check"] == check).unwrap_or_else(|| panic!("{report}"));
    format!("{}: {}", found["verdict"].as_str().unwrap(), found["detail"].as_str().unwrap())
}

#[test]
fn having_no_gpu_and_no_gstreamer_is_a_finding_and_not_a_failure() {
    let report = json(doctor("").env("CUDA_VISIBLE_DEVICES", ""), 0);
    assert!(finding(&report, "driver").starts_with("note"));
    assert_eq!(finding(&report, "mmap memory"), "note: needs a GPU");
    assert!(finding(&report, "host memory").starts_with("ok: 8 frames crossed"));
    assert!(finding(&report, "GStreamer").starts_with("note: there is no gst-inspect-1.0"));
}

#[test]
fn a_kind_that_the_driver_lacks_is_explained_and_the_next_is_the_best() {
    let report = json(&mut doctor("cuMemCreate=801"), 0);
    let mmap = finding(&report, "mmap memory");
    assert!(mmap.starts_with("note") && mmap.contains("cuMemCreate"), "{mmap}");
    assert!(finding(&report, "legacy memory").starts_with("ok"));
    assert!(finding(&report, "GPU frames").starts_with("ok: pinned"));
}

#[test]
fn frames_that_only_cross_as_downloads_do_not_count_for_their_kind() {
    let legacy = finding(&json(&mut doctor("cuIpcOpenMemHandle=801"), 0), "legacy memory");
    assert!(legacy.starts_with("note") && legacy.contains("cuIpcOpenMemHandle"), "{legacy}");
}

#[test]
fn frames_that_do_not_cross_are_a_problem() {
    let report = json(&mut doctor("cuMemcpy2DAsync=700"), 1);
    assert!(finding(&report, "mmap memory").starts_with("problem"));
}

#[test]
fn a_gpu_that_is_not_there_is_status_6() {
    let (_, stderr) = ended(doctor("").arg("--cuda-device-id=3"), 6);
    assert!(stderr.contains("there is no GPU 3"), "{stderr}");
}

#[test]
fn a_gstreamer_that_does_not_find_the_plugin_is_a_problem() {
    let empty = TempDir::new().unwrap();
    let mut command = cudaipc(&["doctor"]);
    command.env("CUDA_VISIBLE_DEVICES", "").env("GST_REGISTRY", empty.path().join("registry"));
    command.env("GST_PLUGIN_SYSTEM_PATH", empty.path()).env_remove("GST_PLUGIN_PATH");
    let report = json(&mut command, 1);
    assert!(finding(&report, "GStreamer").starts_with("ok: 1."));
    assert!(finding(&report, "plugin").contains("make install"));
}

#[test]
fn on_a_jetson_surface_arrays_of_both_layouts_are_tried_from_end_to_end() {
    let out = Path::new(env!("CARGO_TARGET_TMPDIR")).join("doctor-jetson");
    let build = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/pretend-jetson/build.sh");
    ended(Command::new(build).arg(&out), 0);
    let nano = "cuMemCreate=801,cuIpcGetMemHandle=801,cuMemHostRegister=801";
    for (release, board, failing, status, verdict, words) in [
        (
            "7",
            "orin",
            "",
            0,
            "ok",
            "in mmap memory from and to surface arrays that were mapped through EGL",
        ),
        ("8", "thor", "", 0, "ok", "mapped directly"),
        ("7", "orin", nano, 1, "ok", "in host memory"),
        ("7", "no-egl", "", 1, "problem", "unset DISPLAY"),
    ] {
        let path = std::env::join_paths([&out.join(release), &*PRETEND_DRIVER]).unwrap();
        let mut command = doctor(failing);
        command.env("LD_LIBRARY_PATH", path).env("PRETEND_JETSON", board);
        let report = json(command.env("PRETEND_CUDA_INTEGRATED", "1"), status);
        for found in ["pitch-linear", "block-linear"].map(|check| finding(&report, check)) {
            assert!(found.starts_with(verdict) && found.contains(words), "{found}");
        }
    }
    let report = json(doctor("").env("PRETEND_CUDA_INTEGRATED", "1"), 0);
    assert!(finding(&report, "surface arrays").starts_with("note: none can be made"));
}
