//! The one thread that watches the sockets of all of a process's publishers, and the paths at which
//! sockets may come and go. It runs only while there is something to watch.
//!
//! Its callbacks must not block, or run the application's code.

use std::collections::{BTreeMap, HashMap};
use std::ffi::{OsStr, OsString};
use std::ops::Deref;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};

use crate::os::{AsHandle, Directories, EventFd, Interest, PerProcess, Poller};
use crate::sync::Mutex;
use crate::{Error, Result};

type Callback = Arc<dyn Fn() + Send + Sync>;
/// It is given the name of the file that has changed, if that is known.
type PathCallback = Arc<dyn Fn(Option<&OsStr>) + Send + Sync>;

static SERVICE: PerProcess<Mutex<Weak<Service>>> = PerProcess::new(Mutex::default);

fn next_token() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    NEXT.fetch_add(1, Ordering::Relaxed)
}

/// Everything that is watched holds this, and the thread ends when it is dropped.
struct Service(Arc<Reactor>);

struct Reactor {
    poller: Poller,
    stop: EventFd,
    callbacks: Mutex<HashMap<u64, Callback>>,
}

impl Service {
    const STOP: u64 = 0;

    fn get() -> Result<Arc<Self>> {
        let mut current = SERVICE.get().lock();
        if let Some(service) = current.upgrade() {
            return Ok(service);
        }
        let (poller, stop) = (Poller::new()?, EventFd::new()?);
        poller.add(&stop, Self::STOP, Interest::Input)?;
        let reactor = Arc::new(Reactor { poller, stop, callbacks: Mutex::default() });
        let service = Arc::new(Self(reactor.clone()));
        let thread = std::thread::Builder::new().name("cudaipc-service".into());
        thread.spawn(move || reactor.run()).map_err(Error::os("start a thread"))?;
        *current = Arc::downgrade(&service);
        Ok(service)
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        self.0.stop.notify();
    }
}

impl Reactor {
    fn run(&self) {
        loop {
            for token in self.poller.wait(None) {
                if token == Service::STOP {
                    return;
                }
                let callback = self.callbacks.lock().get(&token).cloned();
                if let Some(callback) = callback {
                    callback();
                }
            }
        }
    }
}

/// A socket or other handle for which the service thread calls back while it is ready.
pub(crate) struct Watched<T: AsHandle> {
    handle: T,
    token: u64,
    interest: Interest,
    service: Arc<Service>,
}

impl<T: AsHandle> Watched<T> {
    /// Starts to watch for input.
    pub(crate) fn new(handle: T, on_ready: impl Fn() + Send + Sync + 'static) -> Result<Self> {
        let (token, interest) = (next_token(), Interest::Input);
        let this = Self { handle, token, interest, service: Service::get()? };
        this.service.0.callbacks.lock().insert(token, Arc::new(on_ready));
        this.service.0.poller.add(&this.handle, token, interest)?;
        Ok(this)
    }

    pub(crate) fn interest(&self) -> Interest {
        self.interest
    }

    pub(crate) fn set_interest(&mut self, interest: Interest) -> Result<()> {
        if self.interest != interest {
            self.service.0.poller.change(&self.handle, self.token, interest)?;
            self.interest = interest;
        }
        Ok(())
    }
}

impl<T: AsHandle> Deref for Watched<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.handle
    }
}

impl<T: AsHandle> Drop for Watched<T> {
    fn drop(&mut self) {
        self.service.0.poller.remove(&self.handle);
        let callback = self.service.0.callbacks.lock().remove(&self.token);
        drop(callback);
    }
}

/// Calls back when a file may have been created or deleted at a path, until it is dropped.
pub(crate) struct WatchedPath(PathKey);

/// The directory's number, the file's name, and a token that tells watchers of one path apart.
/// An empty name stands for every file.
type PathKey = (i32, OsString, u64);

#[derive(Default)]
struct Paths {
    /// Kept for the life of the process, since closing it takes milliseconds.
    directories: Option<Arc<Directories>>,
    /// Present while there are callbacks.
    watched: Option<Watched<Arc<Directories>>>,
    callbacks: BTreeMap<PathKey, PathCallback>,
}

static PATHS: PerProcess<Mutex<Paths>> = PerProcess::new(Mutex::default);

impl WatchedPath {
    /// Fails if the directory does not exist, or if the system has no watches left.
    pub(crate) fn new(path: &Path, on_change: impl Fn() + Send + Sync + 'static) -> Result<Self> {
        Self::add(path, false, Arc::new(move |_| on_change()))
    }

    /// The same for every file in a folder.
    pub(crate) fn in_folder(
        folder: &Path,
        on_change: impl Fn(Option<&OsStr>) + Send + Sync + 'static,
    ) -> Result<Self> {
        Self::add(&folder.join("*"), true, Arc::new(on_change))
    }

    fn add(path: &Path, is_for_any_name: bool, on_change: PathCallback) -> Result<Self> {
        let mut paths = PATHS.get().lock();
        let directories = match &paths.directories {
            Some(directories) => directories.clone(),
            None => paths.directories.insert(Arc::new(Directories::new()?)).clone(),
        };
        let (directory, name) = directories.add(path)?;
        if paths.watched.is_none() {
            paths.watched = Some(Watched::new(directories, Self::dispatch)?);
        }
        let key = (directory, if is_for_any_name { OsString::new() } else { name }, next_token());
        paths.callbacks.insert(key.clone(), on_change);
        Ok(Self(key))
    }

    fn dispatch() {
        let paths = PATHS.get().lock();
        let mut due = Vec::new();
        for change in paths.directories.iter().flat_map(|directories| directories.changes()) {
            let first_of = |directory| (directory, OsString::new(), 0);
            let named =
                |name: &OsStr| (change.0, name.into(), 0)..(change.0, name.into(), u64::MAX);
            let ranges = match &change {
                (_, Some(name)) => vec![named(name), named("".as_ref())],
                (directory @ 0.., None) => vec![first_of(*directory)..first_of(directory + 1)],
                (_, None) => vec![first_of(0)..first_of(i32::MAX)],
            };
            let callbacks = ranges.into_iter().flat_map(|range| paths.callbacks.range(range));
            due.extend(callbacks.map(|(_, callback)| (callback.clone(), change.1.clone())));
        }
        drop(paths);
        due.iter().for_each(|(callback, name)| callback(name.as_deref()));
    }
}

impl Drop for WatchedPath {
    fn drop(&mut self) {
        let (mut paths, directory) = (PATHS.get().lock(), self.0.0);
        paths.callbacks.remove(&self.0);
        let next = paths.callbacks.range((directory, OsString::new(), 0)..).next();
        if next.is_none_or(|(key, _)| key.0 != directory)
            && let Some(directories) = &paths.directories
        {
            directories.remove(directory);
        }
        if paths.callbacks.is_empty() {
            paths.watched = None;
        }
    }
}
