//! `cudaipcsrc`: receives the frames that another process publishes.

mod downstream;
mod imp;
mod offers;
mod output;
mod report;
mod settings;
mod stream;
mod timeline;
mod unlock;

glib::wrapper! {
    pub struct CudaIpcSrc(ObjectSubclass<imp::CudaIpcSrc>)
        @extends gst_base::PushSrc, gst_base::BaseSrc, gst::Element, gst::Object,
        @implements gst::URIHandler;
}

static CAT: std::sync::LazyLock<gst::DebugCategory> = std::sync::LazyLock::new(|| {
    gst::DebugCategory::new("rscudaipcsrc", gst::DebugColorFlags::empty(), Some("CUDA IPC source"))
});
