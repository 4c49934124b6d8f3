//! Reading a publisher's statistics without subscribing.

use std::collections::VecDeque;
use std::time::Duration;

use crate::os::{self, Interest, Poller, Received, Socket};
use crate::protocol::framing::{self, Decoder};
use crate::protocol::wire::{self, FromPublisher};
use crate::{Address, Error, Loss, PublisherStats, PublisherStatus, Result, limits, printable};

/// The statistics of the publisher at `address`. Looking neither counts as a subscriber nor disturbs
/// the stream.
pub fn observe(address: &Address, timeout: Duration) -> Result<PublisherStats> {
    observe_status(address, timeout).map(|status| status.stats)
}

/// The same, with the stream's state and the former subscribers that still hold frames.
pub fn observe_status(address: &Address, timeout: Duration) -> Result<PublisherStatus> {
    observe_all(std::slice::from_ref(address), timeout)?.swap_remove(0)
}

/// The same for each of `addresses`. They are asked at once, so frozen publishers share one time-out.
pub fn observe_all(
    addresses: &[Address],
    timeout: Duration,
) -> Result<Vec<Result<PublisherStatus>>> {
    let (start, poller) = (os::now(), Poller::new()?);
    let (mut answers, mut questions) = (Vec::new(), Vec::new());
    for (token, address) in (0..).zip(addresses) {
        let (question, answer) = match Question::ask(address, &poller, token) {
            Ok(question) => (Some(question), Error::Timeout),
            Err(error) => (None, error),
        };
        questions.push(question);
        answers.push(Err(answer));
    }
    let mut open = questions.iter().flatten().count();
    while let Some(left) = timeout.checked_sub(os::now() - start).filter(|_| open > 0) {
        for index in poller.wait(Some(left)).into_iter().map(|token| token as usize) {
            let Some(question) = &mut questions[index] else { continue };
            if let Some(answer) = question.read(&addresses[index]).transpose() {
                poller.remove(&question.socket);
                (answers[index], questions[index]) = (answer, None);
                open -= 1;
            }
        }
    }
    Ok(answers)
}

struct Question {
    socket: Socket,
    decoder: Decoder,
    has_said_hello: bool,
}

impl Question {
    fn ask(address: &Address, poller: &Poller, token: u64) -> Result<Self> {
        log::debug!("asking the publisher at {address}");
        let absent = || Error::NoPublisher { address: address.clone(), waited: Duration::ZERO };
        let socket = Socket::connect(address)?.ok_or_else(absent)?;
        poller.add(&socket, token, Interest::Input)?;
        let decoder = Decoder::new(limits::MESSAGE_BYTES);
        let mut question = Self { socket, decoder, has_said_hello: false };
        // A frozen publisher that wakes after we have gone would warn of a stranger that said nothing.
        if address.has_our_lock() {
            question.say_hello()?;
        }
        Ok(question)
    }

    fn say_hello(&mut self) -> Result<()> {
        if !std::mem::replace(&mut self.has_said_hello, true) {
            let hello = wire::Hello { observer: true, ..wire::Hello::default() };
            self.socket.send(&[framing::preamble(), framing::encode(&hello)].concat(), None)?;
        }
        Ok(())
    }

    /// Reads once, so that no publisher can keep us from the others.
    fn read(&mut self, address: &Address) -> Result<Option<PublisherStatus>> {
        match self.socket.receive(self.decoder.space(), &mut VecDeque::new())? {
            Received::Bytes(count) => self.decoder.fill(count),
            Received::Nothing => {}
            Received::HangUp => {
                return Err(Error::Disconnected { address: address.clone(), loss: Loss::Stopped });
            }
        }
        while let Some((message, _)) = self.decoder.next()? {
            match message {
                FromPublisher::Greeting(_) => self.say_hello()?,
                FromPublisher::Report(report) => return Ok(Some(report.into())),
                FromPublisher::Refusal(it) => return Err(Error::Refused(printable(&it.reason))),
                _ => return Err(Error::Protocol("it sent an observer more than a report".into())),
            }
        }
        Ok(None)
    }
}
