use std::fs::{self, File};
use std::io::Read;
use std::process::{Command, Stdio};

use cudaipc::{Allocator, DataType, Delivery, Format, Layout, MemoryKind, PublisherOptions};
use serde_json::{Value, json};

use crate::{PATIENCE, Running, Stage, cudaipc, ended, gpu_memory, program};

fn lossless() -> Stage {
    Stage::with(PublisherOptions { delivery: Delivery::Lossless, ..Default::default() })
}

fn video(pixel_format: &str, [width, height]: [u32; 2], fields: &str) -> Format {
    let format = Format::video_at_rate(pixel_format, width, height, (30000, 1001)).unwrap();
    format.with_caps(&format!("video/x-raw{fields}")).unwrap()
}

/// Planes of noise, in which each sample of two bytes has only the bits of `mask`.
fn noise(format: &Format, seed: usize, mask: u16) -> Vec<u8> {
    let size = Layout::packed(format.extents()).size(format.extents());
    let byte = |at: usize| ((at + seed * 7919).wrapping_mul(2_654_435_761) >> 11) as u8;
    (0..size).map(|at| byte(at) & mask.to_le_bytes()[at % 2]).collect()
}

/// Starts `cat`, and waits until it has subscribed.
fn start(stage: &Stage, arguments: &[&str], output: impl Into<Stdio>) -> Running {
    let mut command = Command::new(program());
    command.args(["cat", stage.address.as_str()]).args(arguments).stdout(output);
    let cat = Running::start(stage, &mut command);
    stage.publisher.wait_for_subscribers(1, PATIENCE).unwrap();
    cat
}

fn tool(name: &str, arguments: &str) -> Command {
    let mut command = Command::new("timeout");
    command.args(["100", name, "-v", "error"]).args(arguments.split(' '));
    command
}

/// Pipes those frames into FFmpeg, and gives what it makes of them in its pixel format `wanted`.
fn through_ffmpeg(frames: &[(Format, Vec<u8>)], wanted: &str) -> Vec<u8> {
    let stage = lossless();
    let mut ffmpeg = tool("ffmpeg", &format!("-i - -pix_fmt {wanted} -f rawvideo out"));
    let mut ffmpeg = ffmpeg.current_dir(stage.path("")).stdin(Stdio::piped()).spawn().unwrap();
    let mut cat = start(&stage, &[], ffmpeg.stdin.take().unwrap());
    frames.iter().for_each(|(format, planes)| stage.publish(format.clone(), planes));
    stage.publisher.finish(PATIENCE).unwrap();
    assert_eq!(cat.ended(0), "");
    assert!(ffmpeg.wait().unwrap().success());
    fs::read(stage.path("out")).unwrap()
}

#[test]
fn ffmpeg_gets_every_sample_of_yuv_and_grey_frames() {
    for (ours, theirs, size, mask) in [
        ("NV12", "nv12", [38, 22], 0xffff),
        ("NV21", "nv21", [38, 22], 0xffff),
        ("NV24", "nv24", [38, 22], 0xffff),
        ("I420", "yuv420p", [37, 21], 0xffff),
        ("YUY2", "yuyv422", [38, 21], 0xffff),
        ("Y444", "yuv444p", [37, 21], 0xffff),
        ("GRAY8", "gray", [37, 21], 0xffff),
        ("GRAY16_LE", "gray16le", [37, 21], 0xffff),
        ("P010_10LE", "p010le", [38, 22], 0xffc0),
        ("I422_10LE", "yuv422p10le", [38, 22], 0x03ff),
    ] {
        let format = video(ours, size, "");
        let frames = [0, 1, 2].map(|seed| (format.clone(), noise(&format, seed, mask)));
        let sent: Vec<_> = frames.iter().flat_map(|it| it.1.clone()).collect();
        assert!(through_ffmpeg(&frames, theirs) == sent, "{ours}");
    }
}

#[test]
fn rgb_keeps_its_colours_and_later_frames_get_the_first_ones_size() {
    let flat = |name, size: [u32; 2], pixel: &[u8]| {
        (video(name, size, ""), pixel.repeat((size[0] * size[1]) as usize))
    };
    let frames = [flat("RGB", [16, 8], &[200, 30, 90]), flat("BGRx", [40, 30], &[220, 140, 10, 0])];
    let seen = through_ffmpeg(&frames, "rgb24");
    let right = [[200, 30, 90].repeat(16 * 8), [10, 140, 220].repeat(16 * 8)].concat();
    assert_eq!(seen.len(), right.len());
    assert!(seen.iter().zip(right).all(|(seen, right)| seen.abs_diff(right) <= 2), "{seen:?}");
}

/// What `ffprobe` says of one such frame, and what `cat` says on stderr.
fn probe(format: Format, arguments: &[&str]) -> (Value, String) {
    let stage = lossless();
    stage.publish(format.clone(), &noise(&format, 0, 0xffff));
    let output = File::create(stage.path("y4m")).unwrap();
    let (_, said) = ended(stage.command("cat").arg("--count=1").args(arguments).stdout(output), 0);
    let (text, _) = ended(tool("ffprobe", "-show_streams -of json").arg(stage.path("y4m")), 0);
    (serde_json::from_str::<Value>(&text).unwrap()["streams"][0].take(), said)
}

