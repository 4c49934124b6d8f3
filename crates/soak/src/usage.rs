//! What this process takes from the machine.

use std::fs;

use rustix::time::{ClockId, clock_gettime};

use crate::{Fields, Result};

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

/// Whether this process has a publisher's thread, which outlives the publisher while loans are out.
pub fn is_publishing() -> bool {
    let name = |task: fs::DirEntry| fs::read_to_string(task.path().join("comm")).ok();
    let mut names = fs::read_dir("/proc/self/task").unwrap().flatten().filter_map(name);
    names.any(|name| name.trim() == "cudaipc-publish")
}
