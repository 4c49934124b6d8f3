use cudaipc::{Accepts, Allocator, Frame, Meta, PixelFormat, Pointer};
use cudaipc_convert::{
    Call, Channels, Converter, Crop, Device, Dtype, Fit, Options, Order, Out, Source,
};

use crate::subscribers::delivered;
use crate::{Picture, assert_close, assert_says, convert, numbers, options, video};

fn grey(size: [u32; 2], fields: &str, bytes: &[u8]) -> Picture {
    Picture::packed(video("GRAY8", size, fields), bytes)
}

fn to_grey(size: Option<[u32; 2]>, fit: Fit) -> Options {
    options(size, |it| (it.format, it.fit) = (Channels::Gray, fit))
}

/// The picture as a subscriber gets it.
pub fn received(picture: &Picture, allocator: Allocator, metas: Vec<Meta>) -> Frame {
    delivered(picture, allocator, metas, Accepts::Anything).unwrap().0
}

#[test]
fn names_parse_in_any_case_and_print_in_their_own() {
    assert_eq!(" bgr ".parse::<Channels>().unwrap().to_string(), "BGR");
    assert_eq!("Gray8".parse::<Channels>().unwrap(), Channels::Gray);
    assert_eq!("NHWC".parse::<Order>().unwrap(), Order::Hwc);
    assert_eq!("BFloat16".parse::<Dtype>().unwrap().data_type().to_string(), "bfloat16");
    assert_eq!("LetterBox".parse::<Fit>().unwrap(), Fit::Letterbox);
    assert_eq!("CUDA:1".parse::<Device>().unwrap(), Device::Cuda(Some(1)));
    assert_eq!(" Cpu".parse::<Device>().unwrap(), Device::Cpu);

    let mut set = Options::default();
    let texts = [
        ("Width", " 64"),
        ("DTYPE", "torch.float16"),
        ("mean", "[0.5, 0, 1]"),
        ("antialias", "True"),
    ];
    texts.into_iter().for_each(|(name, value)| set.set(name, value).unwrap());
    let expected = options(None, |it| {
        (it.width, it.dtype, it.mean, it.antialias) =
            (Some(64), Dtype::Float16, vec![0.5, 0.0, 1.0], true);
    });
    assert_eq!(set, expected);
}

#[test]
fn an_absent_source_is_skipped_and_each_row_names_its_own() {
    let (dark, light) = (grey([1, 1], "", &[10]), grey([3, 2], "", &[200; 6]));
    let mut converter = Converter::new(to_grey(Some([2, 1]), Fit::Stretch)).unwrap();
    let sources = [None, Some(light.source()), None, Some(dark.source())];
    let batch = converter.convert(&sources, Call::default()).unwrap();
    assert_eq!((batch.shape(), batch.bytes().unwrap()), ([2, 1, 1, 2], &[200, 200, 10, 10][..]));
    assert_eq!(batch.rows().iter().map(|row| row.source).collect::<Vec<_>>(), [1, 3]);
    assert_says(batch.to_frame(2, [0.0; 4]), "no row 2 in a batch of 2");

    let empty = converter.convert(&[None], Call::default()).unwrap();
    assert_eq!((empty.shape(), empty.bytes().unwrap()), ([0, 1, 1, 2], &[][..]));
}

#[test]
fn a_batch_stays_as_it_is_while_others_are_made_and_after_its_converter() {
    let mut converter = Converter::new(to_grey(None, Fit::Stretch)).unwrap();
    let make = |level| {
        converter.convert(&[Some(grey([1, 1], "", &[level]).source())], Call::default()).unwrap()
    };
    let batches: Vec<_> = (0..20).map(make).collect();
    std::thread::spawn(move || drop(converter)).join().unwrap();
    assert!(batches.iter().zip(0..).all(|(batch, level)| batch.bytes().unwrap() == [level]));
}

