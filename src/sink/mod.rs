//! `cudaipcsink`: publishes frames to any number of other processes.

mod clock;
mod imp;
mod intake;
mod negotiation;
mod report;
mod settings;
mod waits;

glib::wrapper! {
    pub struct CudaIpcSink(ObjectSubclass<imp::CudaIpcSink>)
        @extends gst_base::BaseSink, gst::Element, gst::Object;
}

static CAT: std::sync::LazyLock<gst::DebugCategory> = std::sync::LazyLock::new(|| {
    gst::DebugCategory::new("rscudaipcsink", gst::DebugColorFlags::empty(), Some("CUDA IPC sink"))
});
