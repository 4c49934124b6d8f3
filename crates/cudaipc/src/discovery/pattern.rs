//! Which sockets to look for.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::{env, fmt, fs};

use crate::{Address, Error, Result, os, printable};

/// A set of addresses: those in a folder, or those that match a path with wildcards.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pattern {
    text: String,
    /// One for each component of the path.
    parts: Vec<Part>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Part {
    Name(OsString),
    Wildcard(glob::Pattern),
}

impl Part {
    pub(super) fn matches(&self, name: &OsStr) -> bool {
        match self {
            Self::Name(own) => own == name,
            Self::Wildcard(pattern) => name.to_str().is_some_and(|name| pattern.matches(name)),
        }
    }
}

impl Pattern {
    /// A path in which any part may have the shell's `*`, `?` and `[...]`, such as `/run/site/cam*`.
    /// A last part with no wildcard may be a folder, now or later, and then stands for every stream in
    /// it. So does a path that ends in a slash.
    pub fn new(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let text = path.to_string_lossy();
        let unusable = |reason: &str| {
            Error::Invalid(format!("cannot look for streams at '{}': {reason}", printable(&text)))
        };
        if text.is_empty() {
            return Err(unusable(
                "it is empty; give a folder, or a pattern such as /run/site/cam*",
            ));
        } else if text.starts_with('@') {
            return Err(unusable("abstract addresses are in no folder; name each of them"));
        } else if path.is_dir() {
            return Ok(Self::folder(path));
        }
        // A stream that is there is taken by its name, whatever that has in it.
        let is_there = path.exists();
        let is_wild = |name: &&str| !is_there && Self::has_wildcards(name);
        let part = |name: &OsStr| match name.to_str().filter(is_wild) {
            Some("**") => Err(unusable("** is not supported; write */ for each level of folders")),
            Some(name) => glob::Pattern::new(name)
                .map(Part::Wildcard)
                .map_err(|error| unusable(&format!("{}; write [*] or [[] for itself", error.msg))),
            None => Ok(Part::Name(name.into())),
        };
        let every = text.ends_with(std::path::is_separator).then_some(OsStr::new("*"));
        let path = expand(path);
        let parts = path.iter().chain(every).map(part).collect::<Result<_>>()?;
        Ok(Self { text: printable(&text), parts })
    }

    /// Every stream in a folder, which need not exist yet. Its name has no wildcards.
    pub fn folder(path: impl AsRef<Path>) -> Self {
        let every = Part::Wildcard(glob::Pattern::new("*").expect("it is valid"));
        let mut path = expand(&path.as_ref().join("*"));
        path.pop();
        let names = path.iter().map(|name| Part::Name(name.into()));
        let text = printable(&path.to_string_lossy());
        Self { text, parts: names.chain([every]).collect() }
    }

    /// Where to look when the user names no place: the folders and patterns in `CUDAIPC_PATH`, which
    /// has colons between them, or else the folder of the [default address](Address::DEFAULT).
    pub fn defaults() -> Vec<Self> {
        Self::listed_in(&env::var_os("CUDAIPC_PATH").unwrap_or_default())
    }

    /// The same for a list that stands in for `CUDAIPC_PATH`.
    pub fn listed_in(list: &OsStr) -> Vec<Self> {
        let folders = env::split_paths(list).filter(|folder| !folder.as_os_str().is_empty());
        let pattern = |path: PathBuf| {
            let may_be_other = path.exists() || Self::has_wildcards(&path.to_string_lossy());
            Self::new(&path).ok().filter(|_| may_be_other).unwrap_or_else(|| Self::folder(path))
        };
        let mut patterns: Vec<_> = folders.map(pattern).collect();
        if patterns.is_empty() {
            patterns.extend(Path::new(Address::DEFAULT).parent().map(Self::folder));
        }
        patterns
    }

    /// Whether `text` has any of `*`, `?` and `[`.
    pub fn has_wildcards(text: &str) -> bool {
        text.contains(['*', '?', '['])
    }

    /// Adds each address that may have a publisher to `found`. Before it looks into a folder where a
    /// change would matter, it calls `watch` with that folder and the names that it looks for.
    pub(super) fn scan(
        &self,
        found: &mut BTreeMap<PathBuf, Address>,
        watch: &mut dyn FnMut(&Path, &Part),
    ) -> Result<()> {
        let (mut paths, mut is_named) = (vec![PathBuf::new()], true);
        for (index, part) in self.parts.iter().enumerate() {
            let is_last = index + 1 == self.parts.len();
            for parent in std::mem::take(&mut paths) {
                let folder = if index == 0 { Path::new(".") } else { &parent };
                if let Part::Name(name) = part {
                    let path = parent.join(name);
                    if is_last || !path.is_dir() {
                        watch(folder, part);
                    }
                    paths.push(path);
                    continue;
                }
                watch(folder, part);
                match fs::read_dir(folder) {
                    Ok(entries) => {
                        let names = entries.flatten().map(|entry| entry.file_name());
                        paths.extend(names.filter(|it| part.matches(it)).map(|it| parent.join(it)));
                    }
                    Err(error) if error.kind() == ErrorKind::NotFound => {}
                    // As in the shell, a wildcard passes over the folders that are closed to us.
                    Err(error) if error.kind() == ErrorKind::PermissionDenied && !is_named => {}
                    Err(error) => {
                        let folder = printable(&folder.to_string_lossy());
                        return Err(Error::Invalid(format!(
                            "cannot read the folder {folder}: {error}; name a folder that this \
                             user may read, or each stream's address"
                        )));
                    }
                }
            }
            is_named &= matches!(part, Part::Name(_));
            paths.retain(|path| is_last || path.is_dir());
        }
        for path in paths {
            if matches!(self.parts.last(), Some(Part::Name(_))) && path.is_dir() {
                match Self::folder(path).scan(found, watch) {
                    Err(error) if is_named => return Err(error),
                    _ => continue,
                }
            }
            // A relative path that begins with @ would be read as an abstract address.
            let is_ambiguous = path.as_os_str().as_encoded_bytes().starts_with(b"@");
            let path = if is_ambiguous { Path::new(".").join(path) } else { path };
            let address = path.to_str().and_then(|text| text.parse::<Address>().ok());
            found.extend(address.filter(Address::may_have_publisher).map(|it| (path, it)));
        }
        Ok(())
    }
}

/// A path with the short forms of an address written out.
fn expand(path: &Path) -> PathBuf {
    path.to_str().map_or_else(|| path.into(), |text| os::expand(text).into_owned().into())
}

impl fmt::Display for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

#[cfg(test)]
mod tests {
    use super::Pattern;

    #[test]
    fn the_default_folders_are_those_of_the_variable_or_else_the_default_address() {
        let listed_in = |list: &str| Pattern::listed_in(list.as_ref());
        assert_eq!(listed_in("/run/a::/run/[b:"), ["/run/a", "/run/[b"].map(Pattern::folder));
        assert_eq!(listed_in(":"), [Pattern::folder("/tmp")]);
    }
}
