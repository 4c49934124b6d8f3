//! Says what the figures were measured on.

use anyhow::Result;
use cudaipc::cuda::{Device, driver_version};

use super::gpu::Gpu;
use crate::message::Machine;

pub fn describe(gpu: Result<&Gpu>) -> Machine {
    let read = |file| std::fs::read_to_string(file).unwrap_or_default();
    let cpus = read("/proc/cpuinfo");
    let cpu = cpus.lines().find_map(|line| line.strip_prefix("model name")?.split_once(": "));
    let mut machine = Machine {
        gstreamer: gst::version_string().into(),
        cpu: cpu.map_or(std::env::consts::ARCH, |(_, name)| name).into(),
        cores: std::thread::available_parallelism().map_or(0, usize::from),
        kernel: read("/proc/sys/kernel/osrelease").trim().into(),
        has_unixfdsink: gst::ElementFactory::find("unixfdsink").is_some(),
        ..Machine::default()
    };
    match gpu.and_then(|_| Ok(Device::with_ordinal(0)?.model()?)) {
        Ok(model) => {
            let is_version = |word: &&str| word.split('.').all(|it| it.parse::<u32>().is_ok());
            let module = read("/proc/driver/nvidia/version");
            machine.gpu = Some(model);
            machine.driver = module.split_whitespace().find(is_version).map(String::from);
            machine.cuda = driver_version().ok().map(|(major, minor)| format!("{major}.{minor}"));
        }
        Err(reason) => machine.no_gpu = Some(format!("{reason:#}")),
    }
    machine
}
