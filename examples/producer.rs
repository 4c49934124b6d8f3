//! A GStreamer application that shares what a pipeline makes, with the plugin linked in.
//!
//! ```text
//! cargo run --example producer -- /tmp/cam0 'filesrc location=clip.mp4 ! parsebin ! nvh264dec'
//! ```

use std::env;
use std::error::Error;

use gst::prelude::*;

fn main() -> Result<(), Box<dyn Error>> {
    let mut arguments = env::args().skip(1);
    let address = arguments.next().ok_or("usage: producer ADDRESS [PIPELINE]")?;
    let upstream = arguments.next().unwrap_or("videotestsrc num-buffers=90".into());

    gst::init()?;
    gstrscudaipc::plugin_register_static()?;
    let pipeline = gst::parse::launch(&format!("{upstream} ! rscudaipcsink name=share"))?;
    let sink = pipeline.downcast_ref::<gst::Bin>().and_then(|bin| bin.by_name("share"));
    let sink = sink.ok_or("the pipeline has no sink")?;
    sink.set_property("address", address);
    sink.set_property("wait-for-subscribers", 1u32);

    // If it cannot start, the reason is on the bus.
    let _ = pipeline.set_state(gst::State::Playing);
    let bus = pipeline.bus().ok_or("the pipeline has no bus")?;
    let last = bus.timed_pop_filtered(None, &[gst::MessageType::Eos, gst::MessageType::Error]);
    let stats = sink.property::<gst::Structure>("stats");
    pipeline.set_state(gst::State::Null)?;

    if let Some(gst::MessageView::Error(message)) = last.as_ref().map(|message| message.view()) {
        return Err(message.error().to_string().into());
    }
    println!("{stats}");
    Ok(())
}
