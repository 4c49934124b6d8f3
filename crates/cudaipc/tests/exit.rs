//! What becomes of a frame that is on loan while its publisher's process exits.

use std::io::Write;
use std::os::unix::net::UnixStream;
use std::process::Command;
use std::sync::{Arc, Mutex};

use cudaipc::{Allocator, Format, Layout, Outgoing, Publisher};
use cudaipc_soak::{Result, until};

const SOCKET: &str = "CUDAIPC_EXIT_TEST_SOCKET";
const LEFT_ALONE: i32 = 40;

/// The subscriber's socket, and a reference to the frame's owner.
static LOAN: Mutex<Option<(UnixStream, Arc<()>)>> = Mutex::new(None);

fn is_publishing() -> bool {
    let name = |task: std::fs::DirEntry| std::fs::read_to_string(task.path().join("comm")).ok();
    let mut names = std::fs::read_dir("/proc/self/task").unwrap().flatten().filter_map(name);
    names.any(|name| name.trim() == "cudaipc-publish")
}

/// Stands for the exit handler of the library that the frame's owner belongs to.
extern "C" fn return_the_loan() {
    let (socket, owner) = LOAN.lock().unwrap().take().unwrap();
    drop(socket);
    until("the publisher has ended", || !is_publishing()).unwrap();
    // SAFETY: it only ends the process.
    unsafe { libc::_exit(if Arc::strong_count(&owner) > 1 { LEFT_ALONE } else { 1 }) }
}

fn lend_and_exit(path: &str) -> Result {
    // SAFETY: the handler cannot unwind.
    unsafe { libc::atexit(return_the_loan) };
    let publisher = Publisher::bind(&path.parse()?, Default::default())?;
    let (format, owner) = (Arc::new(Format::video("GRAY8", 4, 4)?), Arc::new(()));
    let (region, layout) = (Allocator::host().allocate(16)?, Layout::packed(format.extents()));
    publisher.publish(Outgoing::new(format, region, layout, owner.clone()))?;

    let mut socket = UnixStream::connect(path)?;
    // The preamble, then a hello with a window of 1.
    socket.write_all(b"CUDAIPC\x01\x02\0\0\0\x65\0\0\0\x18\x01")?;
    until("the frame is on loan", || publisher.stats().subscribers.iter().any(|it| it.held == 1))?;
    *LOAN.lock().unwrap() = Some((socket, owner));
    drop(publisher);
    std::process::exit(1)
}

#[test]
fn its_owner_is_not_dropped_among_the_exit_handlers() -> Result {
    if let Ok(path) = std::env::var(SOCKET) {
        return lend_and_exit(&path);
    }
    let directory = tempfile::tempdir()?;
    let mut child = Command::new(std::env::current_exe()?);
    let output = child.env(SOCKET, directory.path().join("socket")).output()?;
    assert_eq!(output.status.code(), Some(LEFT_ALONE), "{output:?}");
    Ok(())
}
