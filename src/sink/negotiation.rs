//! Caps negotiation across the socket.
//!
//! What a subscriber gets must not depend on who else is there. So upstream makes its own caps, and
//! each subscriber converts those. Upstream is restricted for two reasons only:
//!
//! - All subscribers would convert to the very same caps, and upstream can do that for them.
//! - A subscriber needs what it cannot convert to, such as a frame rate. Upstream changes for it if
//!   no earlier subscriber would notice, and then stays as it is for as long as that subscriber does.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use cudaipc::unstable::CapsRequest;
use cudaipc::{Peer, Publisher};
use gst::prelude::*;

use super::CAT;
use crate::caps::{self, Feature};
use crate::source::conversion;
use crate::{bus, text};

/// How long upstream may go on with the old caps, and for how many frames, since those that are
/// already queued cannot change.
const PATIENCE: (Duration, u32) = (Duration::from_secs(3), 8);

/// What one subscriber accepts.
struct Request {
    peer: Peer,
    converts: bool,
    /// In the memory that the stream uses, or in each if it has yet to start.
    caps: gst::Caps,
}

impl Request {
    fn all(publisher: &Publisher, features: &[Feature]) -> Vec<Self> {
        let parse = |CapsRequest { peer, caps, converts, .. }| {
            // Text that is no caps accepts nothing.
            let bare = text::parse_caps(caps.as_deref().unwrap_or("video/x-raw"))
                .filter(|caps| caps.size() <= caps::MOST_STRUCTURES)
                .map_or_else(gst::Caps::new_empty, |caps| caps::without_local_fields(&caps));
            let in_memory = |it: &Feature| if caps.is_some() { it.apply(&bare) } else { it.caps() };
            Self { peer, converts, caps: features.iter().map(in_memory).collect() }
        };
        publisher.requests().into_iter().map(parse).collect()
    }

    /// What upstream has to see to, if it would otherwise make `own`.
    fn needs(&self, own: &gst::Caps) -> gst::Caps {
        if self.converts { conversion::needs(&self.caps, own) } else { self.caps.clone() }
    }

    /// Whether it can use such frames, as they are or converted.
    fn can_use(&self, caps: &gst::Caps) -> bool {
        self.needs(caps).can_intersect(caps)
    }
}

/// The first caps, narrowed by each later one that agrees with them.
fn common_to(caps: impl Iterator<Item = gst::Caps>) -> Option<gst::Caps> {
    caps.reduce(|first, next| {
        let both = first.intersect_with_mode(&next, gst::CapsIntersectMode::First);
        if (1..=caps::MOST_STRUCTURES * Feature::ALL.len()).contains(&both.size()) {
            both
        } else {
            first
        }
    })
}

/// The fixed caps that all subscribers would convert `own` to, if upstream may do that for them.
fn unanimous(requests: &[Request], own: &gst::Caps) -> Option<gst::Caps> {
    let target = |it: &Request| {
        let converts = it.converts && !it.caps.can_intersect(own);
        converts.then(|| conversion::replaceable(&it.caps, own)).flatten()
    };
    let common =
        requests.iter().map(target).reduce(|all, next| Some(all?.intersect(next.as_ref()?)))?;
    common.filter(|caps| !caps.is_empty())
}

/// What upstream would rather make. Converters put what they are given first.
fn first_choice(pad: &gst::Pad) -> gst::Caps {
    let mut caps = caps::filtered(caps::available(), Some(&pad.peer_query_caps(None)));
    caps.truncate();
    caps
}

