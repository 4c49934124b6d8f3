//! A failure that passes leaves no trace.
//!
//! One [`story`] is told once for each driver call and each system call that either end makes in
//! it, and each time that one call fails. To repeat a part of the sweep, set `FAULT` to a part of
//! the names that a failure prints, such as `FAULT='subscriber recvmsg#3 '`.

mod end;
mod inject;
mod publisher;
mod subscriber;

use std::fmt;
use std::process::Command;
use std::sync::Mutex;
use std::time::Instant;

use cudaipc::Address;
use cudaipc_soak::{Fields, LIMIT, Peer, Result, ensure, pretend_driver};

/// Makes this binary its own peer, before the test harness starts.
#[used]
#[unsafe(link_section = ".init_array")]
static SERVE_IF_PEER: extern "C" fn() = end::serve_if_peer;

const ENDS: [&str; 2] = ["publisher", "subscriber"];
/// A story mostly waits for its other process, so several are told at a time.
const AT_A_TIME: usize = 4;
const MOST_FAILURES: usize = 20;
/// These surround most other calls, and the core makes each in one place, so only their first few
/// fail. A failed push has the same outcome as the `cuCtxGetCurrent` before it, which is not spared.
const ROUTINE_CALLS: [&str; 3] =
    ["cuCtxPushCurrent_v2", "cuCtxPopCurrent_v2", "cuThreadExchangeStreamCaptureMode"];
const ROUTINE_FAULTS: u64 = 4;

/// The `nth` call of that name at that end fails with `code`. An `nth` of 0 only counts the calls.
struct Fault {
    end: &'static str,
    call: String,
    nth: u64,
    code: i32,
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}#{} with {}", self.end, self.call, self.nth, self.code)
    }
}

struct Pair {
    publisher: Peer,
    subscriber: Peer,
}

impl Pair {
    fn start(address: &Address, memory: &str, fault: &Fault) -> Result<Self> {
        let start = |end| -> Result<Peer> {
            let mut command = Command::new(Peer::program());
            command.env("LD_LIBRARY_PATH", pretend_driver()).env_remove("CUDA_VISIBLE_DEVICES");
            let Fault { call, nth, code, .. } = fault;
            let fault = if end == fault.end { format!("call={call} nth={nth}") } else { "".into() };
            let mut peer = Peer::start_with(command, address)?;
            peer.tell(&format!("{end} memory={memory} code={code} {fault}"))?;
            Ok(peer)
        };
        Ok(Self { publisher: start("publisher")?, subscriber: start("subscriber")? })
    }

    /// The subscribers look once while the GPU has yet to write the frame, and again afterwards.
    fn pass_frame(&mut self) -> Result {
        let sequence = self.publisher.ask("publish")?.number("sequence")?;
        self.subscriber.ask("look")?;
        self.publisher.ask("write")?;
        self.subscriber.ask(&format!("take sequence={sequence}")).map(drop)
    }

    fn ask_both(&mut self, command: &str) -> Result<[Fields; 2]> {
        Ok([self.publisher.ask(command)?, self.subscriber.ask(command)?])
    }
}

