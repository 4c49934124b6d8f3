//! Values that a caller caches on a region.

use std::any::Any;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::janitor::Deferred;

/// At most one value of each type, dropped in the background.
pub(crate) struct Attachments(Deferred<Mutex<Vec<Arc<dyn Any + Send + Sync>>>>);

impl Attachments {
    pub fn new() -> Self {
        Self(Deferred::new(Mutex::default()))
    }

    pub fn get<T: Any + Default + Send + Sync>(&self) -> Arc<T> {
        let mut values = self.0.lock();
        values.iter().find_map(|value| value.clone().downcast().ok()).unwrap_or_else(|| {
            let value = Arc::<T>::default();
            values.push(value.clone());
            value
        })
    }
}
