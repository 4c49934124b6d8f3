//! A pipeline in another process.

use std::process::{Child, Command, ExitStatus};

use rustix::process::{Pid, Signal, WaitOptions, kill_process, waitpid};
use tempfile::NamedTempFile;

use super::{eventually, plugin_path};

/// A run of `gst-launch-1.0`, which is killed on drop.
pub struct Remote {
    child: Child,
    output: NamedTempFile,
}

impl Remote {
    pub fn launch(description: &str) -> Self {
        Self::launch_with(&[], description)
    }

    pub fn launch_with(environment: &[(&str, &str)], description: &str) -> Self {
        let mut command = Command::new("gst-launch-1.0");
        command.envs(environment.iter().copied()).arg("--gst-plugin-load").arg(plugin_path());
        Self::spawn(command.args(description.split_whitespace()))
    }

    pub fn spawn(command: &mut Command) -> Self {
        Self::run(command.arg("--no-fault"))
    }

    /// Any other program.
    pub fn run(command: &mut Command) -> Self {
        let output = tempfile::Builder::new().append(true).tempfile().unwrap();
        let file = || output.as_file().try_clone().unwrap();
        command.env("G_DEBUG", "fatal-criticals").env("LC_ALL", "C");
        Self { child: command.stdout(file()).stderr(file()).spawn().unwrap(), output }
    }

    /// What it has printed so far.
    pub fn output(&self) -> String {
        String::from_utf8_lossy(&std::fs::read(&self.output).unwrap()).into()
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// After `STOP`, it returns once every thread stands still.
    pub fn signal(&self, signal: Signal) {
        let pid = Pid::from_child(&self.child);
        kill_process(pid, signal).unwrap();
        if signal == Signal::STOP {
            let options = WaitOptions::UNTRACED | WaitOptions::NOHANG;
            let (_, status) = eventually("it stops", || waitpid(Some(pid), options).unwrap());
            assert!(status.stopped());
        }
    }

    #[track_caller]
    pub fn wait(&mut self) -> ExitStatus {
        eventually("gst-launch exits", || self.child.try_wait().unwrap())
    }

    /// Waits for it to succeed, and gives what it printed.
    #[track_caller]
    pub fn finish(mut self) -> String {
        assert!(self.wait().success());
        self.output()
    }
}

impl Drop for Remote {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        if std::thread::panicking() {
            eprintln!("gst-launch printed:\n{}", self.output());
        }
    }
}
