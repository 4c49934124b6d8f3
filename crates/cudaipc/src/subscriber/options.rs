//! How a subscriber behaves.

use std::sync::Arc;
use std::time::Duration;

use crate::cuda::{Context, Device, Uuid};
use crate::{Accepts, Delivery, Result, Trust};

/// Gives the context in which to read frames that are on a GPU.
pub type ContextSource = Arc<dyn Fn(Device) -> Result<Context> + Send + Sync>;

/// How a [`Subscriber`](super::Subscriber) behaves.
#[derive(Clone)]
pub struct SubscriberOptions {
    /// The most frames on loan at a time, whether queued or held. The default is 16.
    pub window: u32,
    /// `Lossless`, the default, takes what the publisher offers. `Latest` never holds it up.
    pub delivery: Delivery,
    /// Under `latest` delivery, how far the next frame may lag behind the newest before the
    /// subscriber skips ahead. The default is 50 ms, so that bursts and jitter cost no frames.
    pub patience: Duration,
    /// Whether to wait for the next publisher when one goes away. The default is to.
    pub reconnect: bool,
    /// How long to wait for a publisher, each time. The default is for ever.
    pub connection_timeout: Option<Duration>,
    /// Whose frames to take.
    pub trust: Trust,
    /// The formats that the caller can use.
    pub accepts: Accepts,
    /// How long to spin for the next frame before sleeping. It trades a core for a few tens of
    /// microseconds. The default is not to.
    pub busy_poll: Duration,
    /// What the publisher calls this subscriber. The default is the name of the process.
    pub name: Option<String>,
    /// Where to map GPU memory. The default is the GPU's primary context.
    pub context: Option<ContextSource>,
}

impl Default for SubscriberOptions {
    fn default() -> Self {
        Self {
            window: 16,
            delivery: Delivery::Lossless,
            patience: Self::PATIENCE,
            reconnect: true,
            connection_timeout: None,
            trust: Trust::default(),
            accepts: Accepts::Anything,
            busy_poll: Duration::ZERO,
            name: None,
            context: None,
        }
    }
}

impl SubscriberOptions {
    /// The default [`patience`](Self::patience).
    pub const PATIENCE: Duration = Duration::from_millis(50);

    pub(super) fn context_for(&self, gpu: Uuid) -> Result<Context> {
        self.context_on(Device::with_uuid(gpu)?)
    }

    pub(super) fn context_on(&self, device: Device) -> Result<Context> {
        match &self.context {
            Some(source) => source(device),
            None => Context::primary(device),
        }
    }
}

/// Who waits for a frame that the publisher's GPU is still writing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum WaitOn {
    /// The subscriber does, so every frame is complete on arrival.
    #[default]
    Cpu,
    /// The frame is handed over at once, and all GPU work that is queued in its context from then on
    /// waits for it. On a busy GPU, that work then runs a time slice sooner.
    ///
    /// If the write does not end, that work runs anyway within [`GATE_TIME`](crate::limits::GATE_TIME),
    /// and [`SubscriberNotice::Incomplete`](crate::SubscriberNotice::Incomplete) names the frame.
    /// Frames that the CPU can read are complete on arrival.
    Gpu,
}

impl std::str::FromStr for WaitOn {
    type Err = crate::Error;

    fn from_str(text: &str) -> Result<Self> {
        match text.trim().to_ascii_lowercase().as_str() {
            "cpu" => Ok(Self::Cpu),
            "gpu" => Ok(Self::Gpu),
            _ => Err(crate::Error::Invalid(format!(
                "a subscriber cannot wait on '{}'; use cpu or gpu",
                crate::printable(text)
            ))),
        }
    }
}
