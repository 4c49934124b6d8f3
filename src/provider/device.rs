//! A stream as a device.

use std::sync::OnceLock;

use cudaipc::{Address, MemoryKind, PublisherStats};
use gst::prelude::*;
use gst::subclass::prelude::*;

use super::CAT;
use crate::caps::{self, Feature};
use crate::enums::Media;
use crate::source::CudaIpcSrc;
use crate::text;

const RAW_VIDEO: &str = "video/x-raw";

/// All that a device says of its stream.
#[derive(Clone, Debug, PartialEq)]
pub struct Description {
    address: Address,
    pub class: &'static str,
    caps: gst::Caps,
    media: Media,
    /// `None` before the first frame.
    memory: Option<MemoryKind>,
}

impl Description {
    /// `None` for a stream that is neither video nor sound, such as one of tensors. One with no frame
    /// yet is taken for raw video.
    pub fn new(address: &Address, stats: &PublisherStats) -> Option<Self> {
        let name = stats.format.split([',', ';']).next().filter(|name| !name.is_empty());
        let name = name.unwrap_or(RAW_VIDEO);
        let class = match name.split_once('/')?.0 {
            "video" | "image" => "Video/Source",
            "audio" => "Audio/Source",
            _ => return None,
        };
        let media = if name == RAW_VIDEO { Media::Video } else { Media::Any };
        let caps = if stats.format.is_empty() {
            caps::available()
        } else {
            // A report cuts very long caps short.
            let own = text::parse_caps(&stats.format).or_else(|| text::parse_caps(name))?;
            let is_on_gpu = stats.memory.is_some_and(MemoryKind::is_on_gpu);
            let is_offered = |it: &Feature| {
                *it == Feature::System || (is_on_gpu && media == Media::Video && it.is_available())
            };
            Feature::ALL.into_iter().filter(is_offered).map(|it| it.apply(&own)).collect()
        };
        Some(Self { address: address.clone(), class, caps, media, memory: stats.memory })
    }

    pub fn lacks_format(&self) -> bool {
        self.memory.is_none()
    }

    pub fn to_device(&self) -> gst::Device {
        let properties = gst::Structure::builder("cudaipc-stream")
            .field("device.api", "cudaipc")
            .field("cudaipc.address", self.address.as_str())
            .field("cudaipc.memory", self.memory.map_or("none", MemoryKind::name))
            .build();
        let device: Device = glib::Object::builder()
            .property("display-name", self.address.to_string())
            .property("device-class", self.class)
            .property("caps", &self.caps)
            .property("properties", properties)
            .build();
        device.imp().0.get_or_init(|| self.clone());
        device.upcast()
    }
}

glib::wrapper! {
    pub struct Device(ObjectSubclass<DeviceImp>) @extends gst::Device, gst::Object;
}

#[derive(Default)]
pub struct DeviceImp(OnceLock<Description>);

#[glib::object_subclass]
impl ObjectSubclass for DeviceImp {
    const NAME: &str = "GstRsCudaIpcDevice";
    type Type = Device;
    type ParentType = gst::Device;
}

impl ObjectImpl for DeviceImp {}
impl GstObjectImpl for DeviceImp {}

impl DeviceImpl for DeviceImp {
    fn create_element(&self, name: Option<&str>) -> Result<gst::Element, gst::LoggableError> {
        let source = gst::ElementFactory::make("rscudaipcsrc").name_if_some(name).build()?;
        self.reconfigure_element(&source).map(|()| source)
    }

    fn reconfigure_element(&self, element: &gst::Element) -> Result<(), gst::LoggableError> {
        let Some(stream) = self.0.get().filter(|_| element.is::<CudaIpcSrc>()) else {
            return Err(gst::loggable_error!(CAT, "only rscudaipcsrc can read a stream"));
        };
        if stream.media == Media::Any {
            element.set_property("media", Media::Any);
        }
        element.set_property("address", stream.address.as_str());
        Ok(())
    }
}
