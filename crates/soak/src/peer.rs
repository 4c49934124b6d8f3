//! A child process that publishes or subscribes on command.

use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::time::Duration;

use cudaipc::Address;

use crate::actor::ADDRESS_VARIABLE;
use crate::{Fields, LIMIT, Result, ensure, eventually, system};

/// Killed when dropped. `actor.rs` has the commands.
pub struct Peer {
    child: Child,
    replies: Receiver<String>,
    /// How long it may take over a command. It outlasts the peer's own waits, which say more.
    pub patience: Duration,
}

impl Peer {
    /// Runs this program again, which must call [`serve_if_peer`](crate::serve_if_peer).
    pub fn start(address: &Address) -> Result<Self> {
        Self::start_with(Command::new(Self::program()), address)
    }

    /// This program, even if its file has been replaced since it started.
    pub fn program() -> &'static Path {
        system::program()
    }

    /// Runs a command that ends up running this program.
    pub fn start_with(mut command: Command, address: &Address) -> Result<Self> {
        command.env(ADDRESS_VARIABLE, address.to_string());
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        let output = BufReader::new(child.stdout.take().expect("it is piped"));
        let (sender, replies) = mpsc::channel();
        std::thread::spawn(move || {
            output.lines().map_while(|line| line.ok()).try_for_each(|line| sender.send(line))
        });
        Ok(Self { child, replies, patience: LIMIT + Duration::from_secs(5) })
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// Gives a command, such as `publish count=3`, without waiting for its [`reply`](Self::reply).
    pub fn tell(&mut self, command: &str) -> Result {
        let input = self.child.stdin.as_mut().expect("it is piped");
        Ok(input.write_all(format!("{command}\n").as_bytes())?)
    }

    /// The outcome of the oldest command that has had no reply.
    pub fn reply(&mut self) -> Result<Fields> {
        let line = self.replies.recv_timeout(self.patience).map_err(|error| {
            format!("peer {} hung or died ({error}): {:?}", self.pid(), self.child.try_wait())
        })?;
        Ok(Fields(line.strip_prefix("ok").ok_or_else(|| line.clone())?.into()))
    }

    pub fn ask(&mut self, command: &str) -> Result<Fields> {
        self.tell(command)?;
        self.reply().map_err(|error| format!("{command}: {error}").into())
    }

    /// Stops every thread of it, and waits for that.
    pub fn freeze(&self) -> Result {
        system::freeze(&self.child)
    }

    pub fn resume(&self) -> Result {
        system::resume(&self.child)
    }

    /// Kills it, and fails if it had already died or reported a failure that nobody has read.
    pub fn kill(mut self) -> Result {
        let status = self.child.try_wait()?;
        ensure!(status.is_none(), "peer {} died by itself: {status:?}", self.pid());
        self.child.kill()?;
        self.child.wait()?;
        self.unread_failure()
    }

    /// Lets it drop everything and exit, and fails unless that goes well.
    pub fn exit(mut self) -> Result {
        drop(self.child.stdin.take());
        let status = eventually(|| Ok(self.child.try_wait()?.ok_or("a peer does not exit")?))?;
        ensure!(status.success(), "peer {} ended with {status}", self.pid());
        self.unread_failure()
    }

    fn unread_failure(&self) -> Result {
        self.replies.iter().find(|line| !line.starts_with("ok")).map_or(Ok(()), |it| Err(it.into()))
    }
}

impl Drop for Peer {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
