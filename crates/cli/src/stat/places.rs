//! What the user names: a stream's address, a folder or a pattern.

use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, thread};

use cudaipc::{Address, Pattern, PublisherStatus, printable};

use crate::failure::{Failure, Status};

pub type Answer = (Address, cudaipc::Result<PublisherStatus>);

#[derive(Default)]
pub struct Places {
    addresses: Vec<Address>,
    pub patterns: Vec<Pattern>,
}

impl Places {
    /// Tells them apart by what is there now, since a folder may be made later.
    pub fn new(names: &[PathBuf]) -> Result<Self, Failure> {
        let mut places = Self::default();
        if names.is_empty() {
            match env::var_os("CUDAIPC_PATH").filter(|list| !list.is_empty()) {
                Some(list) => places.patterns = Pattern::listed_in(&list),
                None => places.addresses.push(Address::default()),
            }
        }
        // A pattern that the shell has expanded has each stream's lock file too.
        let is_lock = |name: &&PathBuf| {
            name.extension().is_some_and(|it| it == "lock")
                && name.is_file()
                && names.contains(&name.with_extension(""))
        };
        for name in names.iter().filter(|name| !is_lock(name)) {
            let text = name.to_string_lossy();
            let is_folder = name.is_dir() || text.ends_with(std::path::is_separator);
            let is_pattern = Pattern::has_wildcards(&text) && !name.exists();
            if (is_folder || is_pattern) && !text.starts_with('@') {
                places.patterns.push(pattern(name)?);
            } else {
                let address = text.parse()?;
                if !places.addresses.contains(&address) {
                    places.addresses.push(address);
                }
            }
        }
        Ok(places)
    }

    /// Asks all the publishers at once, so that frozen ones share one time-out. The named ones come
    /// first, whether or not they are there.
    pub fn ask(&self, timeout: Duration) -> Result<Vec<Answer>, Failure> {
        let (named, found) = thread::scope(|scope| {
            let find = || cudaipc::list_streams(&self.patterns, timeout);
            let finder = thread::Builder::new().spawn_scoped(scope, find);
            let finder = finder.map_err(Failure::cannot("start a thread"))?;
            let named = cudaipc::observe_all(&self.addresses, timeout)?;
            Ok::<_, Failure>((named, finder.join().expect("asking does not panic")?))
        })?;
        let others = found.into_iter().filter(|it| !self.addresses.contains(&it.address));
        let named = self.addresses.iter().cloned().zip(named);
        Ok(named.chain(others.map(|it| (it.address, it.status))).collect())
    }
}

pub fn pattern(name: &Path) -> Result<Pattern, Failure> {
    Pattern::new(name).map_err(|error| Failure::new(Status::Usage, error.to_string()))
}

/// Says that nothing was found, and names a folder that is not there.
pub fn nothing_at(patterns: &[Pattern]) -> String {
    let describe = |pattern: &Pattern| {
        let text = pattern.to_string();
        let is_absent = !Pattern::has_wildcards(&text) && !Path::new(&text).exists();
        if is_absent { format!("{text} (which does not exist)") } else { text }
    };
    let places = patterns.iter().map(describe).collect::<Vec<_>>().join(" or ");
    printable(&format!("there is no stream at {places}; start a publisher, or check the folder"))
}
