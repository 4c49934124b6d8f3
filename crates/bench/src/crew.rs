//! The worker processes, as the coordinator sees them.

use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use serde::de::DeserializeOwned;
use tempfile::TempDir;

use crate::message::{Machine, Neighbours, Request, Setup, Transport};
use crate::worker::ANSWER;

const PLUGIN_FILE: &str = "libgstrscudaipc.so";
const PYTHON_WORKER: &str = include_str!("../python/many_streams.py");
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
            Request::Prepare { .. } | Request::Produce(..) | Request::Consume(..) => START_TIME,
            Request::Close => START_TIME,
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

/// Two sets of workers: those that load our plugin, and those that cannot even see it. The latter
/// load the baseline, if there is one.
pub struct Crew {
    ours: Vec<Worker>,
    stock: Vec<Worker>,
    busy: Vec<Worker>,
    neighbours: Neighbours,
    wants_gpu: bool,
    python: Option<PathBuf>,
    pub machine: Machine,
    pub directory: TempDir,
}

impl Crew {
    pub fn new(wants_gpu: bool, python: Option<PathBuf>, baseline: Option<&Path>) -> Result<Self> {
        let directory = tempfile::Builder::new().prefix("cudaipc-bench").tempdir()?;
        let plugins = directory.path().join("baseline");
        std::fs::create_dir(&plugins)?;
        if let Some(file) = baseline {
            std::fs::copy(file, plugins.join(PLUGIN_FILE))
                .with_context(|| format!("cannot read the baseline {}", file.display()))?;
        }
        let (ours, stock, busy, neighbours, machine) = Default::default();
        let mut crew =
            Self { ours, stock, busy, neighbours, wants_gpu, python, machine, directory };
        // The first of each set writes its registry, which the rest only read.
        let first = [Worker::start(crew.command(true)?)?, Worker::start(crew.command(false)?)?];
        crew.machine = ask_all(&first, &Request::Prepare { gpu: wants_gpu })?.remove(0);
        let [ours, stock] = first;
        (crew.ours, crew.stock) = (vec![ours], vec![stock]);
        Ok(crew)
    }

    /// So many workers for a transport, started if need be. Dismiss them after a trial of Python.
    pub fn workers(&mut self, transport: Transport, count: usize) -> Result<&[Worker]> {
        if transport.is_python() {
            self.workers(Transport::Cudaipc, 1)?;
            let python = self.python.as_ref().context("no Python was given")?;
            let mut command = Command::new(python);
            command.args(["-c", PYTHON_WORKER]);
            let worker = Worker::start(command);
            self.ours
                .insert(1, worker.with_context(|| format!("cannot run {}", python.display()))?);
        }
        let missing = count.saturating_sub(self.set(transport).len());
        let start = |_| Worker::start(self.command(is_ours(transport))?);
        let new = (0..missing).map(start).collect::<Result<Vec<_>>>()?;
        ask_all::<Machine>(&new, &Request::Prepare { gpu: self.wants_gpu })?;
        self.set(transport).extend(new);
        Ok(&self.set(transport)[..count])
    }

    /// Has other processes keep the GPU busy, as the setup asks. The order of the contexts decides
    /// the result, so all workers start again, one by one.
    pub fn occupy_gpu(&mut self, setup: &Setup) -> Result<()> {
        let Neighbours { count, start_between } = setup.neighbours;
        if std::mem::replace(&mut self.neighbours, setup.neighbours) != setup.neighbours {
            self.busy.clear();
        }
        if self.busy.len() < count {
            (self.ours, self.stock) = Default::default();
            for transport in [Transport::Cudaipc, Transport::NvcodecMmap] {
                self.workers(transport, 1)?;
                self.workers(transport, if start_between { 1 } else { 2 })?;
            }
        }
        while self.busy.len() < count {
            let worker = Worker::start(self.command(true)?)?;
            worker.ask::<Machine>(&Request::Prepare { gpu: true })?;
            worker.ask::<()>(&Request::Occupy(setup.clone()))?;
            self.busy.push(worker);
        }
        ask_all::<bool>(&self.busy, &Request::AwaitFrames(1, PATIENCE)).map(drop)
    }

    /// Ends the workers of a trial, when their state is unknown.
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
        if !is_ours {
            // GStreamer reads only the first of these two that is set.
            let path = std::env::var_os("GST_PLUGIN_PATH_1_0");
            let path = path.or_else(|| std::env::var_os("GST_PLUGIN_PATH")).unwrap_or_default();
            let is_other = |it: &PathBuf| it.exists() && !it.join(PLUGIN_FILE).exists();
            let others = std::env::split_paths(&path).filter(is_other);
            let path = others.chain([self.directory.path().join("baseline")]);
            command.env("GST_PLUGIN_PATH_1_0", std::env::join_paths(path)?);
        }
        Ok(command)
    }
}

/// The decoder alone runs in the same process as it does with our sink.
fn is_ours(transport: Transport) -> bool {
    matches!(transport, Transport::None | Transport::CudaipcGated)
        || Transport::WAYS_TO_WAIT.contains(&transport)
}