/// The caps that upstream is likely to make of its [`first_choice`], if nobody restricts it.
fn likely(choice: &gst::Caps) -> gst::Caps {
    let mut likely = gst::Caps::new_empty_simple("video/x-raw");
    if let Some(mut structure) = choice.structure(0).map(ToOwned::to_owned) {
        // These are the values that GStreamer's sources and mixers fall back on.
        structure.fixate_field_nearest_int("width", 320);
        structure.fixate_field_nearest_int("height", 240);
        for (name, usual) in [("framerate", (30, 1)), ("pixel-aspect-ratio", (1, 1))] {
            if structure.has_field(name) {
                structure.fixate_field_nearest_fraction(name, usual);
            } else {
                structure.set(name, gst::Fraction::from(usual));
            }
        }
        structure.fixate();
        likely = structure.into();
    }
    Feature::of(choice).apply(&likely)
}

/// The caps that upstream is asked for.
#[derive(Clone)]
struct Wish {
    caps: gst::Caps,
    /// What upstream made before, and its [`first_choice`] then. If it had yet to start, it is
    /// only offered the caps first.
    own: Option<(gst::Caps, gst::Caps)>,
}

/// What the sink's queries share with its streaming thread.
#[derive(Clone, Default)]
pub struct Restriction {
    wish: Arc<Mutex<Option<Wish>>>,
    has_renegotiated: Arc<AtomicBool>,
}

impl Restriction {
    /// The answer to a caps query. If upstream can no longer meet the restriction, it is the
    /// subscriber that converts or fails, and not the stream.
    pub fn caps(&self, filter: Option<&gst::Caps>) -> gst::Caps {
        let available = caps::filtered(caps::available(), filter);
        let Some(wish) = self.get() else { return available };
        let mut caps = available.intersect_with_mode(&wish.caps, gst::CapsIntersectMode::First);
        if caps.is_empty() || wish.own.is_none() {
            caps.merge(available);
        }
        caps
    }

    /// Notes a caps event or an allocation query, with which upstream ends each negotiation.
    pub fn note_renegotiation(&self) {
        self.has_renegotiated.store(true, Ordering::Relaxed);
    }

    fn get(&self) -> Option<Wish> {
        self.wish.lock().unwrap().clone()
    }

    fn replace(&self, wish: Option<Wish>) -> Option<Wish> {
        self.has_renegotiated.store(false, Ordering::Relaxed);
        std::mem::replace(&mut self.wish.lock().unwrap(), wish)
    }
}

/// A change that upstream has been asked for. There is one at a time.
struct Change {
    since: Instant,
    frames: u32,
    /// What shows that it is complete, if that is known.
    expected: Option<gst::Caps>,
}

pub struct Negotiation {
    restriction: Restriction,
    may_renegotiate: bool,
    change: Option<Change>,
    /// The audience and the caps that were last found to need no change.
    settled: Option<(u64, gst::Caps)>,
    /// The newest subscriber of that audience. Ids count up.
    last_served: u64,
    /// The newest subscriber that was there when upstream was offered caps before it had chosen.
    last_offered: u64,
    /// The caps that upstream last failed to change to, while those who wanted them are there.
    ignored: Option<gst::Caps>,
}

impl Negotiation {
    pub fn new(restriction: Restriction, may_renegotiate: bool) -> Self {
        let (change, settled, last_served, last_offered, ignored) = Default::default();
        Self { restriction, may_renegotiate, change, settled, last_served, last_offered, ignored }
    }

    /// Puts what the subscribers need first, for an upstream that has yet to choose.
    pub fn suggest(&mut self, publisher: &Publisher, pad: &gst::Pad) {
        publisher.hold_newcomers(true);
        let (requests, own) = (Request::all(publisher, &Feature::ALL), likely(&first_choice(pad)));
        let needs = common_to(requests.iter().map(|it| it.needs(&own)));
        if let Some(needs) = needs.filter(|_| self.may_renegotiate) {
            // What a subscriber merely prefers must not lure upstream away from its own caps.
            let mut structures = Vec::from_iter(needs.iter_with_features());
            structures.sort_by_key(|(it, _)| !own.iter().any(|own| it.can_intersect(own)));
            let caps = structures.into_iter().map(|(a, b)| (a.to_owned(), b.to_owned())).collect();
            self.restriction.replace(Some(Wish { caps, own: None }));
            self.last_offered = requests.last().map_or(0, |it| it.peer.id);
        }
    }

