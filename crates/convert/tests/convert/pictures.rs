use cudaipc::PixelFormat;
use cudaipc_convert::{Dtype, can_read, can_write, picture_format};

use crate::{Picture, assert_close, numbers, video};

#[test]
fn every_format_that_can_be_written_gives_its_colour_back() {
    assert!(PixelFormat::all().iter().all(|format| can_read(format.name)));
    assert!(["RGBx", "BGRA", "GRAY8", "NV12", "I420"].into_iter().all(can_write));
    let orange = Picture::packed(video("RGB", [3, 2], ""), &[200, 100, 50].repeat(6));
    for name in PixelFormat::all().iter().map(|it| it.name).filter(|name| can_write(name)) {
        let there = orange.converted(video(name, [7, 5], ""), 3, false);
        let back = there.converted(video("RGB", [2, 2], ""), 0, true);
        let colour = if name == "GRAY8" { [124.0; 3] } else { [200.0, 100.0, 50.0] };
        assert_close(&numbers(&back.bytes, Dtype::Uint8), &colour.repeat(4), 1.0, name);
    }
}

#[test]
fn alpha_is_kept_or_else_opaque() {
    let bytes = |from, pixel: &[u8], to| {
        Picture::packed(video(from, [1, 1], ""), pixel)
            .converted(video(to, [1, 1], ""), 0, false)
            .bytes
    };
    assert_eq!(bytes("RGBA", &[1, 2, 3, 4], "ABGR"), [4, 3, 2, 1]);
    assert_eq!(bytes("RGBA", &[1, 2, 3, 4], "GBRA"), [2, 3, 1, 4]);
    assert_eq!(bytes("RGBA", &[1, 2, 3, 4], "BGRx"), [3, 2, 1, 255]);
    assert_eq!(bytes("xRGB", &[4, 1, 2, 3], "BGRA"), [3, 2, 1, 255]);
    assert_eq!(bytes("RGB10A2_LE", &(1023u32 | 1 << 30).to_le_bytes(), "RGBA"), [255, 0, 0, 85]);
}

#[test]
fn repacking_yuv_changes_no_sample_and_no_byte_between_lines() {
    let nv12 = Picture::noise(video("NV12", [15, 9], ""), 3);
    let i420 = nv12.converted(video("I420", [15, 9], ""), 1, true);
    // The destination starts as the same noise, so this is equal only if the gaps are untouched.
    assert_eq!(i420.converted(nv12.format.clone(), 3, false).bytes, nv12.bytes);
    assert_eq!(i420.bytes[1..16], nv12.bytes[3..18]);
    let packed = nv12.converted(nv12.format.clone(), 0, false).bytes;
    assert_eq!(i420.converted(nv12.format.clone(), 0, false).bytes, packed);
}

#[test]
fn the_converted_format_keeps_the_shape_the_colour_and_the_other_fields() {
    let picture = Picture::noise(video("NV12", [1280, 720], ", interlace-mode=interleaved"), 0);
    let caps = |name, width, height| {
        let format = picture_format(&picture.source(), name, width, height).unwrap();
        let caps = &format.as_video().unwrap().caps;
        ["(string)", "(int)", "(fraction)", "video/x-raw, "]
            .iter()
            .fold(caps.clone(), |caps, it| caps.replace(it, ""))
    };
    assert_eq!(
        caps(Some(" bgrX"), None, None),
        "format=BGRx, width=1280, height=720, pixel-aspect-ratio=1/1, framerate=0/1, \
         interlace-mode=interleaved"
    );
    assert_eq!(
        caps(Some("i420"), Some(64), Some(64)),
        "format=I420, width=64, height=64, pixel-aspect-ratio=16/9, framerate=0/1, \
         colorimetry=bt709, chroma-site=mpeg2"
    );
    assert!(caps(None, Some(640), None).starts_with("format=NV12, width=640, height=360,"));
}
