//! What the two ends share: obeying the story, judging what they are told, and looking for leaks.

use std::ffi::c_void;
use std::fmt::Display;
use std::fs;
use std::sync::{LazyLock, Mutex, OnceLock, mpsc};
use std::time::Duration;

use cudaipc::cuda::Stream;
use cudaipc::{Address, Format, MemoryKind};
use cudaipc_soak::{Fields, Result, ensure, eventually, gpu, stamp};

use crate::inject::{self, driver_function, exposed};
use crate::{publisher, subscriber};

/// One end of the stream.
pub trait End {
    fn obey(&mut self, verb: &str, with: &Fields) -> Result<Fields>;
}

/// What an end starts with.
pub struct Setup {
    pub address: Address,
    /// What the publisher asks for, and what it should get.
    pub wanted: Option<MemoryKind>,
    pub kind: MemoryKind,
    /// A stream in a context of this end's own, unless the frames are on the host.
    pub stream: Option<Stream>,
}

/// The code of the story's fault, at whichever end that is.
static CODE: OnceLock<i32> = OnceLock::new();
static ERRORS: Mutex<Vec<String>> = Mutex::new(Vec::new());
static WARNINGS: Mutex<Vec<String>> = Mutex::new(Vec::new());

/// Notes an error of the core. One fault explains one error, which must name it.
pub fn excuse(error: impl Display) -> Result {
    let (error, mut errors) = (error.to_string(), ERRORS.lock().unwrap());
    ensure!(inject::is_named(*CODE.wait(), &error), "this error hides its cause: {error}");
    ensure!(inject::has_failed() && errors.is_empty(), "{error}, after {errors:?}");
    errors.push(error);
    Ok(())
}

/// Calls the core, and once more after an error.
pub fn persist<T>(mut call: impl FnMut() -> cudaipc::Result<T>) -> Result<T> {
    loop {
        match exposed(&mut call) {
            Ok(value) => return Ok(value),
            Err(error) => excuse(error)?,
        }
    }
}

pub fn error_count() -> usize {
    ERRORS.lock().unwrap().len()
}

/// Notes a warning of the core, which must name the fault too.
pub fn warn(warning: impl Display) {
    let warning = warning.to_string();
    WARNINGS.lock().unwrap().push(warning);
}

struct Log;

impl log::Log for Log {
    fn enabled(&self, _: &log::Metadata<'_>) -> bool {
        true
    }

    fn log(&self, record: &log::Record<'_>) {
        warn(record.args());
    }

    fn flush(&self) {}
}

/// Each frame's pixels start at its number in these.
pub static PATTERN: LazyLock<Vec<u8>> = LazyLock::new(|| Vec::from_iter(1..=251).repeat(4));

pub fn pixels(number: u64, format: &Format) -> std::ops::Range<usize> {
    let start = number as usize % 251;
    start..start + stamp::packed_size(format)
}

/// Holds up the later work on a stream, until it is dropped. It also opens by itself after a while,
/// since the driver waits for the GPU when the core frees what a failed call has left half made.
pub struct Gate(#[allow(dead_code, reason = "dropping it opens the gate")] mpsc::Sender<()>);

impl Gate {
    pub fn close(stream: &Stream) -> Result<Self> {
        let (sender, receiver) = mpsc::channel();
        gpu::run_on(stream, move || _ = receiver.recv_timeout(Duration::from_millis(250)))
            .map(|()| Self(sender))
    }
}

/// What this process holds: descriptors, shared mappings, and objects of the driver.
fn holdings() -> Result<(Vec<String>, usize, u64)> {
    let target =
        |entry: fs::DirEntry| Some(fs::read_link(entry.path()).ok()?.display().to_string());
    let descriptors = fs::read_dir("/proc/self/fd")?.flatten().filter_map(target);
    // The core keeps one inotify for the life of the process.
    let mut descriptors: Vec<_> = descriptors.filter(|it| !it.contains("inotify")).collect();
    descriptors.sort();
    let mappings = fs::read_to_string("/proc/self/maps")?.matches("memfd:").count();
    let mut objects = 0u64;
    // SAFETY: the pointer is valid for the write.
    unsafe { driver_function("pretendCountObjects")(&raw mut objects) };
    Ok((descriptors, mappings, objects))
}

fn has_current_context() -> bool {
    let mut context: *mut c_void = std::ptr::null_mut();
    // SAFETY: the pointer is valid for the write.
    unsafe { driver_function("cuCtxGetCurrent")(&raw mut context) };
    !context.is_null()
}

fn report(before: &(Vec<String>, usize, u64)) -> Result<Fields> {
    eventually(|| {
        let now = holdings()?;
        ensure!(now == *before, "it holds {now:?} in place of {before:?}");
        Ok(())
    })?;
    for warning in WARNINGS.lock().unwrap().iter() {
        ensure!(inject::is_named(*CODE.wait(), warning), "this warning hides its cause: {warning}");
    }
    let calls: Vec<_> = inject::counts().iter().map(|(call, n)| format!("{call}:{n}")).collect();
    let failed = u8::from(inject::has_failed());
    Ok(Fields::default().with("failed", failed).with("calls", calls.join(",")))
}

fn serve(address: Address) -> Result {
    let mut commands = std::io::stdin().lines();
    let first = commands.next().ok_or("there is no story")??;
    let (name, with) = Fields::of_command(&first);
    log::set_logger(&Log).expect("this is the only logger");
    log::set_max_level(log::LevelFilter::Warn);
    let code = *CODE.get_or_init(|| with.number("code").expect("it is given") as i32);
    inject::start(with.text("call").unwrap_or_default(), with.optional("nth")?.unwrap_or(0), code)?;
    let before = holdings()?;

    let wanted = with.text("memory").and_then(MemoryKind::named);
    let kind = wanted.unwrap_or(MemoryKind::Mmap);
    // The primary context would keep its spare events, so the stream uses another.
    let stream = || -> Result<Stream> {
        persist(|| cudaipc::cuda::Context::primary(cudaipc::cuda::Device::with_ordinal(0)?))?;
        Ok(Stream::new(&gpu::new_context()?)?)
    };
    let setup = Setup { address, wanted, kind, stream: kind.is_on_gpu().then(stream).transpose()? };
    let mut end = Some(match name {
        "publisher" => publisher::start(setup)?,
        _ => subscriber::start(setup)?,
    });
    for command in commands {
        let command = command?;
        let outcome = match Fields::of_command(&command) {
            ("report", _) => report(&before),
            ("close", with) => end.take().ok_or("it is closed")?.obey("close", &with),
            (verb, with) => end.as_mut().ok_or("it is closed")?.obey(verb, &with),
        };
        ensure!(!has_current_context(), "{command} left a context current");
        Fields::reply(outcome);
    }
    Ok(())
}

/// If this process was started as an end, obeys its parent and then exits.
pub extern "C" fn serve_if_peer() {
    if let Some(address) = cudaipc_soak::peer_address() {
        if let Err(error) = serve(address) {
            Fields::reply(Err(error));
        }
        std::process::exit(0);
    }
}
