//! The worker processes, as the coordinator sees them.

use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use serde::de::DeserializeOwned;
use tempfile::TempDir;

use crate::message::{Machine, Request, Transport};
use crate::worker::ANSWER;

const PLUGIN_FILE: &str = "libgstrscudaipc.so";
/// How long an answer may take, beyond the wait that was asked for.
const PATIENCE: Duration = Duration::from_secs(5);
const START_TIME: Duration = Duration::from_secs(90);

pub struct Worker {
    child: Child,
    answers: Receiver<String>,
}

impl Worker {
    fn start(mut command: Command) -> Result<Self> {
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        let lines = BufReader::new(child.stdout.take().expect("it is piped")).lines();
        let (sender, answers) = mpsc::channel();
        std::thread::spawn(move || {
            let answers =
                lines.map_while(Result::ok).filter_map(|it| Some(it.split_once(ANSWER)?.1.into()));
            answers.into_iter().try_for_each(|answer| sender.send(answer))
        });
        Ok(Self { child, answers })
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn ask<T: DeserializeOwned>(&self, request: &Request) -> Result<T> {
        self.send(request)?;
        self.answer(request)
    }

    fn send(&self, request: &Request) -> Result<()> {
        let line = serde_json::to_string(request)? + "\n";
        let mut input = self.child.stdin.as_ref().expect("it is piped");
        input.write_all(line.as_bytes()).context("a worker has died")
    }

    fn answer<T: DeserializeOwned>(&self, request: &Request) -> Result<T> {
        let limit = match request {
            Request::Prepare { .. } | Request::Produce(..) => START_TIME,
            Request::AwaitFrames(_, wait) | Request::AwaitEnd(wait) => *wait + PATIENCE,
            _ => PATIENCE,
        };
        match self.answers.recv_timeout(limit) {
            Ok(answer) => {
                serde_json::from_str::<Result<T, String>>(&answer)?.map_err(|it| anyhow!(it))
            }
            Err(RecvTimeoutError::Timeout) => bail!("a worker is stuck in {request:?}"),
            Err(RecvTimeoutError::Disconnected) => bail!("a worker died in {request:?}"),
        }
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// Asks several workers at the same time.
pub fn ask_all<T: DeserializeOwned>(workers: &[Worker], request: &Request) -> Result<Vec<T>> {
    workers.iter().try_for_each(|worker| worker.send(request))?;
    workers.iter().map(|worker| worker.answer(request)).collect()
}

/// Two sets of workers: those that load our plugin, and those that cannot even see it.
pub struct Crew {
    ours: Vec<Worker>,
    stock: Vec<Worker>,
    wants_gpu: bool,
    pub machine: Machine,
    pub directory: TempDir,
}

impl Crew {
    pub fn new(wants_gpu: bool) -> Result<Self> {
        let directory = tempfile::Builder::new().prefix("cudaipc-bench").tempdir()?;
        let machine = Machine::default();
        let mut crew = Self { ours: Vec::new(), stock: Vec::new(), wants_gpu, machine, directory };
        // The first of each set writes its registry, which the rest only read.
        let first = [Worker::start(crew.command(true)?)?, Worker::start(crew.command(false)?)?];
        crew.machine = ask_all(&first, &Request::Prepare { gpu: wants_gpu })?.remove(0);
        let [ours, stock] = first;
        (crew.ours, crew.stock) = (vec![ours], vec![stock]);
        Ok(crew)
    }

    /// So many workers for a transport, started if need be.
    pub fn workers(&mut self, transport: Transport, count: usize) -> Result<&[Worker]> {
        let missing = count.saturating_sub(self.set(transport).len());
        let start = |_| Worker::start(self.command(is_ours(transport))?);
        let new = (0..missing).map(start).collect::<Result<Vec<_>>>()?;
        ask_all::<Machine>(&new, &Request::Prepare { gpu: self.wants_gpu })?;
        self.set(transport).extend(new);
        Ok(&self.set(transport)[..count])
    }

    /// Ends the workers of a failed trial, whose state is unknown.
    pub fn dismiss(&mut self, transport: Transport, count: usize) {
        let set = self.set(transport);
        set.drain(..count.min(set.len()));
    }

    fn set(&mut self, transport: Transport) -> &mut Vec<Worker> {
        if is_ours(transport) { &mut self.ours } else { &mut self.stock }
    }

    fn command(&self, is_ours: bool) -> Result<Command> {
        let mut command = Command::new(std::env::current_exe()?);
        let registry = self.directory.path().join(if is_ours { "ours" } else { "stock" });
        command.arg("--worker").env("GST_REGISTRY_1_0", registry);
        // As from GLib 2.76 on. Before that, its own allocator hides allocations from our count.
        command.env("G_SLICE", "always-malloc");
        for name in ["GST_PLUGIN_PATH", "GST_PLUGIN_PATH_1_0"] {
            if let Some(path) = std::env::var_os(name).filter(|_| !is_ours) {
                let has_ours = |directory: &Path| directory.join(PLUGIN_FILE).exists();
                let others = std::env::split_paths(&path).filter(|it| !has_ours(it));
                command.env(name, std::env::join_paths(others)?);
            }
        }
        Ok(command)
    }
}

/// The decoder alone runs in the same process as it does with our sink.
fn is_ours(transport: Transport) -> bool {
    matches!(transport, Transport::Cudaipc | Transport::None)
}
