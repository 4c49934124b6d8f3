//! The surface arrays that the source copies frames into on Jetson.

use std::sync::Arc;

use cudaipc::View;
use cudaipc::cuda::Context;
use cudaipc::unstable::surface::{Release, Surface, SurfaceArray};

use super::nvmm;
use crate::bus::{Error, Result};
use crate::caps::VideoCaps;

/// The most surfaces that are kept while no buffer uses them.
const MOST_SPARE: usize = 4;

/// It grows on demand. A surface is spare once the pool has the only reference to it.
pub struct SurfacePool {
    context: Context,
    surfaces: Vec<Arc<SurfaceArray>>,
}

impl SurfacePool {
    pub fn new(context: &Context) -> Self {
        Self { context: context.clone(), surfaces: Vec::new() }
    }

    /// A buffer to copy into, and its planes.
    pub fn acquire(&mut self, video: &VideoCaps) -> Result<(gst::Buffer, View)> {
        let mut spare = 0;
        self.surfaces.retain_mut(|it| {
            let is_spare = Arc::get_mut(it).is_some();
            spare += usize::from(is_spare);
            !is_spare || spare <= MOST_SPARE
        });
        let known = self.surfaces.iter_mut().position(|it| Arc::get_mut(it).is_some());
        if known.is_none() {
            let size = [video.info.width(), video.info.height()];
            let format = nvmm::color_format(&video.info, Release::installed())?;
            let surface = SurfaceArray::new(&self.context, size, format, Surface::PITCH_LINEAR)?;
            self.surfaces.push(Arc::new(surface));
        }
        let surface = &self.surfaces[known.unwrap_or(self.surfaces.len() - 1)];
        let descriptor = surface.descriptor();
        let fits = descriptor.surface.planes.hold(video.format.extents());
        let view = surface.mapping().view().filter(|_| fits).ok_or_else(|| {
            Error::Format(format!(
                "CUDA cannot write {} into a surface array; ask for NV12 or RGBA of an even size, \
                 or for {}={}",
                video.format,
                nvmm::MEMORY_TYPE,
                nvmm::DEVICE_MEMORY
            ))
        })?;
        Ok((nvmm::buffer(descriptor, surface.clone()), view))
    }
}
