use std::fs;
use std::io::Cursor;
use std::process::Command;

use cudaipc::{DataType, Format, PixelFormat, Video};

use crate::{Stage, ended, json};

const WIDTH: u32 = 112;

/// The centres of the seven colour bars at the top of the test picture.
fn bars(rgb: &[u8]) -> Vec<u8> {
    (0..7).flat_map(|bar| &rgb[(4 * WIDTH as usize + 16 * bar + 9) * 3..][..3]).copied().collect()
}

fn snapshot(stage: &Stage) -> Vec<u8> {
    ended(stage.command("snapshot").arg(stage.path("out.png")), 0);
    decode_png(&fs::read(stage.path("out.png")).unwrap())
}

fn decode_png(file: &[u8]) -> Vec<u8> {
    let mut reader = png::Decoder::new(Cursor::new(file)).read_info().unwrap();
    let mut rgb = vec![0; reader.output_buffer_size().unwrap()];
    reader.next_frame(&mut rgb).unwrap();
    rgb
}

/// Has GStreamer convert its colour bars to each format, height and colorimetry, and expects the
/// snapshot to undo that.
fn expect_the_bars(cases: &[(&str, u32, Option<&str>)]) {
    let stage = Stage::new();
    let size = |height| format!("width={WIDTH},height={height}");
    let caps = |&(name, height, colorimetry): &(&str, u32, Option<&str>)| {
        let colorimetry = colorimetry.map(|it| format!(",colorimetry=(string){it}"));
        format!("video/x-raw,format={name},{}{}", size(height), colorimetry.unwrap_or_default())
    };
    let reference = ("RGB", 16, None);
    let mut launch = Command::new("timeout");
    launch.args(["100", "gst-launch-1.0"]).current_dir(stage.path(""));
    for (index, case) in cases.iter().chain([&reference]).enumerate() {
        // With no colorimetry, the source draws in the one that GStreamer assumes for that size.
        let convert = case.2.map_or("", |_| "video/x-raw,format=RGB ! videoconvert dither=none !");
        let (caps, source) = (caps(case), "videotestsrc num-buffers=1 pattern=smpte75");
        launch.args(
            format!("{source} ! {convert} {caps} ! filesink location={index}").split_whitespace(),
        );
    }
    ended(&mut launch, 0);

    let drawn = |index: usize| fs::read(stage.path(&index.to_string())).unwrap();
    let colours = bars(&drawn(cases.len()));
    for (index, case @ &(name, height, _)) in cases.iter().enumerate() {
        let video = Video { pixel_format: name.into(), width: WIDTH, height, caps: caps(case) };
        let extents = PixelFormat::named(name).unwrap().extents(WIDTH, height);
        stage.publish(Format::described(video, extents).unwrap(), &drawn(index));
        let seen = bars(&snapshot(&stage));
        let is_close = seen.iter().zip(&colours).all(|(seen, right)| seen.abs_diff(*right) <= 3);
        assert!(is_close, "{case:?} gave {seen:?}, not {colours:?}");
    }
}

#[test]
fn every_pixel_format_with_colour_comes_out_as_gstreamer_drew_it() {
    let names = PixelFormat::all().iter().map(|format| format.name);
    let from_gstreamer_1_24 = ["GBR_16LE", "A444_16LE"];
    let names =
        names.filter(|name| !name.starts_with("GRAY") && !from_gstreamer_1_24.contains(name));
    let cases = names.map(|name| (name, 16, None));
    expect_the_bars(&cases.collect::<Vec<_>>());
}

#[test]
fn the_matrix_and_range_follow_the_caps_or_else_the_height() {
    let named = ["bt601", "bt709", "bt2020", "smpte240m", "1:4:7:1", "1:3:5:1", "2:6:5:1"];
    let mut cases = named.map(|colorimetry| ("NV12", 16, Some(colorimetry))).to_vec();
    cases.extend([("NV12", 720, None), ("I420_10LE", 720, Some("bt601"))]);
    expect_the_bars(&cases);
}

