//! The frames that a late joiner starts with: the newest, and those that it needs to decode it.

use std::sync::Arc;

use super::PublishedFrame;
use crate::limits;

#[derive(Default)]
pub struct Recent {
    /// From a key frame on.
    frames: Vec<Arc<PublishedFrame>>,
    /// The same in small buffers.
    weight: u32,
}

impl Recent {
    pub fn frames(&self) -> &[Arc<PublishedFrame>] {
        &self.frames
    }

    /// Adds the newest frame. Those that are no use any more go to `to_drop`.
    pub fn push(&mut self, frame: Arc<PublishedFrame>, to_drop: &mut Vec<Arc<PublishedFrame>>) {
        let is_media = frame.format.as_media().is_some();
        // A key frame may come in several buffers, which have one time.
        let continues = self.frames.last().is_some_and(|last| {
            let is_same_picture = !last.is_delta && last.time.time == frame.time.time;
            is_media && (frame.is_delta || is_same_picture) && last.sequence + 1 == frame.sequence
        });
        let weight = frame.format.weight();
        if !continues || self.weight + weight > limits::GROUP_BUFFERS {
            self.clear(to_drop);
        }
        if frame.is_scarce || (frame.is_delta && self.frames.is_empty()) {
            to_drop.push(frame);
        } else {
            self.weight += weight;
            self.frames.push(frame);
        }
    }

    pub fn clear(&mut self, to_drop: &mut Vec<Arc<PublishedFrame>>) {
        to_drop.append(&mut self.frames);
        self.weight = 0;
    }
}
