//! Sharing the pipeline's `GstCudaContext`. With a context of our own, other elements would copy
//! through system memory.

use std::sync::Mutex;

use cudaipc::cuda::Device;
use gst::prelude::*;

use super::gstcuda::CudaContext;
use crate::bus::Result;

const CONTEXT_TYPE: &str = "gst.cuda.context";

/// The contexts that an element has been offered or has made, one for each GPU.
#[derive(Default)]
pub struct Contexts(Mutex<Vec<CudaContext>>);

impl Contexts {
    /// For `ElementImpl::set_context`.
    pub fn offer(&self, context: &gst::ContextRef) {
        if context.context_type() == CONTEXT_TYPE
            && let Ok(object) = context.structure().get::<gst::Object>(CONTEXT_TYPE)
            && let Ok(context) = CudaContext::adopt(object)
            && self.find(Some(context.core.device())).is_none()
        {
            self.0.lock().unwrap().push(context);
        }
    }

    fn find(&self, device: Option<Device>) -> Option<CudaContext> {
        let suits = |it: &&CudaContext| device.is_none_or(|device| it.core.device() == device);
        self.0.lock().unwrap().iter().find(suits).cloned()
    }

    /// Answers a context query, if we have the answer.
    pub fn answer(&self, query: &mut gst::query::Context) -> bool {
        let context = self.find(None).filter(|_| query.context_type() == CONTEXT_TYPE);
        context.map(|context| query.set_context(&to_gst(&context))).is_some()
    }

    /// The pipeline's context on `device`, or on any GPU. This asks the neighbour behind `pad`,
    /// then the application, and last makes one and tells both.
    pub fn ensure(&self, pad: &gst::Pad, device: Option<Device>) -> Result<CudaContext> {
        if let Some(context) = self.find(device) {
            return Ok(context);
        }
        let element = pad.parent_element().ok_or(gst::FlowError::Flushing)?;
        let mut query = gst::query::Context::new(CONTEXT_TYPE);
        if pad.peer_query(&mut query) {
            query.context().into_iter().for_each(|context| self.offer(context));
        }
        if self.find(device).is_none() {
            let _ = element.post_message(
                gst::message::NeedContext::builder(CONTEXT_TYPE).src(&element).build(),
            );
        }
        if let Some(context) = self.find(device) {
            return Ok(context);
        }

        let context = CudaContext::create(device.map_or_else(|| Device::with_ordinal(0), Ok)?)?;
        element.set_context(&to_gst(&context));
        let _ = element.post_message(
            gst::message::HaveContext::builder(to_gst(&context)).src(&element).build(),
        );
        Ok(self.find(device).unwrap_or(context))
    }

    pub fn clear(&self) {
        self.0.lock().unwrap().clear();
    }
}

fn to_gst(context: &CudaContext) -> gst::Context {
    let mut shared = gst::Context::new(CONTEXT_TYPE, true);
    let structure = shared.get_mut().expect("it is new").structure_mut();
    // Readers ask for the exact type.
    let value = context.object.to_value().transform_with_type(context.object.type_());
    let value = value.ok().and_then(|value| value.try_into_send_value::<gst::Object>().ok());
    structure.set_value(CONTEXT_TYPE, value.expect("an object has its own type"));
    structure.set("cuda-device-id", context.core.device().ordinal());
    shared
}

/// The GPU that `cuda-device-id` names, unless it leaves the choice open.
pub fn chosen_device(id: i32) -> Result<Option<Device>> {
    Ok(u32::try_from(id).ok().map(Device::with_ordinal).transpose()?)
}
