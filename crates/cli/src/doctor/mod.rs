//! `doctor`: what works on this machine, and what to do about the rest.

pub mod gstreamer;
mod jetson;
mod process;
pub mod trial;
mod windows;

use clap::Args;
use cudaipc::MemoryKind;
use cudaipc::cuda::{self, Device};
use serde::Serialize;
use serde_json::json;

use crate::failure::{Failure, Status};
use crate::{print, print_json};

#[derive(Args)]
pub struct Options {
    /// The number of the GPU to try [default: 0]
    #[arg(long, value_name = "NUMBER")]
    cuda_device_id: Option<u32>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
enum Verdict {
    Ok,
    /// Something is absent that not everybody needs.
    Note,
    Problem,
}

#[derive(Serialize)]
struct Finding {
    check: String,
    verdict: Verdict,
    detail: String,
}

impl Verdict {
    fn on(self, check: &str, detail: impl ToString) -> Finding {
        Finding { check: check.into(), verdict: self, detail: detail.to_string() }
    }
}

pub fn run(options: &Options, json: bool) -> Result<Status, Failure> {
    let gpu = options.cuda_device_id.map(Device::with_ordinal).transpose()?;
    let mut findings = vec![Verdict::Ok.on("cudaipc", env!("CARGO_PKG_VERSION"))];
    let gpu = match gpus() {
        Ok((first, described)) => {
            findings.extend(described);
            gpu.or(Some(first))
        }
        Err(error) => {
            findings.push(Verdict::Note.on("driver", Failure::from(error).error));
            None
        }
    };
    let (best, tried) = memory(gpu)?;
    findings.extend(tried);
    findings.extend(jetson::findings(gpu, best)?);
    if cfg!(windows) {
        findings.extend(windows::findings(gpu, best)?);
    }
    findings.extend(gstreamer::findings(gpu.is_some()));

    let problems = findings.iter().filter(|finding| finding.verdict == Verdict::Problem).count();
    if json {
        print_json(&json!({ "problems": problems, "findings": findings }))?;
    } else {
        for Finding { check, verdict, detail } in &findings {
            let verdict = match verdict {
                Verdict::Ok => "ok",
                Verdict::Note => "note",
                Verdict::Problem => "PROBLEM",
            };
            print(&format!("{verdict:<8}{check:<16}{detail}\n"))?;
        }
    }
    Ok(if problems == 0 { Status::Success } else { Status::Failed })
}

/// The first GPU, with a finding for the driver and for each GPU.
fn gpus() -> cudaipc::Result<(Device, Vec<Finding>)> {
    let (major, minor) = cuda::driver_version()?;
    let mut findings = vec![Verdict::Ok.on("driver", format!("supports CUDA {major}.{minor}"))];
    for device in Device::all()? {
        let detail = format!("{} ({})", device.model()?, device.uuid());
        findings.push(Verdict::Ok.on(&format!("GPU {}", device.ordinal()), detail));
    }
    Ok((Device::with_ordinal(0)?, findings))
}

/// The best kind of memory for frames on the GPU, with a finding for each kind.
fn memory(gpu: Option<Device>) -> Result<(MemoryKind, Vec<Finding>), Failure> {
    let mut findings = Vec::new();
    let mut best = None;
    for kind in MemoryKind::ALL {
        let (verdict, detail) = match gpu {
            None if kind.is_on_gpu() => (Verdict::Note, "needs a GPU".into()),
            _ => trial::between_two_processes(kind, gpu.map_or(0, |gpu| gpu.ordinal()), None)?,
        };
        best = best.or((verdict == Verdict::Ok && kind.is_on_gpu()).then_some(kind));
        findings.push(verdict.on(&format!("{kind} memory"), detail));
    }
    findings.extend(gpu.map(|gpu| match best {
        Some(kind) => Verdict::Ok.on("GPU frames", format!("{kind} memory is the best on {gpu}")),
        None => Verdict::Problem.on(
            "GPU frames",
            format!("no memory of {gpu} can be shared, so each frame is copied through the host"),
        ),
    }));
    Ok((best.unwrap_or(MemoryKind::Host), findings))
}
