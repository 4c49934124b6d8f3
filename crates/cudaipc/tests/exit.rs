//! What background work is done, and what is left, when a process shuts down.
#![cfg(unix)]

use std::io::Write;
use std::os::unix::net::UnixStream;
use std::process::Command;
use std::sync::{Arc, Mutex};

use cudaipc::{Address, Allocator, Format, Layout, Outgoing, Publisher, Subscriber};
use cudaipc_soak::{LIMIT, Result, is_publishing, until};

const SOCKET: &str = "CUDAIPC_EXIT_TEST_SOCKET";
/// The exit status of a child that found all well.
const PASSED: i32 = 40;

/// The subscriber's socket, and a reference to the frame's owner.
static LOAN: Mutex<Option<(UnixStream, Arc<()>)>> = Mutex::new(None);

/// Stands for the exit handler of the library that the frame's owner belongs to.
extern "C" fn return_the_loan() {
    let (socket, owner) = LOAN.lock().unwrap().take().unwrap();
    drop(socket);
    until("the publisher has ended", || !is_publishing()).unwrap();
    // SAFETY: it only ends the process.
    unsafe { libc::_exit(if Arc::strong_count(&owner) > 1 { PASSED } else { 1 }) }
}

fn publish_one(address: &Address, owner: Arc<()>) -> Result<Publisher> {
    let publisher = Publisher::bind(address, Default::default())?;
    let format = Arc::new(Format::video("GRAY8", 4, 4)?);
    let (region, layout) = (Allocator::host().allocate(16)?, Layout::packed(format.extents()));
    // SAFETY: nothing writes to the region.
    publisher.publish(unsafe { Outgoing::from_region(format, region, layout, owner) })?;
    Ok(publisher)
}

/// Runs the calling test again in a process of its own, since there is no way back from these.
fn in_a_child(test: impl FnOnce(&str) -> Result) -> Result {
    if let Ok(path) = std::env::var(SOCKET) {
        return test(&path);
    }
    let directory = tempfile::tempdir()?;
    let mut child = Command::new(std::env::current_exe()?);
    child.args(["--exact", std::thread::current().name().unwrap()]);
    let output = child.env(SOCKET, directory.path().join("socket")).output()?;
    assert_eq!(output.status.code(), Some(PASSED), "{output:?}");
    Ok(())
}

#[test]
fn the_owner_of_a_lent_frame_is_not_dropped_among_the_exit_handlers() -> Result {
    in_a_child(|path| {
        // The library is loaded after another publisher has come and gone.
        drop(Publisher::bind(&path.parse()?, Default::default())?);
        // SAFETY: the handler cannot unwind.
        unsafe { libc::atexit(return_the_loan) };
        let owner = Arc::new(());
        let publisher = publish_one(&path.parse()?, owner.clone())?;

        let mut socket = UnixStream::connect(path)?;
        // The preamble, then a hello with a window of 1.
        socket.write_all(b"CUDAIPC\x01\x02\0\0\0\x65\0\0\0\x18\x01")?;
        let is_lent = || publisher.stats().subscribers.iter().any(|it| it.held == 1);
        until("the frame is on loan", is_lent)?;
        *LOAN.lock().unwrap() = Some((socket, owner));
        drop(publisher);
        std::process::exit(1)
    })
}

#[test]
fn subscribers_that_were_dropped_hang_up_before_background_work_stops() -> Result {
    in_a_child(|path| {
        let address = path.parse()?;
        let publisher = publish_one(&address, Arc::new(()))?;
        let subscribe = |_| -> Result<_> {
            let mut subscriber = Subscriber::new(&address, Default::default())?;
            Ok((subscriber.next_frame(Some(LIMIT))?.unwrap(), subscriber))
        };
        let mapped = || {
            let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
            maps.lines().filter(|line| line.contains(" r--s ") && line.contains("memfd")).count()
        };
        let subscribers = (0..16).map(subscribe).collect::<Result<Vec<_>>>()?;
        assert_eq!(mapped(), 16);

        drop(subscribers);
        cudaipc::unstable::prepare_for_exit();
        assert_eq!(mapped(), 0);
        until("all have hung up", || publisher.stats().subscribers.is_empty())?;
        std::process::exit(PASSED)
    })
}
