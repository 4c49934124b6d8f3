//! What waits for one subscriber, in order.

use std::collections::VecDeque;
use std::sync::Arc;

use super::{PublishedEvent, PublishedFrame};
use crate::limits;

#[derive(Clone)]
pub enum Entry {
    /// With how many frames before it were omitted.
    Frame(Arc<PublishedFrame>, u64),
    Event(Arc<PublishedEvent>),
    End,
}

#[derive(Default)]
pub struct Backlog {
    entries: VecDeque<Entry>,
    frames: usize,
    /// Those frames, in small buffers.
    pub weight: u32,
    event_bytes: usize,
}

impl Backlog {
    pub fn front(&self) -> Option<&Entry> {
        self.entries.front()
    }

    pub fn has_frame(&self) -> bool {
        self.frames > 0
    }

    pub fn has_end(&self) -> bool {
        self.entries.iter().any(|entry| matches!(entry, Entry::End))
    }

    /// Whether it holds more than `factor` times the limit on events.
    pub fn exceeds(&self, factor: usize) -> bool {
        self.entries.len() - self.frames > factor * limits::QUEUED_EVENTS
            || self.event_bytes > factor * limits::QUEUED_BYTES
    }

    pub fn push(&mut self, entry: Entry) {
        match &entry {
            Entry::Frame(frame, _) => {
                self.frames += 1;
                self.weight += frame.format.weight();
            }
            Entry::Event(event) => self.event_bytes += event.bytes.len(),
            Entry::End => {}
        }
        self.entries.push_back(entry);
    }

    pub fn pop(&mut self) -> Option<Entry> {
        self.remove(0)
    }

    fn remove(&mut self, index: usize) -> Option<Entry> {
        let entry = self.entries.remove(index)?;
        match &entry {
            Entry::Frame(frame, _) => {
                self.frames -= 1;
                self.weight -= frame.format.weight();
            }
            Entry::Event(event) => self.event_bytes -= event.bytes.len(),
            Entry::End => {}
        }
        Some(entry)
    }

    /// Takes out the oldest frame.
    pub fn take_frame(&mut self) -> Option<Arc<PublishedFrame>> {
        let index = self.entries.iter().position(|entry| matches!(entry, Entry::Frame(..)))?;
        match self.remove(index)? {
            Entry::Frame(frame, _) => Some(frame),
            _ => None,
        }
    }

    /// Discards the oldest event that is not among the stream's present `sticky` ones, and tells
    /// whether there was one.
    pub fn discard_event(&mut self, sticky: &[Arc<PublishedEvent>]) -> bool {
        let is_expendable = |entry: &Entry| match entry {
            Entry::Frame(..) => false,
            Entry::Event(event) => !sticky.iter().any(|current| Arc::ptr_eq(current, event)),
            Entry::End => true,
        };
        self.entries.iter().position(is_expendable).and_then(|index| self.remove(index)).is_some()
    }
}