/// A steady stream with a join, a change of caps and a leave. Gives what the faulty end reports.
///
/// Each end checks its own part: every frame's pixels when it arrives and for as long as it is
/// held, and that a call which has failed names the true cause and then works.
fn story(memory: &str, fault: &Fault) -> Result<Fields> {
    let directory = tempfile::tempdir()?;
    let address = directory.path().join("s").to_str().ok_or("the path is no text")?.parse()?;
    let mut pair = Pair::start(&address, memory, fault)?;

    pair.subscriber.ask("join")?;
    pair.publisher.ask("bind")?;
    pair.subscriber.ask("connect")?;
    pair.pass_frame()?;
    pair.subscriber.ask("hold")?;
    pair.pass_frame()?;

    pair.subscriber.ask("join")?;
    pair.subscriber.ask("connect")?;
    pair.publisher.ask("change-caps")?;
    pair.pass_frame()?;
    pair.subscriber.ask("download")?;
    // A copy's GPU memory is kept for seconds, so only the stories that are about it wait for that.
    let is_about_copy = ["none", "cuMemAlloc_v2", "cuMemFree_v2"].contains(&&*fault.call);
    if matches!(memory, "host" | "pinned") || (is_about_copy && fault.end == "subscriber") {
        pair.subscriber.ask("copy")?;
    }

    // The GPU still reads the last frame of the subscriber that leaves.
    pair.subscriber.ask("leave")?;
    pair.pass_frame()?;
    pair.pass_frame()?;
    pair.subscriber.ask("read")?;
    pair.pass_frame()?;

    let start = Instant::now();
    while let Err(error) = pair.publisher.ask("is-recovered") {
        ensure!(start.elapsed() < LIMIT, "{error}");
        pair.pass_frame()?;
    }

    pair.publisher.tell("finish")?;
    pair.subscriber.ask("drain")?;
    pair.publisher.reply()?;
    pair.ask_both("close")?;
    let [publisher, subscriber] = pair.ask_both("report")?;
    pair.publisher.exit()?;
    pair.subscriber.exit()?;
    Ok(if fault.end == "publisher" { publisher } else { subscriber })
}

/// Every call that an end makes when nothing fails, with each code that it may fail with.
fn faults_of(end: &'static str, memory: &str) -> Result<Vec<Fault>> {
    let report = story(memory, &Fault { end, call: "none".into(), nth: 0, code: 0 })?;
    let mut faults = Vec::new();
    for entry in report.text("calls").ok_or("no calls were counted")?.split(',') {
        let (call, count) = entry.split_once(':').ok_or("a call has no count")?;
        let most = if ROUTINE_CALLS.contains(&call) { ROUTINE_FAULTS } else { u64::MAX };
        for nth in 1..=most.min(count.parse()?) {
            let fault = |&code| Fault { end, call: call.into(), nth, code };
            faults.extend(inject::codes(call).iter().map(fault));
        }
    }
    Ok(faults)
}

fn sweep(memory: &str) -> Result {
    let wanted = std::env::var("FAULT").unwrap_or_default();
    let mut faults = Vec::new();
    for end in ENDS {
        faults.extend(faults_of(end, memory)?);
    }
    faults.retain(|fault| fault.to_string().contains(&wanted));

    let (next, outcomes) = (Mutex::new(faults.iter()), Mutex::new((0, Vec::new())));
    let take = || next.lock().unwrap().next();
    let work = || {
        while let Some(fault) = take().filter(|_| outcomes.lock().unwrap().1.len() < MOST_FAILURES)
        {
            let outcome = story(memory, fault).and_then(|report| report.number("failed"));
            let (failed_calls, failures) = &mut *outcomes.lock().unwrap();
            match outcome {
                Ok(count) => *failed_calls += count as usize,
                Err(error) => failures.push(format!("{fault}: {error}")),
            }
        }
    };
    std::thread::scope(|scope| (0..AT_A_TIME).for_each(|_| _ = scope.spawn(work)));

    let (failed_calls, failures) = outcomes.into_inner().unwrap();
    assert!(failures.is_empty(), "in {memory} memory:\n{}", failures.join("\n"));
    // How often a thread polls or wakes varies, so the last calls of such a kind may not come.
    println!("{memory}: {failed_calls} calls failed, in {} stories", faults.len());
    ensure!(failed_calls * 4 >= faults.len() * 3, "too few of the planned calls came");
    Ok(())
}

macro_rules! sweeps {
    ($($name:ident: $memory:literal,)+) => {$(
        #[test]
        #[ignore = "starts thousands of processes: make test-faults"]
        fn $name() -> Result {
            sweep($memory)
        }
    )+};
}

sweeps! {
    any_call_may_fail_once_with_host_memory: "host",
    any_call_may_fail_once_with_mmap_memory_that_the_publisher_chooses: "auto",
    any_call_may_fail_once_with_legacy_memory: "legacy",
    any_call_may_fail_once_with_pinned_memory: "pinned",
}
