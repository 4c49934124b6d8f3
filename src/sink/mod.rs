/**
 * SECTION:element-rscudaipcsink
 * @see_also: rscudaipcsrc
 *
 * Publishes video frames, on the GPU or in host memory, to any number of other processes with no
 * copy. Subscribers may join, stall and leave while it plays.
 *
 * ## Example launch line
 * ```bash
 * gst-launch-1.0 videotestsrc is-live=true ! rscudaipcsink address=/tmp/cam0 &
 * gst-launch-1.0 rscudaipcsrc address=/tmp/cam0 ! videoconvert ! autovideosink
 * ```
 */
mod batch;
mod clock;
mod failure;
mod imp;
mod in_step;
mod intake;
mod media;
mod negotiation;
mod report;
mod run;
mod settings;
mod waits;

glib::wrapper! {
    pub struct CudaIpcSink(ObjectSubclass<imp::CudaIpcSink>)
        @extends gst_base::BaseSink, gst::Element, gst::Object;
}

static CAT: std::sync::LazyLock<gst::DebugCategory> = std::sync::LazyLock::new(|| {
    gst::DebugCategory::new("rscudaipcsink", gst::DebugColorFlags::empty(), Some("CUDA IPC sink"))
});
