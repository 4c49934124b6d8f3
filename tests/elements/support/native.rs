//! Calling NVIDIA's libraries, or stand-ins for them, at the offsets of NVIDIA's headers.

use std::ffi::c_void;
use std::process::Command;

use super::Remote;

pub type Pointer = *mut c_void;

/// Calls a function of a library by its signature.
macro_rules! call {
    ($library:expr, $name:ident($($argument:expr => $type:ty),*) $(-> $result:ty)?) => {
        $library
            .get::<unsafe extern "C" fn($($type),*) $(-> $result)?>(stringify!($name))
            .unwrap()($($argument),*)
    };
}

pub(crate) use call;

/// # Safety
/// `offset` is that of a `T` in the struct at `base`.
pub unsafe fn get<T>(base: Pointer, offset: usize) -> T {
    // SAFETY: as the caller promises.
    unsafe { base.byte_add(offset).cast::<T>().read_unaligned() }
}

/// # Safety
/// As for [`get`].
pub unsafe fn set<T>(base: Pointer, offset: usize, value: T) {
    // SAFETY: as the caller promises.
    unsafe { base.byte_add(offset).cast::<T>().write_unaligned(value) }
}

const RERUN: &str = "CUDAIPC_TEST_RERUN";

/// Whether this process was started by [`rerun`].
pub fn is_rerun() -> bool {
    std::env::var_os(RERUN).is_some()
}

/// Runs the test of that path in a process of its own, since libraries read their settings once.
#[track_caller]
pub fn rerun(test: &str, environment: &[(&str, &str)]) {
    let name = test.split_once("::").expect("the path starts with the crate").1;
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args(["--exact", name, "--include-ignored", "--nocapture"]);
    println!("with {environment:?}");
    let printed = Remote::run(command.env(RERUN, "1").envs(environment.iter().copied())).finish();
    assert!(printed.contains("1 passed"), "{printed}");
}
