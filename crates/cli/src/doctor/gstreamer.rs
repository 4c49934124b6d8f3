//! What GStreamer makes of the plugin. It asks `gst-inspect-1.0`, so the command links no GStreamer.

use std::io;
use std::process::Command;

use cudaipc::printable;

use super::{Finding, Verdict, process};

const PLUGIN: &str = "rscudaipc";

/// What to do when GStreamer's tools, its CUDA elements or the plugin are missing.
pub struct Remedies {
    pub tools: &'static str,
    cuda: &'static str,
    pub plugin: &'static str,
}

pub const REMEDIES: Remedies = if cfg!(windows) {
    Remedies {
        tools: "install GStreamer and put its bin folder on PATH",
        cuda: "choose the complete setup in its installer",
        plugin: "put the folder of gstrscudaipc.dll on GST_PLUGIN_PATH",
    }
} else {
    Remedies {
        tools: "install gstreamer1.0-tools",
        cuda: "install gstreamer1.0-plugins-bad, and remove ~/.cache/gstreamer-1.0 if that is \
               older than the driver",
        plugin: "run `make install`, or put the directory of libgstrscudaipc.so on GST_PLUGIN_PATH",
    }
};

pub(super) fn findings(has_gpu: bool) -> Vec<Finding> {
    let mut findings = Vec::new();
    match examine(has_gpu, &mut findings) {
        Ok(()) => {}
        Err(error) if error.kind() == io::ErrorKind::NotFound => findings.push(Verdict::Note.on(
            "GStreamer",
            format!(
                "there is no gst-inspect-1.0; {}, unless you use only Python or C",
                REMEDIES.tools
            ),
        )),
        Err(error) => {
            findings.push(Verdict::Problem.on("GStreamer", format!("gst-inspect-1.0: {error}")));
        }
    }
    findings
}

fn examine(has_gpu: bool, findings: &mut Vec<Finding>) -> io::Result<()> {
    let about = inspect("--version")?.ok_or(io::Error::other("it fails; reinstall GStreamer"))?;
    let version = value(&about, "GStreamer");
    let numbers: Vec<u32> = version.split('.').map_while(|part| part.parse().ok()).collect();
    findings.push(if has_gpu && numbers < vec![1, 24] {
        let limit = "a source copies each CUDAMemory frame once on the GPU; 1.24 needs no copy";
        Verdict::Note.on("GStreamer", format!("{version}, on which {limit}"))
    } else {
        Verdict::Ok.on("GStreamer", version)
    });
    if has_gpu && inspect("cudaupload")?.is_none() {
        findings.push(
            Verdict::Note
                .on("nvcodec", format!("GStreamer has no CUDA elements; {}", REMEDIES.cuda)),
        );
    }

    findings.push(match inspect(PLUGIN)? {
        Some(plugin) => {
            let (version, file) = (value(&plugin, "Version"), value(&plugin, "Filename"));
            Verdict::Ok.on("plugin", format!("{version} at {file}"))
        }
        None => Verdict::Problem
            .on("plugin", format!("GStreamer does not find it; {}", REMEDIES.plugin)),
    });
    for name in ["cudaipcsink", "cudaipcsrc"] {
        findings.extend(inspect(name)?.map(|element| {
            let details = element.split_once("Plugin Details").unwrap_or_default().1;
            match value(details, "Name") {
                owner if owner == PLUGIN => Verdict::Ok.on(name, "is this plugin's"),
                owner => Verdict::Note.on(name, format!("is {owner}'s; write rs{name} for ours")),
            }
        }));
    }
    Ok(())
}

/// What `gst-inspect-1.0` prints, if it succeeds.
pub fn inspect(argument: &str) -> io::Result<Option<String>> {
    let mut command = Command::new(format!("gst-inspect-1.0{}", std::env::consts::EXE_SUFFIX));
    command.arg(argument).env("LC_ALL", "C").env("GST_INSPECT_NO_COLORS", "1");
    command.env_remove("GST_DEBUG");
    let ending = process::run([command], str::to_owned)?;
    Ok(ending.status.success().then_some(ending.output))
}

/// The rest of the first line that starts with `key`.
fn value(text: &str, key: &str) -> String {
    let rest = text.lines().find_map(|line| line.trim().strip_prefix(key)?.strip_prefix(' '));
    printable(rest.unwrap_or_default().trim())
}
