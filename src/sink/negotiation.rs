//! Caps negotiation across the socket.
//!
//! Upstream is asked to change only while no earlier subscriber uses the present caps. Otherwise one
//! that cannot is refused, so that a newcomer never changes or breaks the stream of others.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use cudaipc::{Peer, Publisher};
use gst::prelude::*;

use crate::caps::{self, Feature};
use crate::text;

/// How long upstream may go on with the old caps, and for how many frames, since those that are
/// already queued cannot change.
const PATIENCE: (Duration, u32) = (Duration::from_secs(3), 8);

/// What subscribers accept.
#[derive(Clone)]
struct Wish {
    /// The oldest of them.
    subscriber: u64,
    caps: gst::Caps,
    /// Whether upstream is held to them, and not only offered them first.
    is_binding: bool,
}

impl Wish {
    /// The first wish, narrowed by each later one that agrees with it.
    fn common_to<'a>(
        wishes: impl Iterator<Item = (&'a Peer, gst::Caps)>,
        is_binding: bool,
    ) -> Option<Self> {
        wishes.map(|(peer, caps)| Self { subscriber: peer.id, caps, is_binding }).reduce(
            |first, next| {
                let caps =
                    first.caps.intersect_with_mode(&next.caps, gst::CapsIntersectMode::First);
                if (1..=caps::MOST_STRUCTURES).contains(&caps.size()) {
                    Self { caps, ..first }
                } else {
                    first
                }
            },
        )
    }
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
    /// The newest subscriber of that audience. Ids count up.
    last_served: u64,
    /// Since when, and for how many frames, upstream has not followed.
    waiting: Option<(Instant, u32)>,
    /// Upstream was made to change for subscribers' sake.
    has_changed_caps: bool,
}

impl Negotiation {
    pub fn new(restriction: Restriction, may_renegotiate: bool) -> Self {
        restriction.set(None);
        Self {
            restriction,
            may_renegotiate,
            settled: None,
            last_served: 0,
            waiting: None,
            has_changed_caps: false,
        }
    }

    /// Puts what the subscribers accept first, for an upstream that has yet to choose.
    pub fn suggest(&mut self, publisher: &Publisher) {
        let audience = publisher.audience();
        let in_any_memory =
            |accepts: &str| Feature::ALL.map(|it| wish(accepts, it)).into_iter().collect();
        let wishes =
            audience.iter().filter_map(|(peer, it)| Some((peer, in_any_memory(it.as_ref()?))));
        let wish = Wish::common_to(wishes, false).filter(|_| self.may_renegotiate);
        self.has_changed_caps |= wish.is_some();
        self.restriction.set(wish);
    }

    /// Answers the subscribers that cannot use `current`.
    pub fn review(&mut self, publisher: &Publisher, pad: &gst::Pad, current: &gst::Caps) {
        let version = publisher.audience_version();
        let is_same = |(known, caps): &(u64, gst::Caps)| {
            *known == version && caps.as_ptr() == current.as_ptr()
        };
        if self.settled.as_ref().is_some_and(is_same) {
            return;
        }
        let audience = publisher.audience();
        let has_left = |wish: &Wish| audience.iter().all(|(peer, _)| peer.id != wish.subscriber);
        if self.restriction.get().as_ref().is_some_and(has_left) {
            self.restriction.set(None);
        }
        if audience.is_empty() && std::mem::take(&mut self.has_changed_caps) {
            // The next subscriber should find the stream as it was.
            pad.push_event(gst::event::Reconfigure::new());
        }

        let unserved: Vec<_> = (audience.iter())
            .filter_map(|(peer, accepts)| Some((peer, accepts.as_deref()?)))
            .map(|(peer, accepts)| (peer, accepts, wish(accepts, Feature::of(current))))
            .filter(|(.., wish)| !current.can_intersect(wish))
            .collect();
        let Some((first, ..)) = unserved.first() else {
            (self.settled, self.waiting) = (Some((version, current.clone())), None);
            self.last_served = audience.last().map_or(0, |(peer, _)| peer.id);
            return;
        };
        let keeps_caps = |(peer, _): &(Peer, _)| {
            peer.id <= first.id.max(self.last_served) && unserved.iter().all(|(it, ..)| *it != peer)
        };
        let obstacle = |wish: &gst::Caps| {
            if !self.may_renegotiate {
                Some("the sink has renegotiate=false")
            } else if audience.iter().any(keeps_caps) {
                Some("the caps cannot change while there are other subscribers")
            } else if wish.is_empty() || !pad.peer_query_caps(Some(wish)).can_intersect(wish) {
                Some("nothing upstream of the sink can make other caps")
            } else {
                None
            }
        };
        let refuse = |peer: &Peer, accepts: &str, obstacle: &str| {
            let offered = caps::to_text(current);
            let reason = format!(
                "{obstacle}. Convert the frames in the subscriber's own process. The stream is \
                 {offered}, and the subscriber accepts only {accepts}"
            );
            publisher.refuse(peer, cudaipc::printable(&reason));
        };
        let mut hopeful = Vec::new();
        for subscriber @ (peer, accepts, wish) in &unserved {
            match obstacle(wish) {
                Some(obstacle) => refuse(peer, accepts, obstacle),
                None => hopeful.push(subscriber),
            }
        }
        let wishes = hopeful.iter().map(|(peer, _, wish)| (*peer, wish.clone()));
        if Wish::common_to(wishes, true).is_some_and(|demand| !self.renegotiate(pad, demand)) {
            for (peer, accepts, _) in hopeful {
                refuse(peer, accepts, "upstream of the sink did not change its caps when asked");
            }
        }
    }

    /// Asks upstream for `demand`. False once that has proved to be of no use.
    fn renegotiate(&mut self, pad: &gst::Pad, demand: Wish) -> bool {
        let is_asked = |it: Wish| it.is_binding && it.caps.is_subset(&demand.caps);
        if let Some((since, frames)) = &mut self.waiting
            && self.restriction.get().is_some_and(is_asked)
        {
            *frames += 1;
            let has_hope = since.elapsed() < PATIENCE.0 || *frames < PATIENCE.1;
            if !has_hope {
                self.restriction.set(None);
            }
            return has_hope;
        }
        self.restriction.set(Some(demand));
        (self.waiting, self.has_changed_caps) = (Some((Instant::now(), 0)), true);
        pad.push_event(gst::event::Reconfigure::new());
        true
    }
}

/// What a subscriber accepts, in one kind of memory. Text that is no caps accepts nothing.
fn wish(accepts: &str, feature: Feature) -> gst::Caps {
    let caps = text::parse_caps(accepts).filter(|caps| caps.size() <= caps::MOST_STRUCTURES);
    caps.map_or_else(gst::Caps::new_empty, |caps| feature.apply(&caps))
}
