//! `view`: a stream in a window. It runs `gst-launch-1.0`, so the command links no GStreamer.

use std::io::{self, BufRead, BufReader, Write};
use std::process::{Command, Stdio};
use std::time::Duration;

use clap::Args;
use cudaipc::unstable::{end_with_this_process, has_display};
use cudaipc::{Address, MemoryKind, Trust, printable};
use serde_json::json;

use crate::doctor::gstreamer::{REMEDIES, inspect};
use crate::failure::{Failure, Status};
use crate::{print, print_json, seconds};

/// Windows would take `.0` for the extension.
const LAUNCH: &str = if cfg!(windows) { "gst-launch-1.0.exe" } else { "gst-launch-1.0" };
const WINDOW: &str = "glimagesink sync=false";
/// Without the second caps, `cudadownload` may choose system memory.
const TO_GL: &str = "video/x-raw(memory:CUDAMemory) ! cudadownload ! video/x-raw(memory:GLMemory)";
/// The errors by which GStreamer's video sinks say that the user has closed the window.
const CLOSED: [&str; 2] = ["Quit requested", "Output window was closed"];

#[derive(Args)]
pub struct Options {
    /// The publisher's socket: a path, or @name
    address: Address,
    /// Take the frames through host memory, as a display with no desktop OpenGL needs
    #[arg(long)]
    host: bool,
    /// The GStreamer elements to end with, in place of the window
    #[arg(long, value_name = "ELEMENTS")]
    sink: Option<String>,
    /// Print the launch line, and do not run it
    #[arg(long)]
    print: bool,
    /// How long to wait for the publisher's answer
    #[arg(long, value_name = "SECONDS", default_value = "5", value_parser = seconds)]
    timeout: Duration,
    /// Whose frames to take, besides this user's and root's: names and numbers between commas, or *
    #[arg(long, value_name = "USERS")]
    trusted_users: Option<Trust>,
}

pub fn run(options: &Options, json: bool) -> Result<Status, Failure> {
    let arguments = arguments(options)?;
    if options.print && json {
        print_json(&json!({ "program": LAUNCH, "arguments": arguments }))?;
        return Ok(Status::Success);
    }
    let words: Vec<_> = arguments.iter().map(|it| for_shell(it)).collect();
    let line = printable(&format!("{LAUNCH} {}", words.join(" ")));
    if options.print {
        return print(&(line + "\n")).map(|()| Status::Success);
    }
    if options.sink.is_none() {
        if !has_display() {
            let error = "there is no display; set DISPLAY, or save a picture with snapshot";
            return Err(Failure::new(Status::Unsupported, error));
        }
        require("glimagesink", "install gstreamer1.0-gl, or name another with --host and --sink")?;
    }
    require("rscudaipcsrc", REMEDIES.plugin)?;
    log::debug!("running {line}");
    match launch(&arguments).map_err(Failure::cannot(format!("run {LAUNCH}")))? {
        true => Ok(Status::Success),
        false => Err(Failure::new(Status::Failed, format!("this pipeline has failed: {line}"))),
    }
}

fn arguments(options: &Options) -> Result<Vec<String>, Failure> {
    let address = &options.address;
    let stats = cudaipc::observe(address, options.timeout).map_err(Failure::at(address))?;
    if !stats.format.is_empty() && !stats.format.starts_with("video/x-raw") {
        let error = format!("cannot show {}; choose a stream of raw video", stats.format);
        return Err(Failure::new(Status::Unsupported, error));
    }
    // A stream with no frame yet may turn out to be on the GPU.
    let may_be_on_gpu = !matches!(stats.memory, Some(MemoryKind::Host | MemoryKind::Pinned));
    let stays_on_gpu = !options.host && may_be_on_gpu && has("cudadownload")?;

    // These are gst-launch's own quotes, within which an address may have any character.
    let escaped = address.as_str().replace('\\', r"\\").replace('"', r#"\""#);
    let is_plain = address.as_str().chars().all(is_plain);
    let address = if is_plain { escaped } else { format!("\"{escaped}\"") };
    let mut arguments = vec!["-q".into(), "rscudaipcsrc".into(), format!("address={address}")];
    arguments.push("delivery=latest".into());
    arguments.extend(match &options.trusted_users {
        Some(Trust::Anyone) => Some("trusted-users=*".into()),
        Some(Trust::Users(users)) => {
            let users: Vec<_> = users.iter().map(u32::to_string).collect();
            Some(format!("trusted-users=\"{}\"", users.join(",")))
        }
        Some(Trust::ByAddress) | None => None,
    });
    let route = if stays_on_gpu { TO_GL } else { "videoconvert" };
    let rest = format!("! {route} ! {}", options.sink.as_deref().unwrap_or(WINDOW));
    arguments.extend(rest.split(' ').filter(|word| !word.is_empty()).map(String::from));
    Ok(arguments)
}

fn is_plain(character: char) -> bool {
    character.is_ascii_alphanumeric() || "-_./=@".contains(character)
}

fn for_shell(word: &str) -> String {
    if word == "!" || word.chars().all(is_plain) {
        return word.into();
    }
    format!("'{}'", word.replace('\'', r"'\''"))
}

fn has(element: &str) -> Result<bool, Failure> {
    match inspect(element) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Err(Failure::new(
            Status::Unsupported,
            format!("there is no gst-inspect-1.0; {}", REMEDIES.tools),
        )),
        outcome => Ok(outcome.map_err(Failure::cannot("run gst-inspect-1.0"))?.is_some()),
    }
}

fn require(element: &str, remedy: &str) -> Result<(), Failure> {
    let absent = || Failure::new(Status::Unsupported, format!("there is no {element}; {remedy}"));
    has(element)?.then_some(()).ok_or_else(absent)
}

/// Runs the pipeline, passes on what it says, and tells whether it has ended well.
fn launch(arguments: &[String]) -> io::Result<bool> {
    let mut command = Command::new(LAUNCH);
    end_with_this_process(command.args(arguments).stderr(Stdio::piped()));
    let mut child = command.spawn()?;
    let mut is_closed = false;
    for line in BufReader::new(child.stderr.take().expect("it is piped")).split(b'\n') {
        let line = [line?, vec![b'\n']].concat();
        let text = String::from_utf8_lossy(&line);
        is_closed |= !text.contains("GstRsCudaIpcSrc")
            && CLOSED.iter().any(|words| text.trim_end().ends_with(words));
        if !is_closed {
            let _ = io::stderr().write_all(&line);
        }
    }
    Ok(child.wait()?.success() || is_closed)
}