#[test]
fn the_newest_frame_is_saved_and_odd_sizes_and_grey_work() {
    let stage = Stage::new();
    stage.publish(Format::video("GRAY8", 3, 1).unwrap(), &[9, 9, 9]);
    stage.publish(Format::video("GRAY8", 3, 1).unwrap(), &[0, 7, 255]);
    assert_eq!(snapshot(&stage), [0, 0, 0, 7, 7, 7, 255, 255, 255]);
    stage.publish(Format::video("GRAY16_LE", 1, 1).unwrap(), &[0x80, 0x80]);
    assert_eq!(snapshot(&stage), [128; 3]);
    stage.publish(Format::video("NV12", 3, 3).unwrap(), &[&[235; 9][..], &[128; 8]].concat());
    assert_eq!(snapshot(&stage), [255; 27]);
    stage.publish(Format::video("YUY2", 1, 1).unwrap(), &[16, 128, 235, 128]);
    assert_eq!(snapshot(&stage), [0; 3]);
}

#[test]
fn no_frame_a_tensor_and_an_unwritable_file_each_have_their_status() {
    let stage = Stage::new();
    let file = stage.path("out.png");
    let waited = json(stage.command("snapshot").arg(&file).arg("--timeout=0.2"), 4);
    assert_eq!(waited["status"], "timed-out");

    stage.publish(Format::tensor(DataType { code: 1, bits: 8 }, vec![2]).unwrap(), &[1, 2]);
    let (_, stderr) = ended(stage.command("snapshot").arg(&file), 6);
    assert!(stderr.contains("cannot draw a uint8 tensor") && !file.exists(), "{stderr}");

    stage.publish(Format::video("GRAY8", 1, 1).unwrap(), &[1]);
    let (_, stderr) = ended(stage.command("snapshot").arg(stage.path("absent/out.png")), 1);
    assert!(stderr.contains("cannot write"), "{stderr}");
}

#[test]
fn the_name_chooses_between_png_jpeg_and_standard_output() {
    let stage = Stage::new();
    let pixels = [200, 100, 50].repeat(16 * 16);
    stage.publish(Format::video("RGB", 16, 16).unwrap(), &pixels);
    let snapshot = |name: &str| {
        let mut command = stage.command("snapshot");
        command.arg(name).current_dir(stage.path(""));
        command
    };

    for name in ["s.jpg", "S.JPEG"] {
        ended(&mut snapshot(name), 0);
        let decode = format!(
            "100 gst-launch-1.0 filesrc location={name} ! jpegdec ! videoconvert ! \
             video/x-raw,format=RGB ! filesink location=rgb"
        );
        ended(Command::new("timeout").args(decode.split(' ')).current_dir(stage.path("")), 0);
        let decoded = fs::read(stage.path("rgb")).unwrap();
        assert_eq!(decoded.len(), pixels.len());
        assert!(decoded.iter().zip(&pixels).all(|(a, b)| a.abs_diff(*b) <= 4), "{decoded:?}");
    }
    for name in ["S.PNG", "bare"] {
        ended(&mut snapshot(name), 0);
        assert_eq!(decode_png(&fs::read(stage.path(name)).unwrap()), pixels);
    }

    let piped = snapshot("-").output().unwrap();
    assert!(piped.status.success() && !stage.path("-").exists());
    assert_eq!(piped.stdout, fs::read(stage.path("bare")).unwrap());

    let (_, stderr) = ended(snapshot("-").arg("--json"), 2);
    assert!(stderr.contains("name a file"), "{stderr}");
    let (_, stderr) = ended(&mut snapshot("s.webp"), 2);
    assert!(stderr.contains(".webp") && stderr.contains(".png, .jpg"), "{stderr}");
    assert!(!stage.path("s.webp").exists());
}
