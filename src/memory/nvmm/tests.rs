use super::*;

fn wrapped(fields: &str, release: Release, owner: Arc<()>) -> (gst::Buffer, VideoCaps) {
    crate::text::tests::init();
    let caps = format!("video/x-raw(memory:NVMM),width=64,height=48,{fields}");
    let video = VideoCaps::from_caps(&caps.parse().unwrap()).unwrap();
    let layout = video.default_layout();
    (wrap(&video, release, 0, 0x1000, &layout, owner).unwrap(), video)
}

fn surface(buffer: &gst::Buffer) -> *const Surface {
    batch_of(buffer).unwrap().0.surfaces as *const Surface
}

#[test]
fn a_copy_of_a_descriptor_has_its_own_surface_and_keeps_the_pixels() {
    for is_deep in [false, true] {
        let owner = Arc::new(());
        let (original, video) = wrapped("format=RGBA", Release::Since8, owner.clone());
        let mut copy = if is_deep { original.copy_deep().unwrap() } else { original.copy() };
        drop(copy.make_mut().map_writable().unwrap());
        assert_ne!(surface(&copy), surface(&original));
        let described = describe(&original, &video).unwrap();
        drop(original);
        assert_eq!((describe(&copy, &video).unwrap(), Arc::strong_count(&owner)), (described, 2));
        drop(copy);
        assert_eq!(Arc::strong_count(&owner), 1);
    }
}

#[test]
fn the_color_format_is_the_nearest_that_the_release_knows() {
    for (fields, before_8, since_8) in [
        ("format=NV12,colorimetry=bt709", 33, 33),
        ("format=Y444,colorimetry=bt709", 18, 72),
        ("format=Y444,colorimetry=bt2020", 18, 74),
        ("format=UYVY,colorimetry=1:3:5:1", 11, 90),
        ("format=GRAY8,colorimetry=1:4:0:0", 1, 88),
    ] {
        let color_format = |release| {
            let (buffer, _) = wrapped(fields, release, Arc::default());
            // SAFETY: the surface lives as long as the buffer.
            unsafe { (*surface(&buffer)).color_format }
        };
        assert_eq!(
            [Release::Before8, Release::Since8].map(color_format),
            [before_8, since_8],
            "{fields}"
        );
    }
}
