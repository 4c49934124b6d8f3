//! What an address stands for: a pipe, and unless it is abstract, a file by which others find that.

use std::borrow::Cow;
use std::env;
use std::path::{Path, PathBuf, is_separator};

use crate::Address;

/// The longest address. A pipe's name is a hash, so this is only to refuse what is no path.
pub(crate) const LONGEST: usize = 4096;

/// The folder of this user's streams. `%TEMP%` may differ from one session to the next.
pub(super) fn default_folder() -> PathBuf {
    env::var_os("LOCALAPPDATA").map_or_else(env::temp_dir, PathBuf::from).join("cudaipc")
}

fn is_name(text: &str) -> bool {
    !text.is_empty() && !text.starts_with('@') && !text.contains(is_separator)
}

/// Why this system cannot use an address that others could.
pub(crate) fn flaw(text: &str) -> Option<&'static str> {
    let name = text.rsplit(is_separator).next().unwrap_or(text);
    let expanded = expand(text);
    Some(if expanded == "@" {
        "it names no pipe; write @name"
    } else if expanded.starts_with('@') || text.contains("://") {
        return None;
    } else if is_name(text) && text.contains(':') {
        "it has a colon and no folder; a launch line drops backslashes, so write C:/streams/cam0"
    } else if text.starts_with(r"\.pipe") {
        r"a launch line drops backslashes, so write @cam0 for \\.\pipe\cam0"
    } else if name.contains(':') {
        // NTFS would make an alternate data stream of another file, which no listing shows.
        "on Windows a file's name cannot have a colon; choose another name"
    } else if is_device(name) {
        "Windows keeps that name for a device; choose another name"
    } else {
        return None;
    })
}

/// Whether Windows 10 opens a device for this name, in any folder and with any extension.
fn is_device(name: &str) -> bool {
    let stem = name.split('.').next().unwrap_or(name).trim_end().to_ascii_lowercase();
    matches!(
        stem.as_bytes(),
        b"con"
            | b"prn"
            | b"aux"
            | b"nul"
            | [b'c', b'o', b'm', b'1'..=b'9']
            | [b'l', b'p', b't', b'1'..=b'9']
    )
}

/// An address or a pattern with its short forms written out. `cam0` and `/tmp/cam0` are in the
/// default folder, and `\\.\pipe\cam0` is `@cam0`.
pub(crate) fn expand(text: &str) -> Cow<'_, str> {
    let after = |prefix: &str| {
        let start = text.get(..prefix.len())?.replace('\\', "/");
        start.eq_ignore_ascii_case(prefix).then(|| &text[prefix.len()..])
    };
    if let Some(name) = after("//./pipe/") {
        format!("@{name}").into()
    } else if after("/tmp") == Some("") {
        default_folder().display().to_string().into()
    } else if let Some(name) = after("/tmp/").or(is_name(text).then_some(text)) {
        format!("{}\\{name}", default_folder().display()).into()
    } else {
        text.into()
    }
}

/// A path without links, short names or relative parts, as far as its folder exists.
fn resolved(path: &Path) -> PathBuf {
    let path = std::path::absolute(path).unwrap_or_else(|_| path.into());
    let in_real_folder = || Some(path.parent()?.canonicalize().ok()?.join(path.file_name()?));
    in_real_folder().unwrap_or(path)
}

impl Address {
    /// The name of its kernel objects: the 64-bit FNV-1a hash of its lower-case UTF-8 form.
    pub(super) fn key(&self) -> String {
        let name =
            self.path().map_or_else(|| self.0.clone(), |it| resolved(it).display().to_string());
        let name = name.strip_prefix(r"\\?\").unwrap_or(&name).to_lowercase();
        let step = |hash: u64, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
        format!("cudaipc-{:016x}", name.bytes().fold(0xcbf2_9ce4_8422_2325, step))
    }

    pub(super) fn pipe(&self) -> String {
        format!(r"\\.\pipe\{}", self.key())
    }
}
