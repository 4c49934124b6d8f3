//! What this process takes from the machine.

use std::fs;

use rustix::time::{ClockId, clock_gettime};

use crate::{Fields, Peer, Result};

#[derive(Clone, Copy, Debug)]
pub struct Usage {
    pub descriptors: u64,
    pub threads: u64,
    /// Mappings of our shared pages.
    pub mappings: u64,
    pub resident_kib: u64,
    pub cpu_microseconds: u64,
}

impl Usage {
    /// This process's.
    pub fn now() -> Result<Self> {
        Self::read(&Self::measure()?)
    }

    pub(crate) fn measure() -> Result<Fields> {
        let cpu = clock_gettime(ClockId::ProcessCPUTime);
        let statm = fs::read_to_string("/proc/self/statm")?;
        let pages: usize = statm.split(' ').nth(1).ok_or("statm is too short")?.parse()?;
        let maps = fs::read_to_string("/proc/self/maps")?;
        Ok(Fields::default()
            .with("descriptors", fs::read_dir("/proc/self/fd")?.count())
            .with("threads", fs::read_dir("/proc/self/task")?.count())
            .with("mappings", maps.matches("memfd:cudaipc").count())
            .with("resident", pages * rustix::param::page_size() / 1024)
            .with("cpu", cpu.tv_sec * 1_000_000 + cpu.tv_nsec / 1000))
    }

    pub fn read(fields: &Fields) -> Result<Self> {
        Ok(Self {
            descriptors: fields.number("descriptors")?,
            threads: fields.number("threads")?,
            mappings: fields.number("mappings")?,
            resident_kib: fields.number("resident")?,
            cpu_microseconds: fields.number("cpu")?,
        })
    }
}

impl Peer {
    pub fn usage(&mut self) -> Result<Usage> {
        Usage::read(&self.ask("usage")?)
    }
}

/// The names of the threads that the core has started in this process.
pub fn core_threads() -> Vec<String> {
    let name = |task: fs::DirEntry| fs::read_to_string(task.path().join("comm")).ok();
    let names = fs::read_dir("/proc/self/task").unwrap().flatten().filter_map(name);
    names.filter(|name| name.starts_with("cudaipc-")).map(|name| name.trim().into()).collect()
}

/// Whether this process has the service thread, which outlives a publisher while loans are out.
pub fn is_publishing() -> bool {
    core_threads().iter().any(|name| name == "cudaipc-service")
}
