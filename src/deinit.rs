//! Noticing `gst_deinit`. Loans outlive the elements, and after it no buffer can be freed.
//!
//! GStreamer has no hook for that, but it drops the registered allocators before its metas. The
//! registry goes earlier still, unless a language binding has a reference to it.

use std::sync::Once;

use gst::subclass::prelude::*;

pub fn watch() {
    // A second one would replace the first, which would look like the end.
    static REGISTERED: Once = Once::new();
    REGISTERED.call_once(|| gst::Allocator::register(WatchImp::NAME, glib::Object::new::<Watch>()));
}

glib::wrapper! {
    /// It allocates nothing.
    pub struct Watch(ObjectSubclass<WatchImp>) @extends gst::Allocator, gst::Object;
}

#[derive(Default)]
pub struct WatchImp;

#[glib::object_subclass]
impl ObjectSubclass for WatchImp {
    const NAME: &str = "GstRsCudaIpcDeinitWatch";
    type Type = Watch;
    type ParentType = gst::Allocator;
}

impl ObjectImpl for WatchImp {
    fn dispose(&self) {
        // The debug categories are about to be freed.
        log::set_max_level(log::LevelFilter::Off);
        cudaipc::unstable::prepare_for_exit();
    }
}

impl GstObjectImpl for WatchImp {}
// SAFETY: it has no memory to answer for.
unsafe impl AllocatorImpl for WatchImp {}