#[test]
fn ffprobe_reads_the_rate_range_aspect_siting_and_fields() {
    let names =
        ["r_frame_rate", "color_range", "sample_aspect_ratio", "chroma_location", "field_order"];
    let unusual = ", colorimetry=(string)1:4:7:1, pixel-aspect-ratio=(fraction)16/15, \
                   interlace-mode=(string)interleaved, field-order=(string)top-field-first";
    for (size, fields, expected) in [
        ([1280, 720], "", ["30000/1001", "tv", "1:1", "left", "progressive"]),
        ([720, 576], unusual, ["30000/1001", "pc", "16:15", "center", "tt"]),
    ] {
        let (stream, said) = probe(video("NV12", size, fields), &[]);
        assert_eq!(names.map(|name| stream[name].clone()), expected.map(|it| json!(it)));
        assert_eq!(said, "");
    }
}

#[test]
fn a_stream_with_no_rate_gets_the_one_that_is_given_or_else_a_warning() {
    let format = Format::video("I420", 16, 16).unwrap();
    let (stream, said) = probe(format.clone(), &["--rate", "12.5"]);
    assert_eq!((&stream["r_frame_rate"], said.as_str()), (&json!("25/2"), ""));
    let (stream, said) = probe(format, &[]);
    assert!(stream["r_frame_rate"] == "25/1" && said.contains("--rate"), "{said}");
}

#[test]
fn a_closed_pipe_ends_it_quietly_and_frees_the_publisher() {
    let (stage, format) = (lossless(), video("GRAY8", [1000, 1000], ""));
    let (mut reader, writer) = std::io::pipe().unwrap();
    let mut cat = start(&stage, &[], writer);
    stage.publish(format.clone(), &noise(&format, 0, 0xffff));
    reader.read_exact(&mut [0; 100]).unwrap();
    drop(reader);
    assert_eq!(cat.ended(0), "");
    stage.publisher.finish(PATIENCE).unwrap();
}

#[test]
fn a_reader_that_starts_late_misses_no_live_frame_unless_it_asks_for_the_latest() {
    for (arguments, count) in [(&[][..], 4), (&["--latest"], 2)] {
        let (stage, format) = (Stage::new(), video("GRAY8", [1000, 1000], ""));
        let (mut reader, writer) = std::io::pipe().unwrap();
        let mut cat = start(&stage, arguments, writer);
        let planes = vec![0; 1_000_000];
        stage.publish(format.clone(), &planes);
        reader.read_exact(&mut [0; 100]).unwrap();
        for _ in 0..3 {
            // The time between the frames is what makes the earlier ones stale.
            std::thread::sleep(cudaipc::SubscriberOptions::PATIENCE * 2);
            stage.publish(format.clone(), &planes);
        }
        let read = std::thread::spawn(move || std::io::copy(&mut reader, &mut std::io::sink()));
        crate::eventually(|| (stage.publisher.stats().subscribers[0].held == 0).then_some(()));
        stage.publisher.finish(PATIENCE).unwrap();
        assert_eq!(cat.ended(0).contains("missed"), count < 4);
        assert_eq!(read.join().unwrap().unwrap().div_ceil(1_000_006), count);
    }
}

#[test]
fn missed_frames_are_counted() {
    let (stage, format) = (Stage::new(), video("GRAY8", [4, 2], ""));
    let mut cat = start(&stage, &[], Stdio::null());
    stage.publish(format.clone(), &[0; 8]);
    crate::eventually(|| (stage.publisher.stats().subscribers[0].held == 0).then_some(()));
    (0..3).for_each(|_| stage.publisher.count_drop());
    stage.publish(format, &[0; 8]);
    stage.publisher.finish(PATIENCE).unwrap();
    let said = cat.ended(0);
    assert!(said.contains("too short") && said.contains("written: 2; missed: 3"), "{said}");
}

#[test]
fn a_failure_an_absent_publisher_and_a_tensor_are_errors() {
    let stage = lossless();
    let mut cat = start(&stage, &[], Stdio::null());
    stage.publisher.fail("the camera is gone");
    assert!(cat.ended(1).contains("the camera is gone"));

    ended(cudaipc(&["cat", "--timeout=0.05"]).arg(stage.path("absent")), 3);
    stage.publish(Format::tensor(DataType { code: 1, bits: 8 }, vec![3]).unwrap(), &[0; 3]);
    assert!(ended(&mut stage.command("cat"), 6).1.contains("Y4M cannot hold a uint8 tensor"));
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_frames_give_the_same_bytes_as_host_frames() {
    for format in ["NV12", "P010_10LE", "BGRx"].map(|name| video(name, [322, 182], "")) {
        let [from_host, from_gpu] =
            [Allocator::host(), gpu_memory(MemoryKind::Mmap)].map(|memory| {
                let stage = lossless();
                stage.publish_in(&memory, format.clone(), &noise(&format, 1, 0xffff));
                let output = stage.command("cat").arg("--count=1").output().unwrap();
                assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
                output.stdout
            });
        assert!(from_host.len() > 322 * 182 && from_host == from_gpu, "{format}");
    }
}
