//! Caps negotiation across the socket.
//!
//! Upstream is asked to change only for a sole subscriber. Any other that cannot use the present
//! caps is refused, so that a newcomer never changes the stream of others.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use cudaipc::{Peer, Publisher};
use gst::prelude::*;

use crate::caps::{self, Feature};
use crate::text;

/// How long upstream may go on with the old caps, and for how many frames, since those that are
/// already queued cannot change.
const PATIENCE: (Duration, u32) = (Duration::from_secs(3), 8);

/// What one subscriber accepts.
#[derive(Clone, PartialEq)]
struct Wish {
    subscriber: u64,
    caps: gst::Caps,
    /// Whether upstream is held to them, and not only offered them first.
    is_binding: bool,
}

/// The caps that upstream is asked for, for a subscriber's sake. Caps queries read it on any thread.
#[derive(Clone, Default)]
pub struct Restriction(Arc<Mutex<Option<Wish>>>);

impl Restriction {
    /// The answer to a caps query. If upstream can no longer meet the restriction, it is the
    /// subscriber that fails, and not the stream.
    pub fn caps(&self, filter: Option<&gst::Caps>) -> gst::Caps {
        let available = caps::filtered(caps::available(), filter);
        let Some(wish) = self.get() else { return available };
        let mut caps = available.intersect_with_mode(&wish.caps, gst::CapsIntersectMode::First);
        if caps.is_empty() || !wish.is_binding {
            caps.merge(available);
        }
        caps
    }

    fn set(&self, wish: Option<Wish>) {
        *self.0.lock().unwrap() = wish;
    }

    fn get(&self) -> Option<Wish> {
        self.0.lock().unwrap().clone()
    }
}

pub struct Negotiation {
    restriction: Restriction,
    may_renegotiate: bool,
    /// The audience and the caps that were last found to agree.
    settled: Option<(u64, gst::Caps)>,
    /// Since when, and for how many frames, upstream has not followed.
    waiting: Option<(Instant, u32)>,
}

impl Negotiation {
    pub fn new(restriction: Restriction, may_renegotiate: bool) -> Self {
        restriction.set(None);
        Self { restriction, may_renegotiate, settled: None, waiting: None }
    }

    /// Puts what a sole subscriber accepts first, for an upstream that has yet to choose.
    pub fn suggest(&self, publisher: &Publisher) {
        if self.may_renegotiate
            && let [(peer, Some(accepts))] = &publisher.audience()[..]
            && let Some(wish) = text::parse_caps(accepts)
        {
            let caps = Feature::ALL.into_iter().map(|feature| feature.apply(&wish)).collect();
            self.restriction.set(Some(Wish { subscriber: peer.id, caps, is_binding: false }));
        }
    }

    /// Answers the subscribers that cannot use `current`.
    pub fn review(&mut self, publisher: &Publisher, pad: &gst::Pad, current: &gst::Caps) {
        let version = publisher.audience_version();
        if self
            .settled
            .as_ref()
            .is_some_and(|(known, caps)| *known == version && caps.as_ptr() == current.as_ptr())
        {
            return;
        }
        let audience = publisher.audience();
        if self
            .restriction
            .get()
            .is_some_and(|wish| audience.iter().all(|(peer, _)| peer.id != wish.subscriber))
        {
            self.restriction.set(None);
        }

        let is_alone = audience.len() == 1;
        let mut is_settled = true;
        for (peer, accepts) in audience {
            let Some(accepts) = accepts else { continue };
            let wish = text::parse_caps(&accepts).map(|wish| Feature::of(current).apply(&wish));
            let wish = wish.unwrap_or_else(gst::Caps::new_empty);
            if current.can_intersect(&wish) {
                continue;
            }
            match self.renegotiate(pad, &peer, wish, is_alone) {
                Ok(()) => is_settled = false,
                Err(obstacle) => {
                    let offered = caps::to_text(current);
                    let reason = format!(
                        "{obstacle}. Convert the frames in the subscriber's own process. The stream \
                         is {offered}, and the subscriber accepts only {accepts}"
                    );
                    publisher.refuse(&peer, cudaipc::printable(&reason));
                }
            }
        }
        if is_settled {
            (self.settled, self.waiting) = (Some((version, current.clone())), None);
        }
    }

    /// Asks upstream for `wish`, or tells why that is of no use.
    fn renegotiate(
        &mut self,
        pad: &gst::Pad,
        peer: &Peer,
        wish: gst::Caps,
        is_alone: bool,
    ) -> Result<(), &'static str> {
        if !self.may_renegotiate {
            return Err("the sink has renegotiate=false");
        } else if !is_alone {
            return Err("the caps cannot change while there are other subscribers");
        }
        let demand = Some(Wish { subscriber: peer.id, caps: wish.clone(), is_binding: true });
        if let Some((since, frames)) = &mut self.waiting
            && self.restriction.get() == demand
        {
            *frames += 1;
            if since.elapsed() < PATIENCE.0 || *frames < PATIENCE.1 {
                return Ok(());
            }
            self.restriction.set(None);
            return Err("upstream of the sink did not change its caps when asked");
        }
        if wish.is_empty() || !pad.peer_query_caps(Some(&wish)).can_intersect(&wish) {
            return Err("nothing upstream of the sink can make other caps");
        }
        self.restriction.set(demand);
        self.waiting = Some((Instant::now(), 0));
        pad.push_event(gst::event::Reconfigure::new());
        Ok(())
    }
}
