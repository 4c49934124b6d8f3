//! A process that produces or consumes frames as the coordinator asks. It keeps its CUDA context
//! from one trial to the next, since making one takes longer than most trials.

mod consumer;
mod elements;
mod floor;
mod gpu;
mod heap;
mod libraries;
mod machine;
mod producer;
mod recv_any;
mod tally;

use std::io::{BufRead, Write};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rustix::process::{Resource, Rlimit, Signal};
use rustix::time::{ClockId, clock_gettime};
use serde_json::{Value, json};

use crate::message::{Account, Memory, Request, Setup, Transport, Usage};
use elements::Pipeline;
use gpu::Gpu;
use tally::Tally;

/// Marks an answer, since libraries may print too.
pub const ANSWER: &str = "answer: ";
/// Streams on a GPU start one after another, as cameras do.
const STREAM_SPACING: Duration = Duration::from_millis(10);

/// This process's end of one stream.
struct End {
    tally: Arc<Tally>,
    pipeline: Option<Pipeline>,
    thread: Option<std::thread::JoinHandle<()>>,
}

impl End {
    fn check(&self) -> Result<()> {
        self.pipeline.iter().try_for_each(Pipeline::check)?;
        self.tally.check()
    }
}

#[derive(Default)]
struct Worker {
    gpu: Option<&'static Gpu>,
    ends: Vec<End>,
}

/// Serves requests until the coordinator hangs up.
pub fn serve() -> Result<()> {
    rustix::process::set_parent_process_death_signal(Some(Signal::KILL))?;
    let maximum = rustix::process::getrlimit(Resource::Nofile).maximum;
    rustix::process::setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum })?;
    gst::init()?;
    let mut worker = Worker::default();
    for line in std::io::stdin().lock().lines() {
        let answer = worker.answer(serde_json::from_str(&line?)?);
        let answer = serde_json::to_string(&answer.map_err(|error| format!("{error:#}")))?;
        writeln!(std::io::stdout(), "{ANSWER}{answer}")?;
    }
    Ok(())
}

impl Worker {
    fn answer(&mut self, request: Request) -> Result<Value> {
        Ok(match request {
            Request::Prepare { gpu } => {
                let gpu = if gpu { Gpu::open() } else { Err(anyhow::anyhow!("--no-gpu")) };
                self.gpu = gpu.as_ref().ok().copied();
                elements::load(self.gpu.is_some());
                json!(machine::describe(gpu))
            }
            Request::Produce(setup, directory) => {
                let start = match setup.transport {
                    transport if transport.is_floor() => floor::produce,
                    _ if setup.clip.is_some() => producer::decode,
                    _ => producer::produce,
                };
                json!(self.open(&setup, &directory, start)?)
            }
            Request::Consume(setup, directory) if setup.transport == Transport::RecvAny => {
                self.ends = recv_any::consume(&setup, &directory)?;
                Value::Null
            }
            Request::Consume(setup, directory) => {
                let is_floor = setup.transport.is_floor();
                let start = if is_floor { floor::consume } else { consumer::consume };
                json!(self.open(&setup, &directory, start)?)
            }
            Request::Occupy(setup) => {
                let (gpu, tally) = (self.gpu.context("there is no GPU")?, Tally::new(&setup));
                let thread = tally.spawn(|tally| {
                    while !tally.is_halted() {
                        tally.frame(|| gpu.occupy().map(|()| 0))?;
                    }
                    Ok(())
                });
                json!(self.ends.push(End { tally, pipeline: None, thread: Some(thread) }))
            }
            Request::AwaitFrames(count, limit) => {
                json!(self.wait(limit, |end| end.tally.frames() >= count)?)
            }
            Request::AwaitEnd(limit) => {
                let has_ended = self.wait(limit, |end| end.tally.is_halted())?;
                ensure!(has_ended, "the clip did not end within {limit:?}; give a shorter one");
                Value::Null
            }
            Request::CountAllocations(on) => json!(heap::count(on)?),
            Request::Usage => json!(Usage {
                at: cudaipc::now(),
                cpu: clock_gettime(ClockId::ProcessCPUTime).try_into()?,
                frames: self.ends.iter().map(|end| end.tally.frames()).sum(),
                allocations: heap::allocations(),
            }),
            Request::Memory => json!(Memory {
                gpu: self.gpu.map_or(Ok(0), Gpu::used_bytes)?,
                heap: heap::used_bytes(),
            }),
            Request::Counter(name) => {
                let pipelines = self.ends.iter().flat_map(|end| &end.pipeline);
                json!(pipelines.map(|it| it.counter(&name)).sum::<Result<u64>>()?)
            }
            Request::Halt => json!(self.halt()?),
            Request::Close => json!(self.ends.clear()),
        })
    }

    fn open(
        &mut self,
        setup: &Setup,
        directory: &std::path::Path,
        start: fn(Stream) -> Result<End>,
    ) -> Result<()> {
        let gpu = setup.on_gpu.then(|| self.gpu.context("this worker has no GPU")).transpose()?;
        for index in 0..setup.streams {
            if index > 0 && setup.on_gpu {
                std::thread::sleep(STREAM_SPACING);
            }
            let address = crate::message::address(directory, index);
            self.ends.push(start(Stream { setup: setup.clone(), index, address, gpu })?);
        }
        Ok(())
    }

    fn wait(&self, limit: Duration, is_there: impl Fn(&End) -> bool) -> Result<bool> {
        let deadline = cudaipc::now() + limit;
        loop {
            self.ends.iter().try_for_each(End::check)?;
            let all_are = self.ends.iter().all(&is_there);
            if all_are || cudaipc::now() > deadline {
                return Ok(all_are);
            }
            std::thread::sleep(Duration::from_millis(10));
        }
    }

    fn halt(&mut self) -> Result<Account> {
        self.ends.iter().for_each(|end| end.tally.halt());
        let mut account = Account::default();
        for end in &mut self.ends {
            ensure!(end.thread.take().is_none_or(|it| it.join().is_ok()), "a thread panicked");
            end.check()?;
            account.frames += end.tally.frames();
            account.stamps.extend(end.tally.take_stamps());
        }
        Ok(account)
    }
}

/// One stream of a trial.
struct Stream {
    setup: Setup,
    index: usize,
    address: std::path::PathBuf,
    /// `None` for frames in host memory.
    gpu: Option<&'static Gpu>,
}
