//! Where tests find the pretend driver, and the pretend Jetson library.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

/// The directory that holds the pretend driver, for `LD_LIBRARY_PATH`. It is built beside this
/// program, unless `CUDAIPC_PRETEND_DRIVER` names a directory that has it already.
pub fn pretend_driver() -> &'static Path {
    static DIRECTORY: LazyLock<PathBuf> =
        LazyLock::new(|| find("CUDAIPC_PRETEND_DRIVER", "pretend-driver"));
    &DIRECTORY
}

/// The same for the pretend Jetson library with the structures of DeepStream 7 or 8, and
/// `CUDAIPC_PRETEND_JETSON`.
pub fn pretend_jetson(release: u32) -> PathBuf {
    static DIRECTORY: LazyLock<PathBuf> =
        LazyLock::new(|| find("CUDAIPC_PRETEND_JETSON", "pretend-jetson"));
    DIRECTORY.join(release.to_string())
}

fn find(variable: &str, name: &str) -> PathBuf {
    env::var_os(variable).map_or_else(|| build(name), PathBuf::from)
}

fn build(name: &str) -> PathBuf {
    let directory = env::current_exe().expect("it has a path").with_file_name(name);
    let script = Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("../../tests/{name}/build.sh"));
    let built = Command::new("sh").arg(script).arg(&directory).status();
    assert!(built.is_ok_and(|status| status.success()), "cannot build tests/{name}");
    directory
}
