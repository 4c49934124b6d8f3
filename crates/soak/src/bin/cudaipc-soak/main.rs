//! Shows that no frame goes wrong while peers come and go, and that nothing leaks.

mod chaos;
mod endurance;
mod worker;

use std::process::ExitCode;
use std::time::Instant;

use cudaipc::{MemoryKind, printable};
use cudaipc_soak::Result;

const HELP: &str = "\
Usage: cudaipc-soak [--short] [--memory KIND] [--seed NUMBER]

Kills, stops and restarts publishers and subscribers at random (1,000 times on host memory, 100 on
a GPU) while checking every frame. Then sends a million frames to four subscribers, and checks that
descriptors, threads and memory stay flat, and that idle peers use no CPU.

  --short        a tenth of the restarts, and 30,000 frames
  --memory KIND  host (the default), mmap, legacy or pinned; nothing else may be using the GPU
  --seed NUMBER  chooses the order of events (default 1)";

struct Options {
    is_short: bool,
    memory: MemoryKind,
    seed: u64,
}

/// `None` if help is asked for.
fn parse(mut arguments: impl Iterator<Item = String>) -> Result<Option<Options>> {
    let mut options = Options { is_short: false, memory: MemoryKind::Host, seed: 1 };
    while let Some(argument) = arguments.next() {
        match argument.as_str() {
            "--short" => options.is_short = true,
            "--memory" => {
                let kind = arguments.next().and_then(|name| MemoryKind::named(&name));
                options.memory = kind.ok_or("--memory takes host, mmap, legacy or pinned")?;
            }
            "--seed" => {
                let seed = arguments.next().and_then(|number| number.parse().ok());
                options.seed = seed.ok_or("--seed takes a whole number")?;
            }
            "--help" | "-h" => return Ok(None),
            other => return Err(format!("'{}' is no option; try --help", printable(other)).into()),
        }
    }
    Ok(Some(options))
}

fn run() -> Result {
    let arguments = std::env::args_os().skip(1).map(|it| it.to_string_lossy().into_owned());
    let Some(Options { is_short, memory, seed }) = parse(arguments)? else {
        println!("{HELP}");
        return Ok(());
    };
    let (directory, start) = (tempfile::tempdir()?, Instant::now());
    println!("{memory} memory, seed {seed}");
    let restarts = if memory.is_on_gpu() { 100 } else { 1000 } / if is_short { 10 } else { 1 };
    chaos::run(directory.path(), memory, restarts, seed)?;
    println!("{:.1?} so far", start.elapsed());
    endurance::run(directory.path(), memory, if is_short { 30_000 } else { 1_000_000 })?;
    println!("passed in {:.1?}", start.elapsed());
    Ok(())
}

fn main() -> ExitCode {
    cudaipc_soak::serve_if_peer();
    run().map(|()| ExitCode::SUCCESS).unwrap_or_else(|error| {
        eprintln!("cudaipc-soak: {error}");
        ExitCode::FAILURE
    })
}
