//! Tries what we rely on the system itself for.

use crate::Result;

/// A name for each check, and whether it has passed with what was seen. The tests cover Linux.
pub fn system_checks() -> Vec<(&'static str, Result<(bool, String)>)> {
    Vec::new()
}
