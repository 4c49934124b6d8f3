//! A peer that goes back to its task after each question.

use cudaipc::Address;
use cudaipc_soak::{Fields, Peer, Result, Usage};

pub struct Worker {
    pub peer: Peer,
    /// A command that runs until the next one.
    task: String,
    unanswered: usize,
}

impl Worker {
    /// Does not wait for it, so that it can be killed at any point of its start.
    pub fn start(address: &Address, setup: &str, task: String) -> Result<Self> {
        let mut peer = Peer::start(address)?;
        peer.tell(setup)?;
        peer.tell(&task)?;
        Ok(Self { peer, task, unanswered: 2 })
    }

    /// Gives a command and goes on, without waiting.
    pub fn tell(&mut self, command: &str) -> Result {
        self.unanswered += 2;
        self.peer.tell(command).and_then(|()| self.peer.tell(&self.task))
    }

    /// The reply to the last command. Fails if anything before it did.
    pub fn reply(&mut self) -> Result<Fields> {
        while self.unanswered > 2 {
            self.unanswered -= 1;
            self.peer.reply()?;
        }
        self.unanswered -= 1;
        self.peer.reply()
    }

    pub fn ask(&mut self, command: &str) -> Result<Fields> {
        self.tell(command).and_then(|()| self.reply())
    }

    pub fn usage(&mut self) -> Result<Usage> {
        Usage::read(&self.ask("usage")?)
    }
}
