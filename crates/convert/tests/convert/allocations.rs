use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use cudaipc_convert::{Call, Converter, Destination, Fit, PictureConverter, Row};

use crate::{Picture, options, video};

thread_local!(static ALLOCATED: Cell<usize> = const { Cell::new(0) });

/// Counts the bytes that each thread allocates.
struct Counting;

// SAFETY: the system's allocator does the work.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATED.set(ALLOCATED.get() + layout.size());
        // SAFETY: passed on to the caller.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, start: *mut u8, layout: Layout) {
        // SAFETY: passed on to the caller.
        unsafe { System.dealloc(start, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

/// The bytes that a second call allocates.
fn in_steady_state(mut work: impl FnMut()) -> usize {
    work();
    let before = ALLOCATED.get();
    work();
    ALLOCATED.get() - before
}

#[test]
fn a_batch_allocates_only_its_list_of_rows_and_a_picture_nothing() {
    let nv12 = Picture::noise(video("NV12", [320, 180], ""), 3);
    let rgb = Picture::noise(video("RGB", [99, 140], ""), 0);
    let sources = [Some(nv12.source()), None, Some(rgb.source())];
    let mut converter =
        Converter::new(options(Some([64, 64]), |it| it.fit = Fit::Letterbox)).unwrap();
    let allocated = in_steady_state(|| {
        drop(converter.convert(&sources, Call::default()).unwrap());
        drop(converter.convert(&sources[..1], Call::default()).unwrap());
    });
    assert_eq!(allocated, 3 * size_of::<Row>());

    let (mut converter, mut to) = (PictureConverter::new(true), nv12.clone());
    let allocated = in_steady_state(|| {
        let destination = Destination::from_bytes(&to.format, &to.layout, &mut to.bytes).unwrap();
        converter.convert(&rgb.source(), destination, None).unwrap();
    });
    assert_eq!(allocated, 0);
}
