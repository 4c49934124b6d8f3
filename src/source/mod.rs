/**
 * SECTION:element-rscudaipcsrc
 * @see_also: rscudaipcsink
 *
 * Receives the video frames that another process publishes, on the GPU or in host memory, with no
 * copy. If they do not fit the caps that follow it, it converts and scales them. It may start
 * before its publisher, and waits for the next one after a crash.
 *
 * ## Example launch line
 * ```bash
 * gst-launch-1.0 videotestsrc is-live=true ! rscudaipcsink address=/tmp/cam0 &
 * gst-launch-1.0 rscudaipcsrc address=/tmp/cam0 ! videoconvert ! autovideosink
 * ```
 */
pub(crate) mod conversion;
mod deepstream;
mod downstream;
mod imp;
mod media;
mod mux;
mod offers;
mod output;
mod report;
mod settings;
mod stream;
mod task;
pub(crate) mod timeline;

glib::wrapper! {
    pub struct CudaIpcSrc(ObjectSubclass<imp::CudaIpcSrc>)
        @extends gst_base::PushSrc, gst_base::BaseSrc, gst::Element, gst::Object,
        @implements gst::URIHandler;
}

static CAT: std::sync::LazyLock<gst::DebugCategory> = std::sync::LazyLock::new(|| {
    gst::DebugCategory::new("rscudaipcsrc", gst::DebugColorFlags::empty(), Some("CUDA IPC source"))
});
