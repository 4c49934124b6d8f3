//! The command, run as a user would run it.

mod cat;
mod doctor;
mod list;
mod listen;
mod snapshot;
mod stat;
mod view;

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::{Child, Command};
use std::sync::Arc;
use std::time::{Duration, Instant};

use cudaipc::cuda::{Context, Device, Stream};
use cudaipc::{
    Address, Allocator, Format, Layout, MemoryKind, Outgoing, Pointer, Pool, Publisher,
    PublisherOptions, View,
};
use serde_json::Value;
use tempfile::TempDir;

const PATIENCE: Option<Duration> = Some(Duration::from_secs(30));

/// A publisher at an address of its own.
struct Stage {
    directory: TempDir,
    address: Address,
    publisher: Publisher,
}

impl Stage {
    fn new() -> Self {
        Self::with(PublisherOptions::default())
    }

    fn with(options: PublisherOptions) -> Self {
        let directory = TempDir::new().unwrap();
        let address = directory.path().join("cam0").to_str().unwrap().parse().unwrap();
        let publisher = Publisher::bind(&address, options).unwrap();
        Self { directory, address, publisher }
    }

    fn publish(&self, format: Format, planes: &[u8]) {
        self.publish_in(&Allocator::host(), format, planes);
    }

    fn publish_in(&self, memory: &Allocator, format: Format, planes: &[u8]) {
        let lease = Pool::for_format(memory.clone(), &format).lease().unwrap();
        let (extents, packed) = (format.extents(), Layout::packed(format.extents()));
        assert_eq!(planes.len(), packed.size(extents));
        let from = View::new(Pointer::Host(planes.as_ptr() as usize), &packed);
        let to = View::new(lease.region().start(), lease.layout());
        let stream = memory.context().map(|context| Stream::new(context).unwrap());
        // SAFETY: both sides hold the planes, and the stream is waited for.
        unsafe { cudaipc::copy(&from, &to, extents, stream.as_ref()) }.unwrap();
        stream.iter().for_each(|stream| stream.synchronize().unwrap());
        self.publisher.publish(Outgoing::leased(Arc::new(format), lease)).unwrap();
    }

    fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    /// `cudaipc COMMAND ADDRESS`
    fn command(&self, command: &str) -> Command {
        cudaipc(&[command, &self.address.to_string()])
    }
}

fn cudaipc(arguments: &[&str]) -> Command {
    let mut command = Command::new("/usr/bin/timeout");
    command.arg("200").arg(program()).args(arguments);
    command
}

/// The command, which lies elsewhere when the tests have been packed for a GPU host.
fn program() -> PathBuf {
    std::env::var_os("CUDAIPC_TEST_COMMAND").unwrap_or(env!("CARGO_BIN_EXE_cudaipc").into()).into()
}

fn gpu_memory(kind: MemoryKind) -> Allocator {
    Allocator::new(kind, &Context::primary(Device::with_ordinal(0).unwrap()).unwrap()).unwrap()
}

/// Waits until `probe` gives something.
#[track_caller]
fn eventually<T>(mut probe: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(found) = probe() {
            return found;
        }
        assert!(Some(start.elapsed()) < PATIENCE, "gave up waiting");
        std::thread::sleep(Duration::from_millis(5));
    }
}

/// A process that is killed when dropped. A stage has one at a time.
struct Running {
    child: Child,
    errors: PathBuf,
}

impl Running {
    fn start(stage: &Stage, command: &mut Command) -> Self {
        let errors = stage.path("stderr");
        cudaipc::unstable::end_with_this_process(command.stderr(File::create(&errors).unwrap()));
        Self { child: command.spawn().unwrap(), errors }
    }

    fn errors(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.errors).unwrap()).into()
    }

    #[track_caller]
    fn assert_running(&mut self) {
        assert_eq!(self.child.try_wait().unwrap(), None, "{}", self.errors());
    }

    /// Its stderr, once it has ended with that status.
    #[track_caller]
    fn ended(&mut self, status: i32) -> String {
        let ending = eventually(|| self.child.try_wait().unwrap());
        assert_eq!(ending.code(), Some(status), "{}", self.errors());
        self.errors()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
        if std::thread::panicking() {
            eprintln!("its stderr: {}", self.errors());
        }
    }
}

/// Its stdout and stderr, once it has ended with that status.
#[track_caller]
fn ended(command: &mut Command, status: i32) -> (String, String) {
    let output = command.output().unwrap();
    let [stdout, stderr] = [output.stdout, output.stderr].map(|it| String::from_utf8(it).unwrap());
    assert_eq!(output.status.code(), Some(status), "{stdout}{stderr}");
    (stdout, stderr)
}

#[track_caller]
fn json(command: &mut Command, status: i32) -> Value {
    serde_json::from_str(&ended(command.arg("--json"), status).0).unwrap()
}

#[test]
fn wrong_usage_is_status_2_with_the_reason() {
    for (arguments, reason) in [
        (&["stat", ""][..], "it is empty"),
        (&["top", "@unused", "--interval", "nan"], "number of seconds"),
        (&["top", "@unused", "--count", "0"], "--count"),
        (&["stat", "@unused", "--prometheus", "--json"], "choose one"),
        (&["snapshot", "@unused"], "<FILE>"),
        (&["list", "@unused"], "abstract"),
        (&["stat", "unused/cam["], "[[]"),
        (&["stat", "@unused", "--listen", "9464"], "127.0.0.1:9464"),
        (&["stat", "@unused", "--listen", "127.0.0.1:0"], "fixed port"),
        (&["cat", "@unused", "--rate", "30/0"], "30000/1001"),
        (&["cat", "@unused", "--json"], "cannot share"),
        (&["docter"], "doctor"),
    ] {
        let (_, stderr) = ended(&mut cudaipc(arguments), 2);
        assert!(stderr.contains(reason), "{stderr}");
    }
}

#[test]
fn the_log_is_silent_by_default_has_connections_with_v_and_frames_with_vv() {
    let stage = Stage::new();
    stage.publish(Format::video("GRAY8", 4, 2).unwrap(), &[0; 8]);
    let log =
        |flags: &[&str]| ended(stage.command("snapshot").arg(stage.path("s.png")).args(flags), 0).1;
    assert_eq!(log(&[]), "");
    let debug = log(&["-v"]);
    assert!(debug.contains("DEBUG]") && debug.contains("region"), "{debug}");
    assert!(!debug.contains("TRACE]"), "{debug}");
    let trace = log(&["-vv"]);
    assert!(trace.lines().any(|it| it.contains("TRACE]") && it.contains("frame")), "{trace}");
}