    /// Decides, before a frame in `current` is published, who gets it and what upstream makes next.
    pub fn review(&mut self, publisher: &Publisher, pad: &gst::Pad, current: &gst::Caps) {
        let version = publisher.audience_version();
        let is_same = |(known, caps): &(u64, gst::Caps)| {
            *known == version && caps.as_ptr() == current.as_ptr()
        };
        let has_renegotiated = self.restriction.has_renegotiated.load(Ordering::Relaxed);
        let is_settled = !has_renegotiated && self.settled.as_ref().is_some_and(is_same);
        if is_settled || self.is_changing(publisher, pad, current) {
            return;
        }
        self.restriction.has_renegotiated.store(false, Ordering::Relaxed);
        let mut requests = Request::all(publisher, &[Feature::of(current)]);
        if let Some(wish) = self.restriction.get() {
            let in_memory = |caps: &gst::Caps| Feature::of(current).apply(caps);
            let choice = first_choice(pad);
            let (own, is_stale) = match &wish.own {
                Some((own, then)) => (in_memory(own), *then != choice),
                None => (in_memory(&likely(&choice)), false),
            };
            let was_needless =
                wish.caps.can_intersect(&own) && in_memory(&choice).can_intersect(current);
            if !wish.caps.can_intersect(current) || was_needless {
                self.restriction.replace(None);
            } else if self.is_needed(&requests, &own, pad, current) {
                // It stays, whatever the others want.
            } else if is_stale {
                // Upstream's own caps have changed, and only lifting the restriction shows to what.
                self.ignored = self.restriction.replace(None).map(|wish| wish.caps);
                return self.ask(pad, None);
            } else if !unanimous(&requests, &own).is_some_and(|it| it == wish.caps) {
                return self.ask(pad, None);
            }
        }
        if let Some(wish) = self.demand(publisher, &mut requests, pad, current) {
            publisher.hold_newcomers(true);
            // Whoever has joined meanwhile is not held back, and must have a say.
            if publisher.audience_version() == version {
                self.ask(pad, Some(wish));
            }
            return;
        }
        publisher.hold_newcomers(self.restriction.get().is_some());
        requests.iter().for_each(|it| publisher.admit(&it.peer));
        self.last_served = requests.last().map_or(0, |it| it.peer.id);
        self.settled = Some((version, current.clone()));
        self.ignored.take_if(|_| requests.is_empty());
    }

    /// Sets or lifts the restriction, and has upstream choose again.
    fn ask(&mut self, pad: &gst::Pad, wish: Option<Wish>) {
        let caps = wish.as_ref().map(|it| it.caps.clone());
        gst::debug!(CAT, obj = pad, "changing the restriction on upstream to {caps:?}");
        let own = self.restriction.replace(wish).and_then(|old| old.own);
        // Upstream may well fill in these fields in another way than before.
        let expected =
            caps.or(own.map(|(own, _)| caps::without(&own, &["colorimetry", "chroma-site"])));
        self.change = Some(Change { since: Instant::now(), frames: 0, expected });
        self.settled = None;
        pad.push_event(gst::event::Reconfigure::new());
    }

    /// Whether upstream has yet to do as it was asked, and still has time to.
    fn is_changing(&mut self, publisher: &Publisher, pad: &gst::Pad, current: &gst::Caps) -> bool {
        let Some(change) = &mut self.change else { return false };
        change.frames += 1;
        let is_complete = match &change.expected {
            Some(caps) => caps.can_intersect(current),
            None => self.restriction.has_renegotiated.load(Ordering::Relaxed),
        };
        if !is_complete && (change.since.elapsed() < PATIENCE.0 || change.frames < PATIENCE.1) {
            return true;
        } else if !is_complete {
            gst::warning!(CAT, obj = pad, "upstream did not change its caps when asked");
            self.ignored = self.restriction.replace(None).map(|wish| wish.caps);
            pad.push_event(gst::event::Reconfigure::new());
        }
        // The frame that is kept for late joiners is from before the change.
        publisher.restart(|_| false);
        self.change = None;
        false
    }

