//! Listing the streams in folders, and following them as they come and go.

use std::path::PathBuf;
use std::sync::Mutex;

use cudaipc::unstable::ProcessLocal;
use cudaipc::{
    Address, Change, Error, Explain, ListedStream, Pattern, PublisherStatus, StreamState,
};
use pyo3::prelude::*;

use crate::errors::{NAMES, Result};
use crate::publisher::peer_fields;
use crate::{lock, seconds};

fn patterns(paths: Vec<PathBuf>) -> cudaipc::Result<Vec<Pattern>> {
    if paths.is_empty() {
        Ok(Pattern::defaults())
    } else {
        paths.iter().map(Pattern::new).collect()
    }
}

/// Exactly as it is, since it is to be opened and not shown.
fn text_of(address: &Address) -> String {
    address.path().map_or_else(|| address.to_string(), |path| path.to_string_lossy().into())
}

/// The fields of each `Stream`.
#[pyfunction]
pub fn streams(py: Python<'_>, paths: Vec<PathBuf>, timeout: f64) -> Result<impl IntoPyObject<'_>> {
    let fields = |ListedStream { address, status, .. }| {
        let (state, cause) = match &status {
            Ok(status) => (status.state.name(), status.state.to_string()),
            Err(Error::Timeout) => (StreamState::Unknown.name(), SILENT.into()),
            Err(error) => (StreamState::Unknown.name(), error.explain(&NAMES)),
        };
        let status = status.unwrap_or_default();
        let rate = status.frames_per_second();
        let PublisherStatus { stats, frame_age, .. } = status;
        let format = Some(stats.format).filter(|format| !format.is_empty());
        let (memory, age) =
            (stats.memory.map(|it| it.name()), frame_age.map(|it| it.as_secs_f64()));
        let peers: Vec<_> = stats.subscribers.into_iter().map(peer_fields).collect();
        ((text_of(&address), state, cause, format, memory, rate, age), peers)
    };
    let streams = py.detach(|| cudaipc::list_streams(&patterns(paths)?, seconds(timeout)))?;
    Ok(streams.into_iter().map(fields).collect::<Vec<_>>())
}

const SILENT: &str = "its publisher did not answer in time; it may be frozen";

#[pyclass(frozen, module = "cudaipc._native")]
pub struct Follower(pub ProcessLocal<Mutex<cudaipc::Follower>>);

#[pymethods]
impl Follower {
    #[new]
    fn new(paths: Vec<PathBuf>) -> Result<Self> {
        Ok(Self(ProcessLocal::new(Mutex::new(cudaipc::Follower::new(patterns(paths)?)?))))
    }

    /// The next address that has changed, and whether a publisher is there now.
    fn next(&self, py: Python<'_>) -> Result<Option<(String, bool)>> {
        py.detach(|| {
            loop {
                match lock(self.0.get()?).try_recv()? {
                    Some(Change::Appeared(it)) => return Ok(Some((text_of(&it), true))),
                    Some(Change::Gone(it)) => return Ok(Some((text_of(&it), false))),
                    Some(_) => {}
                    None => return Ok(None),
                }
            }
        })
    }
}
