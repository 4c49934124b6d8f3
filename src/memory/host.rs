//! Presents host regions as system memory whose copies are in regions too.
//!
//! GStreamer copies each picture that a decoder keeps mapped as a reference, before any sink sees
//! it. If that copy were plain memory, the sink would have to make a second.

use std::sync::{Arc, OnceLock};

use cudaipc::unstable::Supply;
use cudaipc::{Allocator, Layout, Lease};
use glib::translate::*;
use gst::ffi::GstMemory;
use gst::prelude::*;
use gst::subclass::prelude::*;

#[repr(C)]
struct HostMemory {
    memory: GstMemory,
    start: *mut u8,
    /// A part of another memory has none, and keeps that memory instead.
    _lease: Option<Lease>,
}

glib::wrapper! {
    pub struct HostAllocator(ObjectSubclass<HostAllocatorImp>) @extends gst::Allocator, gst::Object;
}

impl HostAllocator {
    /// The CPU must be able to reach the memory of `allocator`.
    pub fn new(supply: Arc<Supply>, allocator: Allocator) -> Self {
        let this = glib::Object::new::<Self>();
        this.imp().0.get_or_init(|| (supply, allocator));
        this
    }

    pub fn memory(&self, size: usize) -> cudaipc::Result<gst::Memory> {
        let (supply, allocator) = self.imp().0.get().expect("`new` has set it");
        let mut lease = supply.lease_as(allocator.clone(), Layout::default(), size)?;
        let start = lease.bytes_mut().expect("the CPU can reach it").as_mut_ptr();
        let (allocator, parent) =
            (self.upcast_ref::<gst::Allocator>().as_ptr(), std::ptr::null_mut());
        // SAFETY: the structure is plain data until it is initialized, and the lease has `size` bytes.
        unsafe {
            let memory = HostMemory { memory: std::mem::zeroed(), start, _lease: Some(lease) };
            let memory = Box::into_raw(Box::new(memory)).cast();
            gst::ffi::gst_memory_init(memory, 0, allocator, parent, size, 0, 0, size);
            Ok(from_glib_full(memory))
        }
    }
}

unsafe extern "C" fn map(memory: *mut GstMemory, _: usize, _: u32) -> glib::ffi::gpointer {
    // SAFETY: all memory of this allocator is a `HostMemory`.
    unsafe { (*memory.cast::<HostMemory>()).start.cast() }
}

unsafe extern "C" fn unmap(_: *mut GstMemory) {}

unsafe extern "C" fn share(whole: *mut GstMemory, skip: isize, len: isize) -> *mut GstMemory {
    // SAFETY: as in `map`, and the part holds a reference to the memory that has the lease.
    unsafe {
        let HostMemory {
            memory: GstMemory { allocator, parent, maxsize, offset, size, .. },
            start,
            ..
        } = *whole.cast();
        let flags = (*whole).mini_object.flags | gst::ffi::GST_MEMORY_FLAG_READONLY;
        let parent = if parent.is_null() { whole } else { parent };
        let size = usize::try_from(len).unwrap_or(size.wrapping_sub_signed(skip));
        let part = HostMemory { memory: std::mem::zeroed(), start, _lease: None };
        let (part, offset) =
            (Box::into_raw(Box::new(part)).cast(), offset.wrapping_add_signed(skip));
        gst::ffi::gst_memory_init(part, flags, allocator, parent, maxsize, 0, offset, size);
        part
    }
}

#[derive(Default)]
pub struct HostAllocatorImp(OnceLock<(Arc<Supply>, Allocator)>);

#[glib::object_subclass]
impl ObjectSubclass for HostAllocatorImp {
    const NAME: &str = "GstRsCudaIpcHostAllocator";
    type Type = HostAllocator;
    type ParentType = gst::Allocator;
}

impl ObjectImpl for HostAllocatorImp {
    fn constructed(&self) {
        self.parent_constructed();
        // SAFETY: these fields are for subclasses to set, and nobody else has the object yet.
        let raw = unsafe { &mut *self.obj().upcast_ref::<gst::Allocator>().as_ptr() };
        raw.mem_map = Some(map);
        raw.mem_unmap = Some(unmap);
        raw.mem_share = Some(share);
        raw.mem_type = c"CudaIpcHost".as_ptr();
    }
}

impl GstObjectImpl for HostAllocatorImp {}

// SAFETY: it frees only the boxes that `memory` and `share` made.
unsafe impl AllocatorImpl for HostAllocatorImp {
    /// GStreamer calls this for a copy, and does not expect it to fail.
    unsafe fn alloc(&self, size: usize, params: &gst::AllocationParams) -> *mut GstMemory {
        let is_plain = params.prefix() == 0 && params.padding() == 0;
        match is_plain.then(|| self.obj().memory(size)) {
            Some(Ok(memory)) => memory.into_glib_ptr(),
            _ => gst::Memory::with_size_and_params(size, params).into_glib_ptr(),
        }
    }

    unsafe fn free(&self, memory: *mut GstMemory) {
        // SAFETY: this is such a box, and its last reference has gone.
        drop(unsafe { Box::from_raw(memory.cast::<HostMemory>()) });
    }
}
