//! What waits for one subscriber, in order.

use std::collections::VecDeque;
use std::sync::Arc;

use super::{Announcement, Offer};
use crate::limits;

#[derive(Clone)]
pub enum Entry {
    Frame(Arc<Offer>),
    Event(Arc<Announcement>),
    End,
}

#[derive(Default)]
pub struct Backlog {
    entries: VecDeque<Entry>,
    frames: usize,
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

    /// Whether it holds as many events as it may.
    pub fn is_full(&self) -> bool {
        self.entries.len() > limits::QUEUED_EVENTS || self.event_bytes > limits::QUEUED_BYTES
    }

    pub fn push(&mut self, entry: Entry) {
        match &entry {
            Entry::Frame(_) => self.frames += 1,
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
            Entry::Frame(_) => self.frames -= 1,
            Entry::Event(event) => self.event_bytes -= event.bytes.len(),
            Entry::End => {}
        }
        Some(entry)
    }

    /// Takes out the oldest frame.
    pub fn take_frame(&mut self) -> Option<Arc<Offer>> {
        let index = self.entries.iter().position(|entry| matches!(entry, Entry::Frame(_)))?;
        match self.remove(index)? {
            Entry::Frame(offer) => Some(offer),
            _ => None,
        }
    }

    /// Discards the oldest event that is not among the stream's present `sticky` ones, and tells
    /// whether there was one.
    pub fn discard_event(&mut self, sticky: &[Arc<Announcement>]) -> bool {
        let is_expendable = |entry: &Entry| match entry {
            Entry::Frame(_) => false,
            Entry::Event(event) => !sticky.iter().any(|current| Arc::ptr_eq(current, event)),
            Entry::End => true,
        };
        self.entries.iter().position(is_expendable).and_then(|index| self.remove(index)).is_some()
    }
}
