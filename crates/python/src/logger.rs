//! The log. Records wait here until Python fetches them, so no thread of the core takes the GIL.

use std::sync::Mutex;

use cudaipc::unstable::PerProcess;
use cudaipc::{Address, Explain};
use log::{Level, LevelFilter, Log, Metadata, Record};

use crate::errors::NAMES;
use crate::lock;

/// Python's number for each `log::Level`, from `Error` to `Trace`.
const LEVELS: [i64; 5] = [40, 30, 20, 10, 5];
const MOST_RECORDS: usize = 4096;

/// Each has Python's number for its level, and its text.
pub type Records = Vec<(i64, String)>;

/// The records, and how many more there was no room for.
static WAITING: PerProcess<Mutex<(Records, u64)>> = PerProcess::new(Mutex::default);

pub struct Logger;

impl Log for Logger {
    fn enabled(&self, _: &Metadata<'_>) -> bool {
        true
    }

    fn log(&self, record: &Record<'_>) {
        let entry = (LEVELS[record.level() as usize - 1], record.args().to_string());
        match &mut *lock(WAITING.get()) {
            (records, _) if records.len() < MOST_RECORDS => records.push(entry),
            (_, lost) => *lost += 1,
        }
    }

    fn flush(&self) {}
}

/// Gives the waiting records, and from now on keeps only those from `level` up.
pub fn take(level: i64) -> Records {
    let enabled = LEVELS.iter().filter(|it| **it >= level).count();
    log::set_max_level(LevelFilter::iter().nth(enabled).unwrap_or(LevelFilter::Trace));
    let (mut records, lost) = std::mem::take(&mut *lock(WAITING.get()));
    records.extend((lost > 0).then(|| (30, format!("had no room for {lost} more log records"))));
    records
}

pub fn tell(address: &Address, notice: &impl Explain, is_warning: bool) {
    let level = if is_warning { Level::Warn } else { Level::Info };
    log::log!(level, "'{address}': {}", notice.explain(&NAMES));
}
