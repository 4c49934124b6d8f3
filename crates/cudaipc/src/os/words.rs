//! Words in shared pages, by which one process signals to another.

use std::sync::atomic::{AtomicU32, Ordering, fence};

use super::Pages;

impl Pages {
    /// The 32-bit word at `index`. Whatever was written before that word is visible afterwards.
    pub(crate) fn word(&self, index: u32) -> Option<u32> {
        if index as usize >= self.len() / size_of::<u32>() {
            return None;
        }
        // SAFETY: the word is aligned and inside the mapping, and a relaxed load is the one atomic
        // operation that is sound on read-only pages.
        let word = unsafe { AtomicU32::from_ptr(self.as_ptr().cast::<u32>().add(index as usize)) }
            .load(Ordering::Relaxed);
        fence(Ordering::Acquire);
        Some(word)
    }

    /// Sets the word at `index`, which must lie in pages that we created.
    pub(crate) fn set_word(&self, index: u32, value: u32) {
        assert!((index as usize) < self.len() / size_of::<u32>());
        // SAFETY: the word is aligned and inside the mapping.
        unsafe { AtomicU32::from_ptr(self.as_ptr().cast::<u32>().add(index as usize)) }
            .store(value, Ordering::Release);
    }
}
