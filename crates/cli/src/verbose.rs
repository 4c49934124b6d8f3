//! `-v`: the log of the core, on stderr.

use std::io::{self, Write};

use cudaipc::printable;
use log::{LevelFilter, Log, Metadata, Record};

/// The level for each number of `-v`.
const LEVELS: [LevelFilter; 3] = [LevelFilter::Warn, LevelFilter::Debug, LevelFilter::Trace];

struct Stderr;

impl Log for Stderr {
    fn enabled(&self, _: &Metadata<'_>) -> bool {
        true
    }

    fn log(&self, record: &Record<'_>) {
        let (time, level) = (cudaipc::now().as_secs_f64(), record.level());
        let text = printable(&record.args().to_string());
        write(&format!("[{time:.6} {} {level:<5}] {text}", std::process::id()));
    }

    fn flush(&self) {}
}

fn write(line: &str) {
    let _ = io::stderr().write_all(format!("{line}\n").as_bytes());
}

/// Starts the log, for that many `-v`.
pub fn start(count: u8) {
    log::set_logger(&Stderr).expect("this is the only logger");
    log::set_max_level(LEVELS[usize::from(count).min(LEVELS.len() - 1)]);
}

/// The arguments that make another run of this program log as this one does.
pub fn arguments() -> impl Iterator<Item = &'static str> {
    LEVELS.iter().take_while(|level| **level < log::max_level()).map(|_| "-v")
}

/// Passes on the log lines in the output of such a run, and gives the rest of it.
pub fn relay(output: &str) -> String {
    let (logged, rest): (Vec<_>, Vec<_>) = output.lines().partition(|line| line.starts_with('['));
    logged.into_iter().for_each(write);
    rest.join("\n")
}
