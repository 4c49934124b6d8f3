//! The GPU tests on the pretend driver, with the kernel's source compiled for the CPU. That checks
//! its logic, and the bounds and alignment of each access. It is no evidence about a real GPU.

use std::process::Command;

#[test]
fn the_kernels_source_passes_the_device_tests_on_the_cpu() {
    let driver = concat!(env!("CARGO_TARGET_TMPDIR"), "/host-kernel");
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/host_kernel/build.sh");
    assert!(Command::new("sh").args([script, driver]).status().unwrap().success());

    let mut suite = Command::new(std::env::current_exe().unwrap());
    suite
        .args(["--ignored", "gpu::"])
        .env("LD_LIBRARY_PATH", driver)
        .env("CUDA_VISIBLE_DEVICES", "0");
    let output = suite.output().unwrap();
    let [report, errors] = [&output.stdout, &output.stderr].map(|it| String::from_utf8_lossy(it));
    assert!(output.status.success() && report.contains("test gpu::"), "{report}{errors}");
}
