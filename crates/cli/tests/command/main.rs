//! The command, run as a user would run it.

mod doctor;
mod snapshot;
mod stat;

use std::path::PathBuf;
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use cudaipc::{Address, Allocator, Format, Outgoing, Pool, Publisher};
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
        let directory = TempDir::new().unwrap();
        let address = directory.path().join("cam0").to_str().unwrap().parse().unwrap();
        let publisher = Publisher::bind(&address, Default::default()).unwrap();
        Self { directory, address, publisher }
    }

    fn publish(&self, format: Format, planes: &[u8]) {
        let mut lease = Pool::for_format(Allocator::host(), &format).lease().unwrap();
        lease.bytes_mut().unwrap().copy_from_slice(planes);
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
    command.args(["200", env!("CARGO_BIN_EXE_cudaipc")]).args(arguments);
    command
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
        (&["docter"], "doctor"),
    ] {
        let (_, stderr) = ended(&mut cudaipc(arguments), 2);
        assert!(stderr.contains(reason), "{stderr}");
    }
}
