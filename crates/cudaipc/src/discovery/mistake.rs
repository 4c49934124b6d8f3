//! What users give in place of an address.

use super::Pattern;
use crate::Address;

/// Words to put after an address that has no publisher, if it is plainly something else. Otherwise
/// they are empty.
pub fn mistake_in(address: &Address) -> &'static str {
    let Some(path) = address.path() else { return "" };
    if path.is_dir() {
        " (that is a folder: name one of the streams in it)"
    } else if path.is_file() && !address.may_have_publisher() {
        " (that is a file, and not a stream's socket)"
    } else if path.exists() {
        ""
    } else if address.as_str().contains("://") {
        " (that is a URL, and an address is a path such as /tmp/cam0)"
    } else if Pattern::has_wildcards(address.as_str()) {
        " (that is a pattern: name one stream)"
    } else {
        ""
    }
}
