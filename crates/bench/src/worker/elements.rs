//! Each transport's elements, set to their best, and the pipeline that holds one.

use anyhow::{Context, Result, bail, ensure};
use gst::prelude::*;

use super::Stream;
use crate::message::Transport;

const OUR_PLUGIN: &str = "rscudaipc";
pub const CUDA_CAPS: &str = "video/x-raw(memory:CUDAMemory)";

/// The caps of a stream, without its format, size and rate.
pub fn media(stream: &Stream) -> &'static str {
    match (stream.setup.bytes, stream.gpu) {
        (Some(_), _) => "application/octet-stream",
        (None, Some(_)) => CUDA_CAPS,
        (None, None) => "video/x-raw",
    }
}

/// The property that lets our elements take a stream that is no video.
fn media_property(stream: &Stream) -> &'static str {
    if stream.setup.bytes.is_some() { "media=any" } else { "" }
}

/// Loads the plugins ahead of the trials. One that is missing fails the trials that need it.
pub fn load(has_gpu: bool) {
    let ours = gst::Plugin::load_by_name(OUR_PLUGIN);
    if ours.is_err() && has_gpu {
        let _ = gst::Plugin::load_by_name("nvcodec");
    }
}

/// Makes an element, and checks where it came from: two plugins have a `cudaipcsink`.
fn make(plugin: &str, description: &str) -> Result<gst::Element> {
    let element = gst::parse::launch(description)
        .with_context(|| format!("is the {plugin} plugin on GST_PLUGIN_PATH?"))?;
    let maker = element.factory().and_then(|factory| factory.plugin_name()).unwrap_or_default();
    ensure!(maker == plugin, "{description} came from the plugin {maker}, and not {plugin}");
    ensure!(
        plugin != "nvcodec" || gst::Registry::get().find_plugin(OUR_PLUGIN).is_none(),
        "nvcodec is measured only in processes that cannot see {OUR_PLUGIN}: take that out of \
         GStreamer's own directories, and give it on GST_PLUGIN_PATH"
    );
    Ok(element)
}

pub fn sink(stream: &Stream) -> Result<gst::Element> {
    let (setup, address) = (&stream.setup, stream.address.display());
    let nvcodec = |mode| ("nvcodec", format!("cudaipcsink address=\"{address}\" ipc-mode={mode}"));
    let (plugin, description) = match setup.transport {
        Transport::Cudaipc
        | Transport::CudaipcGated
        | Transport::Baseline
        | Transport::RecvAny
        | Transport::Batches
        | Transport::Asyncio => {
            let delivery = if setup.fps.is_some() { "latest" } else { "lossless" };
            let options = format!("delivery={delivery} wait-for-subscribers={}", setup.consumers);
            let media = media_property(stream);
            (OUR_PLUGIN, format!("rscudaipcsink address=\"{address}\" {options} {media}"))
        }
        Transport::NvcodecLegacyCopy | Transport::NvcodecLegacyImport => nvcodec("legacy"),
        Transport::NvcodecMmap => nvcodec("mmap"),
        // Room for the whole pool, so that it never copies.
        Transport::Shmsink => {
            let each = setup.bytes.unwrap_or(setup.size.0 * setup.size.1) * 2;
            let bytes = (super::producer::HOST_POOL + 1) * each;
            ("shm", format!("shmsink socket-path=\"{address}\" shm-size={bytes}"))
        }
        Transport::Unixfdsink => ("unixfd", format!("unixfdsink socket-path=\"{address}\"")),
        Transport::None => ("coreelements", "fakesink".into()),
        Transport::Floor | Transport::FloorGated => bail!("the floor has no elements"),
    };
    make(plugin, &format!("{description} sync=false async=false"))
}

pub fn source(stream: &Stream) -> Result<gst::Element> {
    let (setup, address) = (&stream.setup, stream.address.display());
    let nvcodec =
        |mode| make("nvcodec", &format!("cudaipcsrc address=\"{address}\" io-mode={mode}"));
    match setup.transport {
        Transport::Cudaipc | Transport::Baseline => make(
            OUR_PLUGIN,
            &format!(
                "rscudaipcsrc address=\"{address}\" busy-poll={} {}",
                setup.busy_poll_us,
                media_property(stream)
            ),
        ),
        Transport::CudaipcGated => {
            make(OUR_PLUGIN, &format!("rscudaipcsrc address=\"{address}\" wait-on=gpu"))
        }
        Transport::NvcodecLegacyCopy => nvcodec("copy"),
        Transport::NvcodecLegacyImport | Transport::NvcodecMmap => nvcodec("import"),
        Transport::Shmsink => make("shm", &format!("shmsrc socket-path=\"{address}\" is-live=1")),
        Transport::Unixfdsink => make("unixfd", &format!("unixfdsrc socket-path=\"{address}\"")),
        _ => bail!("this transport has no source element"),
    }
}

/// A pipeline around a transport's element, which stops when dropped.
pub struct Pipeline {
    pub bin: gst::Pipeline,
    element: gst::Element,
    /// A pad with no element, which nothing else keeps alive.
    pub peer: Option<gst::Pad>,
}

impl Pipeline {
    pub fn around(element: &gst::Element, stream: &Stream) -> Result<Self> {
        let bin = gst::Pipeline::new();
        bin.add(element)?;
        stream.gpu.iter().for_each(|gpu| bin.set_context(&gpu.shared));
        Ok(Self { bin, element: element.clone(), peer: None })
    }

    pub fn play(&self) -> Result<()> {
        let outcome = self.bin.set_state(gst::State::Playing);
        self.check()?;
        Ok(outcome.map(drop)?)
    }

    /// Fails if an element has.
    pub fn check(&self) -> Result<()> {
        let message = self.bin.bus().and_then(|bus| bus.pop_filtered(&[gst::MessageType::Error]));
        match message.as_ref().map(|message| message.view()) {
            Some(gst::MessageView::Error(error)) => {
                bail!("{}: {}", error.error(), error.debug().unwrap_or_default())
            }
            _ => Ok(()),
        }
    }

    /// A field of the element's `stats`.
    pub fn counter(&self, name: &str) -> Result<u64> {
        Ok(self.element.property::<gst::Structure>("stats").get(name)?)
    }
}

impl Drop for Pipeline {
    fn drop(&mut self) {
        let _ = self.bin.set_state(gst::State::Null);
    }
}
