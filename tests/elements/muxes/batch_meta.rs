//! `NvDsBatchMeta`, through NVIDIA's own libraries.

use std::ptr::null_mut;
use std::sync::LazyLock;

use libloading::Library;

use crate::support::native::{Pointer, call, get, set};

// SAFETY: it has no initializers with preconditions.
pub static NVDS: LazyLock<Library> =
    LazyLock::new(|| unsafe { Library::new("libnvdsgst_meta.so") }.unwrap());

/// The items of the `GList` at that offset.
///
/// # Safety
/// There must be one.
pub unsafe fn list(base: Pointer, offset: usize) -> Vec<Pointer> {
    // SAFETY: a link is null or points to a node.
    unsafe {
        let first = get::<*const glib::ffi::GList>(base, offset).as_ref();
        std::iter::successors(first, |node| node.next.as_ref()).map(|node| node.data).collect()
    }
}

pub fn batch_of(buffer: &gst::BufferRef) -> Option<Pointer> {
    let raw = buffer.as_mut_ptr().cast();
    // SAFETY: that is its signature.
    let batch = unsafe { call!(NVDS, gst_buffer_get_nvds_batch_meta(raw => Pointer) -> Pointer) };
    (!batch.is_null()).then_some(batch)
}

pub fn add_batch(buffer: &mut gst::BufferRef, frames: u32) -> Pointer {
    // SAFETY: those are the signatures and offsets.
    unsafe {
        let batch = call!(NVDS, nvds_create_batch_meta(frames => u32) -> Pointer);
        let copy = *NVDS.get::<Pointer>("nvds_batch_meta_copy_func").unwrap();
        let release = *NVDS.get::<Pointer>("nvds_batch_meta_release_func").unwrap();
        let meta = call!(NVDS, gst_buffer_add_nvds_meta(
            buffer.as_mut_ptr().cast() => Pointer, batch => Pointer, null_mut() => Pointer,
            copy => Pointer, release => Pointer
        ) -> Pointer);
        set(meta, 32, 4097i32);
        batch
    }
}

/// An `NvDsFrameMeta`, which lives as long as its buffer.
#[derive(Clone, Copy)]
pub struct Frame(pub Pointer);

/// An object's label, box and class, with the labels that classifiers gave it.
pub type Object = (String, [f32; 4], i32, Vec<String>);

pub fn frames(buffer: &gst::BufferRef) -> Vec<Frame> {
    // SAFETY: that is the list of frames.
    unsafe { list(batch_of(buffer).expect("it has a batch meta"), 96) }
        .into_iter()
        .map(Frame)
        .collect()
}

impl Frame {
    /// Its pad's index and its source id.
    pub fn source(self) -> (u32, u32) {
        // SAFETY: those are the offsets.
        unsafe { (get(self.0, 40), get(self.0, 72)) }
    }

    pub fn objects(self) -> Vec<Object> {
        // SAFETY: those are the offsets.
        unsafe {
            let text = |base: Pointer, offset| {
                std::ffi::CStr::from_ptr(base.byte_add(offset).cast()).to_str().unwrap().to_owned()
            };
            let object = |it| {
                let labels = list(it, 472).into_iter().flat_map(|classifier| list(classifier, 48));
                (text(it, 344), get(it, 104), get(it, 52), labels.map(|it| text(it, 44)).collect())
            };
            list(self.0, 104).into_iter().map(object).collect()
        }
    }

    /// Adds a red bus, as a detector and a classifier would.
    pub fn detect(self, rectangle: [f32; 4]) {
        // SAFETY: those are the signatures and offsets.
        unsafe {
            let batch: Pointer = get(self.0, 0);
            let object = call!(NVDS, nvds_acquire_obj_meta_from_pool(batch => Pointer) -> Pointer);
            set(object, 56, u64::MAX);
            set(object, 104, rectangle);
            set(object, 344, *b"bus\0");
            call!(NVDS, nvds_add_obj_meta_to_frame(
                self.0 => Pointer, object => Pointer, null_mut() => Pointer
            ));
            let class =
                call!(NVDS, nvds_acquire_classifier_meta_from_pool(batch => Pointer) -> Pointer);
            let label =
                call!(NVDS, nvds_acquire_label_info_meta_from_pool(batch => Pointer) -> Pointer);
            set(label, 44, *b"red\0");
            call!(NVDS, nvds_add_label_info_meta_to_classifier(class => Pointer, label => Pointer));
            call!(NVDS, nvds_add_classifier_meta_to_object(object => Pointer, class => Pointer));
        }
    }
}
