use std::fs::{self, File};
use std::os::unix::fs::symlink;
use std::process::Command;

use cudaipc::{Allocator, DataType, Format, Layout, MemoryKind, Publisher};
use cudaipc_convert::{Destination, PictureConverter, Source};

use crate::{PATIENCE, Running, Stage, ended, eventually, gpu_memory, json, program};

/// It reads each texture back, in another format than the frames have so that a shader must run.
const READ_BACK: &str =
    "glcolorconvert ! video/x-raw(memory:GLMemory),format=BGRA ! gldownload ! fdsink sync=false";
const FRAMES: usize = 5;

/// `cudaipc view`, with the plugin that is built beside this program, and OpenGL with no display.
fn view(stage: &Stage, address: &str) -> Command {
    let (plugins, name) = (stage.path("plugins"), "libgstrscudaipc.so");
    if fs::create_dir(&plugins).is_ok() {
        symlink(std::env::current_exe().unwrap().with_file_name(name), plugins.join(name)).unwrap();
    }
    let mut command = Command::new(program());
    command.args(["view", address]).env("GST_PLUGIN_PATH", plugins);
    command.env_remove("DISPLAY").env_remove("WAYLAND_DISPLAY").env("GST_DEBUG_NO_COLOR", "1");
    command.envs([
        ("GST_GL_WINDOW", "egl-device"),
        ("GST_GL_PLATFORM", "egl"),
        ("GST_GL_API", "opengl3"),
    ]);
    command
}

/// Sharp detail in luma or RGB, and smooth chroma, which GL and the converter interpolate differently.
fn picture(format: &Format, n: usize) -> Vec<u8> {
    let sample = |plane, x: usize, y: usize| match plane {
        0 => 40 + (x * 7 + y * 13 + n * 31) % 160,
        _ if x.is_multiple_of(2) => 100 + n * 4 + x / 32,
        _ => 150 - n * 4 - y / 16,
    };
    let planes = format.extents().iter().enumerate().flat_map(|(plane, extent)| {
        let size = extent.row_bytes;
        (0..size * extent.rows).map(move |at| sample(plane, at % size, at / size) as u8)
    });
    planes.collect()
}

fn as_bgra(format: &Format, planes: &[u8]) -> Vec<u8> {
    let video = format.as_video().unwrap();
    let bgra = Format::video("BGRA", video.width, video.height).unwrap();
    let mut pixels = vec![0; 4 * (video.width * video.height) as usize];
    let from = Source::from_bytes(format, &Layout::packed(format.extents()), planes).unwrap();
    let to = Destination::from_bytes(&bgra, &Layout::packed(bgra.extents()), &mut pixels).unwrap();
    PictureConverter::new(false).convert(&from, to, None).unwrap();
    pixels
}

/// Compares what GL has with what was published, for RGBA and NV12. Gives the log of each run.
fn compare_through_gl(memory: &Allocator, sink: &str) -> [String; 2] {
    [("RGBA", 322, 182, 0), ("NV12", 1280, 720, 3)].map(|(name, width, height, tolerance)| {
        let (stage, format) = (Stage::new(), Format::video(name, width, height).unwrap());
        stage.publish_in(memory, format.clone(), &picture(&format, 0));
        let mut command = view(&stage, stage.address.as_str());
        command.args(["--sink", sink]).stdout(File::create(stage.path("out")).unwrap());
        command.env("GST_DEBUG", "2,cudautils:7,cudamemorycopy:7,rscudaipcsrc:5");
        let mut viewer = Running::start(&stage, &mut command);
        for n in 0..FRAMES {
            let planes = picture(&format, n);
            if n > 0 {
                stage.publish_in(memory, format.clone(), &planes);
            }
            let right = as_bgra(&format, &planes);
            eventually(|| {
                viewer.assert_running();
                (stage.path("out").metadata().unwrap().len() as usize >= (n + 1) * right.len())
                    .then_some(())
            });
            let seen = &fs::read(stage.path("out")).unwrap()[n * right.len()..];
            let worst = seen.iter().zip(&right).map(|(seen, right)| seen.abs_diff(*right)).max();
            assert!(worst.unwrap() <= tolerance, "{name} frame {n} differs by {worst:?}");
        }
        stage.publisher.finish(PATIENCE).unwrap();
        viewer.ended(0)
    })
}

