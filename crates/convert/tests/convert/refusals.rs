use cudaipc::{Extent, Format, Pointer, Video, View};
use cudaipc_convert::{
    Call, Channels, Converter, Crop, Destination, Device, Dtype, Fit, MAX_ROWS, MAX_SIDE, Options,
    Out, PictureConverter, Source, picture_format,
};

use crate::{Picture, assert_says, convert, options, video};

#[test]
fn a_wrong_option_is_named_with_what_it_may_be() {
    assert_says("NV12".parse::<Channels>(), "format cannot be 'NV12'; use one of RGB, BGR, GRAY8");
    assert_says("fill\n".parse::<Fit>(), r"fit cannot be 'fill\n'; use one of stretch, letterbox");
    assert_says("cuda:x".parse::<Device>(), "cuda:N");
    assert_says(Options::default().set("size", "1"), "no option 'size'; it has width, height");
    assert_says(Options::default().set("width", "-1"), "width cannot be '-1'; give a number");
    assert_says(Options::default().set("std", "1;2"), "numbers between commas");
    let refused = |change: fn(&mut Options), words| {
        let float = options(None, |it| {
            it.dtype = Dtype::Float32;
            change(it);
        });
        assert_says(Converter::new(float), words);
    };
    refused(|it| it.width = Some(0), "width to convert must be from 1");
    refused(|it| it.height = Some(MAX_SIDE + 1), "height to convert must be from 1");
    refused(|it| (it.dtype, it.mean) = (Dtype::Uint8, vec![0.5]), "set dtype to a float");
    refused(|it| it.mean = vec![123.675], "divide both by 255");
    refused(|it| it.mean = vec![f64::NAN], "mean must be");
    refused(|it| it.std = vec![0.0], "std must be a positive");
    refused(|it| it.std = vec![f64::NAN], "std must be a positive");
    refused(|it| it.std = vec![1.0; 2], "std has 2 values");
    refused(|it| it.pad = vec![256.0], "pad must be from 0 to 255");
}

#[test]
fn what_is_not_a_known_picture_is_refused() {
    let tensor = Format::tensor(Dtype::Uint8.data_type(), vec![2]).unwrap();
    let video = Video { pixel_format: "v210".into(), width: 1, height: 1, caps: "x".into() };
    let unknown = Format::described(video, vec![Extent { row_bytes: 2, rows: 1 }]).unwrap();
    for (format, words) in [(tensor, "not a picture"), (unknown, "pixel format 'v210'")] {
        assert_says(convert(Options::default(), &[Picture::noise(format, 0).source()]), words);
    }
}

#[test]
fn planes_that_do_not_hold_the_picture_are_refused() {
    let mut picture = Picture::noise(video("NV12", [4, 4], ""), 1);
    let Picture { format, layout, bytes } = &mut picture;
    assert_says(Source::from_bytes(format, layout, &bytes[1..]), "do not hold");
    assert_says(Destination::from_bytes(format, layout, &mut bytes[1..]), "do not hold");
    let (host, device) = (Pointer::Host(bytes.as_ptr() as usize), Pointer::Device(256));
    for (planes, words) in [
        (&[(host, 4)][..], "it has 2 planes, not 1"),
        (&[(host, 4), (host, 3)], "pitch is less"),
        (&[(host, 4), (Pointer::Host(0), 4)], "null"),
        (&[(device, 4), (device, 4)], "with a context"),
    ] {
        // SAFETY: nothing is converted.
        assert_says(
            unsafe { Source::from_planes(format, View::from_iter(planes.to_vec()), None) },
            words,
        );
    }
}

#[test]
fn a_batch_has_one_size_and_a_limit() {
    let pictures = [[4, 4], [4, 2]].map(|size| Picture::noise(video("RGB", size, ""), 0));
    let sources = pictures.each_ref().map(Picture::source);
    assert_says(convert(Options::default(), &sources), "row 1 4x2; give both width and height");
    assert_says(convert(options(Some([MAX_SIDE; 2]), |_| ()), &sources), "limit of 16 GiB");
    assert_says(convert(Options::default(), &vec![sources[0]; MAX_ROWS + 1]), "at most 65535 rows");
}

