//! Which Jetson this is, and whether its surface arrays cross.

use std::path::Path;

use cudaipc::cuda::{Context, Device};
use cudaipc::unstable::surface::has_surface_arrays;
use cudaipc::{MemoryKind, printable};

use super::trial::{self, Surfaces};
use super::{Finding, Verdict};
use crate::failure::Failure;

/// The board's model and its release of Jetson Linux, as far as the files under `root` tell. A
/// container may have neither.
fn board(root: &Path) -> Option<String> {
    let read = |path| {
        std::fs::read(root.join(path)).ok().map(|it| String::from_utf8_lossy(&it).into_owned())
    };
    let model =
        read("proc/device-tree/model").or_else(|| read("sys/firmware/devicetree/base/model"));
    let model = model.map(|it| it.trim_end_matches(['\0', '\n']).to_owned());
    // It starts with "# R36 (release), REVISION: 4.3, GCID: ...".
    let release = read("etc/nv_tegra_release").and_then(|text| {
        let major = text.strip_prefix("# R")?.split(' ').next()?;
        let minor = text.split_once("REVISION: ")?.1.split(',').next()?;
        Some(format!("Jetson Linux {major}.{minor}"))
    });
    let parts = Vec::from_iter(model.into_iter().chain(release));
    (!parts.is_empty()).then(|| printable(&parts.join(", ")))
}

/// `kind` is the memory that frames on `gpu` would be shared in.
pub(super) fn findings(gpu: Option<Device>, kind: MemoryKind) -> Result<Vec<Finding>, Failure> {
    let mut findings = Vec::from_iter(board("/".as_ref()).map(|it| Verdict::Ok.on("board", it)));
    let Some(gpu) = gpu.filter(|gpu| gpu.is_integrated().unwrap_or(false)) else {
        return Ok(findings);
    };
    if !Context::primary(gpu).is_ok_and(|context| has_surface_arrays(&context)) {
        findings.push(Verdict::Note.on(
            "surface arrays",
            "none can be made here. On a Jetson, install nvidia-l4t-multimedia-utils, or start the \
             container with --runtime nvidia",
        ));
        return Ok(findings);
    }
    for (check, layout) in
        [("pitch-linear", Surfaces::PitchLinear), ("block-linear", Surfaces::BlockLinear)]
    {
        let (verdict, detail) = trial::between_two_processes(kind, gpu.ordinal(), Some(layout))?;
        findings.push(verdict.on(check, detail));
    }
    Ok(findings)
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_board_is_named_from_whichever_files_there_are() {
        let root = tempfile::tempdir().unwrap();
        let add = |path: &str, text: &str| {
            let path = root.path().join(path);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, text).unwrap();
            super::board(root.path()).unwrap()
        };
        assert_eq!(super::board(root.path()), None);
        let release =
            "# R36 (release), REVISION: 4.3, GCID: 1, BOARD: generic\n# KERNEL_VARIANT: oot\n";
        assert_eq!(add("etc/nv_tegra_release", release), "Jetson Linux 36.4.3");
        let both = add("proc/device-tree/model", "NVIDIA Jetson AGX Orin\0");
        assert_eq!(both, "NVIDIA Jetson AGX Orin, Jetson Linux 36.4.3");
    }
}