    /// Whether a subscriber depends on the restriction, without which upstream would make `own`.
    fn is_needed(
        &self,
        requests: &[Request],
        own: &gst::Caps,
        pad: &gst::Pad,
        current: &gst::Caps,
    ) -> bool {
        let is_new = |it: &Request| it.peer.id > self.last_served;
        let depends_on_it = |it: &&Request| {
            let would_notice = !it.converts && (!is_new(it) || it.peer.id <= self.last_offered);
            it.can_use(current) && (would_notice || !it.can_use(own))
        };
        let Some(holder) = requests.iter().find(depends_on_it) else { return false };
        let needs = holder.needs(own);
        let is_affected = |it: &&Request| {
            let wants_it = !it.caps.can_intersect(own) && it.caps.is_subset(&needs);
            is_new(it) && it.peer != holder.peer && it.can_use(current) && !wants_it
        };
        if let Some(newcomer) = requests.iter().rfind(is_affected)
            && let Some(sink) = pad.parent_element()
        {
            let text = format!(
                "{} gets frames that were made for {}, which cannot convert the producer's own. \
                 Update that subscriber, do not give it io-mode=import, give it max-rate in place \
                 of a framerate, or add videoconvert after its source. The stream is {}",
                newcomer.peer,
                holder.peer,
                caps::to_text(current)
            );
            bus::warn(&sink, text);
        }
        true
    }

    /// What to ask upstream for. Those who can neither have their way nor convert are refused.
    fn demand(
        &self,
        publisher: &Publisher,
        requests: &mut Vec<Request>,
        pad: &gst::Pad,
        current: &gst::Caps,
    ) -> Option<Wish> {
        let obstacle = |caps: &gst::Caps, is_in_use: bool| {
            if !self.may_renegotiate {
                Some("the sink has renegotiate=false")
            } else if is_in_use {
                Some("the caps cannot change while there are other subscribers")
            } else if caps.is_empty() || !pad.peer_query_caps(Some(caps)).can_intersect(caps) {
                Some("nothing upstream of the sink can make other caps")
            } else if self.ignored.as_ref().is_some_and(|ignored| ignored.is_subset(caps)) {
                Some("upstream of the sink did not change its caps when asked")
            } else {
                None
            }
        };
        let is_stuck = |it: &Request| !it.can_use(current);
        let is_in_use = requests.iter().find(|it| is_stuck(it)).is_some_and(|first| {
            let mut earlier =
                requests.iter().filter(|it| it.peer.id <= first.peer.id.max(self.last_served));
            let needs = first.needs(current);
            earlier.any(|it| it.can_use(current) && !it.caps.is_subset(&needs))
        });
        requests.retain(|it| {
            let obstacle = is_stuck(it).then(|| obstacle(&it.needs(current), is_in_use)).flatten();
            let Some(obstacle) = obstacle else { return true };
            let reason = format!(
                "{obstacle}. Convert the frames in the subscriber's own process: {}. The stream \
                 is {}, and the subscriber accepts only {}",
                conversion::REMEDY,
                caps::to_text(current),
                caps::to_text(&it.caps)
            );
            publisher.refuse(&it.peer, cudaipc::printable(&reason));
            false
        });

        let needs = requests.iter().filter(|it| is_stuck(it)).map(|it| it.needs(current));
        let caps = common_to(needs).or_else(|| {
            let is_free = self.restriction.get().is_none();
            unanimous(requests, current).filter(|caps| is_free && obstacle(caps, false).is_none())
        })?;
        let own = self.restriction.get().map(|wish| wish.own);
        let own = own.flatten().unwrap_or_else(|| (current.clone(), first_choice(pad)));
        Some(Wish { caps, own: Some(own) })
    }
}
