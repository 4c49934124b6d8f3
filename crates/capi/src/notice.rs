//! News that stops nothing.

use std::ffi::{c_char, c_void};
use std::sync::{Arc, PoisonError, RwLock};

use cudaipc::Explain;

use crate::argument::c_string;
use crate::logging;
use crate::status::SETTINGS;

/// Hears news, such as a peer that has come, gone or stalled. It must not throw, or free the object
/// that it hears from. The message lasts only for the call.
pub type cudaipc_notice_callback =
    Option<unsafe extern "C" fn(message: *const c_char, is_warning: bool, user_data: *mut c_void)>;

/// Where notices go: to the caller's function with its data, or else warnings to stderr.
#[derive(Clone)]
pub(crate) struct Listener(Arc<RwLock<Option<(cudaipc_notice_callback, usize)>>>);

impl Listener {
    pub fn new(callback: cudaipc_notice_callback, user_data: *mut c_void) -> Self {
        Self(Arc::new(RwLock::new(Some((callback, user_data as usize)))))
    }

    pub fn tell(&self, notice: &impl Explain, is_warning: bool) {
        let message = notice.explain(&SETTINGS);
        match *self.0.read().unwrap_or_else(PoisonError::into_inner) {
            Some((Some(callback), user_data)) => {
                // SAFETY: the caller keeps both valid until it frees the object, which closes this.
                unsafe {
                    callback(c_string(&message).as_ptr(), is_warning, user_data as *mut c_void)
                }
            }
            Some((None, _)) if is_warning => logging::print(&message),
            _ => {}
        }
    }

    /// Waits for calls that are under way, and allows no more.
    pub fn close(&self) {
        *self.0.write().unwrap_or_else(PoisonError::into_inner) = None;
    }
}
