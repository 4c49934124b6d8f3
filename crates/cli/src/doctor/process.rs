//! Running other programs, which may hang or crash, within a time limit.

use std::fs::File;
use std::io::{self, Read, Seek};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

/// Long enough for a first start of CUDA, or a first scan of GStreamer's plugins.
pub const TIME_LIMIT: Duration = Duration::from_secs(60);

/// How a program ended, and all that it printed.
pub struct Ending {
    pub status: ExitStatus,
    pub output: String,
}

struct Running {
    child: Child,
    output: File,
}

impl Running {
    fn start(mut command: Command) -> io::Result<Self> {
        let output = tempfile::tempfile()?;
        command.stdin(Stdio::null()).stdout(output.try_clone()?).stderr(output.try_clone()?);
        Ok(Self { child: command.spawn()?, output })
    }

    fn ending(&mut self) -> io::Result<Option<Ending>> {
        let Some(status) = self.child.try_wait()? else { return Ok(None) };
        let mut bytes = Vec::new();
        self.output.rewind()?;
        self.output.read_to_end(&mut bytes)?;
        Ok(Some(Ending { status, output: String::from_utf8_lossy(&bytes).into() }))
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}

/// Runs programs side by side. Gives the ending of the first to fail, or else of the last to end.
/// The output of each goes through `filter` as it ends.
pub fn run<const N: usize>(
    commands: [Command; N],
    filter: fn(&str) -> String,
) -> io::Result<Ending> {
    let start = Instant::now();
    let mut running = commands.into_iter().map(Running::start).collect::<io::Result<Vec<_>>>()?;
    while start.elapsed() < TIME_LIMIT {
        for index in 0..running.len() {
            if let Some(mut ending) = running[index].ending()? {
                ending.output = filter(&ending.output);
                running.remove(index);
                if running.is_empty() || !ending.status.success() {
                    return Ok(ending);
                }
                break;
            }
        }
        sleep(Duration::from_millis(5));
    }
    Err(io::Error::new(io::ErrorKind::TimedOut, format!("it did not end within {TIME_LIMIT:?}")))
}