#[test]
fn a_letterbox_is_centred_by_the_pixel_aspect_ratio_and_boxes_go_back_to_the_frame() {
    let square = grey([2, 2], "", &[7; 4]);
    let wide = grey([2, 2], ", pixel-aspect-ratio=(fraction)4/1", &[7; 4]);
    let tall = grey([2, 2], ", pixel-aspect-ratio=1/2", &[7; 4]);
    let sources = [&square, &wide, &tall].map(Picture::source);
    let batch = convert(to_grey(Some([4, 4]), Fit::Letterbox), &sources).unwrap();
    let (pad, bar) = ([114; 4], [114, 7, 7, 114]);
    let expected = [[[7; 4]; 4], [pad, [7; 4], pad, pad], [bar; 4]];
    assert_eq!(batch.bytes().unwrap(), expected.as_flattened().as_flattened());
    assert_eq!(batch.to_frame(1, [1.0, 0.0, 3.0, 1.5]).unwrap(), [0.5, 0.0, 1.5, 1.0]);
    assert_eq!(batch.to_frame(2, [2.0, 1.0, 9.0, 3.0]).unwrap(), [1.0, 0.5, 2.0, 1.5]);
}

#[test]
fn fit_crop_keeps_the_middle_and_one_side_alone_keeps_the_aspect_ratio() {
    let picture = grey([4, 1], "", &[1, 2, 3, 4]);
    let batch = convert(to_grey(Some([2, 1]), Fit::Crop), &[picture.source()]).unwrap();
    assert_eq!(batch.bytes().unwrap(), [2, 3]);
    assert_eq!(batch.to_frame(0, [0.0, 0.0, 2.0, 1.0]).unwrap(), [1.0, 0.0, 3.0, 1.0]);

    let batch = convert(options(None, |it| it.height = Some(3)), &[picture.source()]).unwrap();
    assert_eq!(batch.shape(), [1, 3, 3, 12]);
}

#[test]
fn padding_mean_and_std_follow_the_order_of_the_output() {
    let picture = Picture::packed(video("RGB", [1, 1], ""), &[255, 51, 0]);
    let options = options(Some([2, 1]), |it| {
        (it.format, it.layout, it.dtype, it.fit) =
            (Channels::Bgr, Order::Hwc, Dtype::Float32, Fit::Letterbox);
        (it.pad, it.mean, it.std) = (vec![255.0, 0.0, 51.0], vec![0.5, 0.0, 0.2], vec![0.1]);
    });
    let values =
        numbers(convert(options, &[picture.source()]).unwrap().bytes().unwrap(), Dtype::Float32);
    assert_close(&values, &[-5.0, 2.0, 8.0, 5.0, 0.0, 0.0], 1e-5, "BGR");
}

#[test]
fn a_crop_meta_is_all_that_is_read_and_boxes_are_in_the_whole_frame() {
    let picture = grey([4, 2], "", &[255, 255, 255, 255, 255, 10, 30, 255]);
    let crop = |width: i32| {
        let meta =
            Meta::new("crop").with("x", 1).with("y", 1).with("width", width).with("height", 1);
        received(&picture, Allocator::host(), vec![meta])
    };
    let frame = crop(2);
    let source = Source::from_frame(&frame);
    assert_eq!(convert(to_grey(None, Fit::Stretch), &[source]).unwrap().bytes().unwrap(), [10, 30]);
    let batch = convert(to_grey(Some([4, 2]), Fit::Stretch), &[source]).unwrap();
    assert_eq!(batch.bytes().unwrap(), [10, 15, 25, 30].repeat(2));
    assert_eq!(batch.to_frame(0, [0.0, 0.0, 4.0, 2.0]).unwrap(), [1.0, 1.0, 3.0, 2.0]);
    let whole = convert(to_grey(None, Fit::Stretch), &[source.with_crop(None)]).unwrap();
    assert_eq!(whole.bytes().unwrap(), picture.bytes);

    for width in [4, 0, -1, i32::MAX] {
        assert_says(convert(Options::default(), &[Source::from_frame(&crop(width))]), "crop meta");
    }
}

#[test]
fn crops_get_a_row_each_and_one_with_nothing_in_it_is_padding() {
    let (first, second) = (grey([3, 1], "", &[10, 20, 30]), grey([1, 1], "", &[99]));
    let crops = [
        Crop::new(2, [-5.0, -5.0, 5.0, 5.0]),
        Crop::new(0, [1.0, 0.0, 3.0, 1.0]),
        Crop::new(0, [0.5, 0.0, 2.5, 1.0]),
        Crop::new(0, [7.0, 0.0, 9.0, 1.0]),
        Crop::new(0, [1.0, 0.0, 1.0, 1.0]),
    ];
    let mut call = Call::default();
    call.crops = Some(&crops);
    let mut converter = Converter::new(to_grey(Some([2, 1]), Fit::Stretch)).unwrap();
    let batch =
        converter.convert(&[Some(first.source()), None, Some(second.source())], call).unwrap();
    assert_eq!(batch.bytes().unwrap(), [99, 99, 20, 30, 15, 25, 114, 114, 114, 114]);
    assert_eq!(batch.rows().iter().map(|row| row.source).collect::<Vec<_>>(), [2, 0, 0, 0, 0]);
    assert_eq!(batch.to_frame(1, [0.0, 0.0, 1.0, 1.0]).unwrap(), [1.0, 0.0, 2.0, 1.0]);
}

