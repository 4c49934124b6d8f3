//! An address of a test's own, and the parties that meet there.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use cudaipc::{Address, Delivery, MemoryKind, PublisherOptions, SubscriberOptions};
use cudaipc_soak::{Consumer, Peer, Producer, Result, allocator, pretend_driver};
use tempfile::TempDir;

#[derive(Clone)]
pub struct Scene {
    pub kind: MemoryKind,
    pub address: Address,
    directory: Arc<TempDir>,
    environment: Vec<(&'static str, String)>,
}

impl Scene {
    pub fn new(kind: MemoryKind) -> Result<Self> {
        let directory = Arc::new(tempfile::tempdir()?);
        let address = directory.path().join("socket").to_string_lossy().parse()?;
        Ok(Self { kind, address, directory, environment: Vec::new() })
    }

    /// Sets a variable for the peers that start from now on.
    pub fn set(&mut self, variable: &'static str, value: impl ToString) {
        self.environment.push((variable, value.to_string()));
    }

    /// Another process, which has yet to be told what to do.
    pub fn peer(&self) -> Result<Peer> {
        let mut command = Command::new(Peer::program());
        command.envs(self.environment.iter().cloned());
        Peer::start_with(command, &self.address)
    }

    pub fn directory(&self) -> &Path {
        self.directory.path()
    }

    pub fn socket(&self) -> PathBuf {
        self.directory().join("socket")
    }

    /// A publisher in this process.
    pub fn producer(&self, delivery: Delivery) -> Result<Producer> {
        self.producer_with(PublisherOptions { delivery, ..PublisherOptions::default() })
    }

    pub fn producer_with(&self, options: PublisherOptions) -> Result<Producer> {
        Producer::bind(&self.address, allocator(self.kind)?, options)
    }

    /// A subscriber in this process that is connected.
    pub fn consumer(&self) -> Result<Consumer> {
        self.consumer_with(SubscriberOptions::default())
    }

    pub fn consumer_with(&self, options: SubscriberOptions) -> Result<Consumer> {
        let mut consumer = Consumer::new(&self.address, options)?;
        consumer.connect()?;
        Ok(consumer)
    }

    /// A publisher in another process.
    pub fn remote_producer(&self, options: &str) -> Result<Peer> {
        let mut peer = self.peer()?;
        peer.ask(&format!("bind memory={} {options}", self.kind))?;
        Ok(peer)
    }

    /// A subscriber in another process that is connected.
    pub fn remote_consumer(&self, options: &str) -> Result<Peer> {
        let mut peer = self.peer()?;
        subscribe(&mut peer, options)?;
        Ok(peer)
    }
}

/// Runs the calling test again in a process of its own, which has the pretend driver.
pub fn in_own_process(test: impl FnOnce() -> Result) -> Result {
    in_own_process_with(&[], test)
}

/// The same with more variables.
pub fn in_own_process_with(variables: &[(&str, &str)], test: impl FnOnce() -> Result) -> Result {
    const IS_CHILD: &str = "CUDAIPC_TEST_IS_CHILD";
    if std::env::var_os(IS_CHILD).is_some() {
        return test();
    }
    let mut child = Command::new(Peer::program());
    child.args(["--exact", std::thread::current().name().ok_or("a test has a name")?]);
    child.env(cudaipc_soak::LIBRARY_PATH, pretend_driver()).env("CUDA_VISIBLE_DEVICES", "0");
    let output = child.envs(variables.iter().copied()).env(IS_CHILD, "1").output()?;
    let [report, errors] = [&output.stdout, &output.stderr].map(|it| String::from_utf8_lossy(it));
    assert!(output.status.success() && report.contains(" 1 passed"), "{report}{errors}");
    Ok(())
}

/// Gives a peer one more subscriber, and waits until that is connected.
pub fn subscribe(peer: &mut Peer, options: &str) -> Result {
    peer.ask(&format!("subscribe {options}"))?;
    peer.ask("connect").map(drop)
}

/// Publishes frames one at a time, each of which a subscriber in another process takes.
pub fn pass(producer: &mut Producer, consumer: &mut Peer, count: u64) -> Result {
    (0..count).try_for_each(|_| producer.publish(1).and_then(|()| consumer.ask("take").map(drop)))
}

/// Asserts that something failed, with a message that has all of those words.
#[track_caller]
pub fn assert_says<T, E: ToString>(outcome: std::result::Result<T, E>, words: &[&str]) {
    let message = outcome.err().expect("it should have failed").to_string();
    assert!(words.iter().all(|word| message.contains(word)), "{words:?} are not in: {message}");
}