#[test]
fn an_absurd_pixel_aspect_ratio_gives_a_picture_or_an_error() {
    for ratio in ["4294967295/1", "1/4294967295", "0/0", "x"] {
        let picture =
            Picture::noise(video("NV12", [6, 4], &format!(",pixel-aspect-ratio={ratio}")), 0);
        for fit in [Fit::Letterbox, Fit::Crop] {
            let batch =
                convert(options(Some([8, 8]), |it| it.fit = fit), &[picture.source()]).unwrap();
            assert!(batch.bytes().unwrap().iter().any(|byte| *byte != 114));
        }
        if ratio.starts_with('1') {
            assert_says(
                picture_format(&picture.source(), None, Some(8), None),
                "too thin to keep its aspect ratio; give both width and height",
            );
        }
    }
}

#[test]
fn a_crop_must_be_a_box_in_a_frame_that_is_there() {
    let picture = Picture::noise(video("RGB", [4, 4], ""), 0);
    for (crop, words) in [
        (Crop::new(1, [0.0, 0.0, 1.0, 1.0]), "frame 1, but the call has no such frame"),
        (Crop::new(2, [0.0, 0.0, 1.0, 1.0]), "no such frame"),
        (Crop::new(0, [3.0, 3.0, 1.0, 1.0]), "give x1, y1, x2, y2"),
        (Crop::new(0, [0.0, 0.0, f64::NAN, 1.0]), "is not a box"),
    ] {
        let (crops, mut call) = ([crop], Call::default());
        call.crops = Some(&crops);
        let mut converter = Converter::new(Options::default()).unwrap();
        assert_says(converter.convert(&[Some(picture.source()), None], call), words);
    }
}

#[test]
fn an_out_that_does_not_fit_is_refused_and_left_alone() {
    let picture = Picture::noise(video("RGB", [2, 2], ""), 0);
    let mut words = [0u32; 32];
    let start = Pointer::Host(words.as_mut_ptr() as usize);
    let attempt = |out, device| {
        let mut call = Call::default();
        call.out = Some(out);
        let options = options(None, |it| (it.dtype, it.device) = (Dtype::Float32, device));
        Converter::new(options).unwrap().convert(&[Some(picture.source()); 2], call)
    };
    let (shape, strides) = (&[2, 3, 2, 2][..], &[48, 16, 8, 4][..]);
    // SAFETY: the words hold every element of each array.
    let array = |start, dtype: Dtype, shape, strides| unsafe {
        Out::array(start, None, dtype.data_type(), shape, strides)
    };
    let float = |shape, strides| array(start, Dtype::Float32, shape, strides);
    let mut short = [0; 95];
    for (out, words) in [
        (array(start, Dtype::Float16, shape, strides), "out holds float16, but dtype is float32"),
        (array(start.plus(1), Dtype::Float32, shape, strides), "multiples of the size"),
        (float(&[1, 3, 2, 2], strides), "the batch needs [2, 3, 2, 2]"),
        (float(&[2, 2, 2, 3], strides), "has the shape [2, 2, 2, 3]"),
        (float(&[24], &[4]), "has the shape [24]"),
        (float(shape, &[0, 16, 8, 4]), "must be positive"),
        (Out::from_bytes(&mut short), "needs 96"),
    ] {
        assert_says(attempt(out, Device::Auto), words);
    }
    assert_says(attempt(float(shape, strides), Device::Cuda(None)), "out is on the CPU");
    assert_eq!(words, [0; 32]);
}

#[test]
fn a_picture_is_written_only_with_eight_bit_samples() {
    let mut deep = Picture::noise(video("P010_10LE", [2, 2], ""), 0);
    let picture = deep.clone();
    assert_says(
        picture_format(&picture.source(), None, Some(8), None),
        "cannot convert to 'P010_10LE'",
    );
    assert_says(
        picture_format(&picture.source(), Some("rbg"), None, None),
        "use one of GRAY8, RGB",
    );
    let destination = Destination::from_bytes(&deep.format, &deep.layout, &mut deep.bytes).unwrap();
    assert_says(
        PictureConverter::new(false).convert(&picture.source(), destination, None),
        "use one of",
    );
}