#[test]
fn out_is_written_by_its_strides_and_nowhere_else() {
    let picture =
        Picture::packed(video("RGB", [2, 2], ""), &[1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12]);
    let written = |options: Options, shape: &[usize], strides: &[isize]| {
        let (mut bytes, mut call) = ([0u8; 16], Call::default());
        let (start, data_type) =
            (Pointer::Host(bytes.as_mut_ptr() as usize), Dtype::Uint8.data_type());
        // SAFETY: the bytes hold the first row of each array below.
        call.out = Some(unsafe { Out::array(start, None, data_type, shape, strides) });
        let batch =
            Converter::new(options).unwrap().convert(&[Some(picture.source())], call).unwrap();
        assert_eq!((batch.start(), batch.bytes()), (start, None));
        bytes
    };
    let (chw, hwc) = (Options::default, || options(None, |it| it.layout = Order::Hwc));
    let planar = [1, 4, 7, 10, 2, 5, 8, 11, 3, 6, 9, 12, 0, 0, 0, 0];
    assert_eq!(written(chw(), &[8, 3, 2, 2], &[12, 4, 2, 1]), planar);
    let pitched = [1, 2, 3, 4, 5, 6, 0, 0, 7, 8, 9, 10, 11, 12, 0, 0];
    assert_eq!(written(hwc(), &[2, 2, 3], &[8, 3, 1]), pitched);
    assert_eq!(written(chw(), &[1, 3, 2, 2], &[0, 1, 8, 3]), pitched);
    let spaced = [1, 2, 3, 0, 4, 5, 6, 0, 7, 8, 9, 0, 10, 11, 12, 0];
    assert_eq!(written(hwc(), &[2, 2, 3], &[8, 4, 1]), spaced);
    assert_eq!(written(to_grey(None, Fit::Stretch), &[2, 2], &[3, 1])[..6], [2, 5, 0, 8, 11, 0]);
}

#[test]
fn the_pitch_changes_nothing_in_any_format_at_odd_sizes() {
    for (format, size) in
        PixelFormat::all().iter().flat_map(|it| [[1, 1], [2, 3], [13, 7]].map(|size| (it, size)))
    {
        let pitched = Picture::noise(video(format.name, size, ""), 5);
        let planes = pitched.layout.planes().iter().zip(pitched.format.extents());
        let lines = planes.flat_map(|(plane, extent)| {
            let lines = pitched.bytes[plane.offset..].chunks(plane.stride).take(extent.rows);
            lines.flat_map(|line| &line[..extent.row_bytes])
        });
        let packed = Picture::packed(pitched.format.clone(), &lines.copied().collect::<Vec<_>>());
        for antialias in [false, true] {
            let options = options(Some([5, 9]), |it| it.antialias = antialias);
            let batch = convert(options, &[pitched.source(), packed.source()]).unwrap();
            let (first, second) = batch.bytes().unwrap().split_at(3 * 5 * 9);
            assert_eq!(first, second, "{} of {size:?}", format.name);
        }
    }
}

#[test]
fn caps_are_read_with_types_quotes_and_escapes_and_not_from_within_other_fields() {
    let rgb = |fields| {
        let picture = Picture::noise(video("NV12", [8, 8], fields), 0);
        convert(Options::default(), &[picture.source()]).unwrap().bytes().unwrap().to_vec()
    };
    let plain = rgb(",colorimetry=1:3:5:1,chroma-site=cosited");
    assert_ne!(plain, rgb(",colorimetry=1:3:5:1"));
    assert_ne!(plain, rgb(",chroma-site=cosited"));
    let escaped =
        r#", colorimetry = (string)"1\:3\:5\:1", chroma-site=(string)"h-cosited\+v-cosited""#;
    assert_eq!(plain, rgb(escaped));
    let hidden =
        r#", note="\", colorimetry=bt2020", list={ a, chroma-site=dv }; x, colorimetry=bt709"#;
    assert_eq!(rgb(hidden), rgb(""));
}