#[test]
fn host_frames_reach_gl_with_the_right_pixels() {
    compare_through_gl(&Allocator::host(), &format!("glupload ! {READ_BACK}"));
}

#[test]
#[ignore = "needs a GPU, and GStreamer 1.24 with OpenGL"]
fn gpu_frames_reach_gl_with_the_right_pixels_and_no_trip_through_the_host() {
    for log in compare_through_gl(&gpu_memory(MemoryKind::Mmap), READ_BACK) {
        assert!(log.matches("CUDA -> GL").count() >= FRAMES, "{log}");
        for trip in ["fallback", "-> SYSTEM", ": download", ": upload"] {
            assert!(!log.contains(trip), "{trip:?} is in {log}");
        }
    }
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_frames_take_the_gl_route_of_the_docs_unless_the_host_is_asked_for() {
    let stage = Stage::new();
    stage.publish_in(&gpu_memory(MemoryKind::Mmap), Format::video("RGBA", 2, 1).unwrap(), &[0; 8]);
    let line = |flags: &[&str]| ended(view(&stage, stage.address.as_str()).args(flags), 0).0;
    let documented = line(&["--print"]).replace(stage.address.as_str(), "/tmp/cam0");
    let docs = include_str!("../../../../docs/command.md").replace("\\\n  ", "");
    assert!(documented.contains("cudadownload") && docs.contains(&documented), "{documented}");
    assert!(line(&["--print", "--host"]).contains("! videoconvert ! glimagesink"));
}

#[test]
fn an_address_stays_text_and_the_pipeline_ends_with_the_command() {
    let stage = Stage::new();
    let address = stage.path(r#"a "b" ! c\d 'e' $f"#).to_str().unwrap().to_owned();
    let publisher = Publisher::bind(&address.parse().unwrap(), Default::default()).unwrap();
    let flags = ["--host", "--sink", "fakesink", "--trusted-users", "1,2"];
    let mut direct = view(&stage, &address);
    let mut by_shell = Command::new("sh");
    let (line, _) = ended(view(&stage, &address).args(flags).arg("--print"), 0);
    by_shell.args(["-c", &format!("exec {line}")]).env("GST_PLUGIN_PATH", stage.path("plugins"));
    for command in [direct.args(flags), &mut by_shell] {
        let mut viewer = Running::start(&stage, command);
        eventually(|| {
            viewer.assert_running();
            (publisher.subscriber_count() == 1).then_some(())
        });
        drop(viewer);
        eventually(|| (publisher.subscriber_count() == 0).then_some(()));
    }
}

#[test]
fn what_cannot_be_shown_says_why() {
    let stage = Stage::new();
    let here = || view(&stage, stage.address.as_str());
    assert_eq!(
        json(&mut view(&stage, stage.path("absent").to_str().unwrap()), 3)["status"],
        "no-publisher"
    );
    assert!(ended(&mut here(), 6).1.contains("there is no display"));
    assert!(ended(here().env("PATH", stage.path("")), 6).1.contains("gstreamer1.0-tools"));
    let (_, stderr) = ended(here().args(["--sink", "nosuchsink"]), 1);
    assert!(stderr.contains("no element \"nosuchsink\""), "{stderr}");
    stage.publish(Format::tensor(DataType { code: 0, bits: 8 }, vec![3]).unwrap(), &[0; 3]);
    assert!(ended(&mut here(), 6).1.contains("cannot show an int8 tensor"));
}

#[test]
fn a_closed_window_is_a_quiet_success_although_gstreamer_calls_it_an_error() {
    let stage = Stage::new();
    let error = "ERROR: from element /GstPipeline:pipeline0/GstGLImageSink:sink: Quit requested";
    // The shell writes it, since a file that this process has open for writing cannot be run.
    let script =
        format!("#!/bin/sh\necho '{error}' >&2; echo 'Additional debug info:' >&2; exit 1");
    let mut write = Command::new("sh");
    write.args(["-c", r#"echo "$0" >"$1" && chmod +x "$1""#, &script]);
    ended(write.arg(stage.path("gst-launch-1.0")), 0);
    let path = format!("{}:{}", stage.directory.path().display(), std::env::var("PATH").unwrap());
    let mut command = view(&stage, stage.address.as_str());
    assert_eq!(ended(command.args(["--sink", "fakesink"]).env("PATH", path), 0).1, "");
}
