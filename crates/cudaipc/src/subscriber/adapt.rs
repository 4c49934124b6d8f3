//! Giving the caller the frames that it has asked for: at its rate, in its format, on its GPU,
//! decodable, and as copies if it keeps too many.

use std::time::Duration;

use super::{Accepts, Frame, Item, Subscriber, SubscriberNotice};
use crate::protocol::convert::nanoseconds;
use crate::protocol::rate::{Decimator, FrameTime, frame_step};
use crate::protocol::wire::{self, PublisherFeature};
use crate::{Error, Readers, Result, Timing, os};

/// Makes frames that a subscriber accepts of those that it does not.
pub trait Convert: Send + Sync {
    /// A complete frame from [`Frame::derive`], or `None` if there is no such conversion.
    fn convert(&mut self, frame: &Frame, accepts: &Accepts) -> Result<Option<Frame>>;
}

impl Subscriber {
    pub(super) fn adapt(&mut self, mut frame: Frame) -> Result<Option<Item>> {
        let time = FrameTime::new(frame.timing().pts, frame.timing().duration, frame.published());
        let is_media = frame.format().as_media().is_some();
        if !is_media
            && !self.publisher_has(PublisherFeature::LimitsRate)
            && !self.decimator.takes(time)
        {
            self.skipped = self.skipped.saturating_add(frame.dropped());
            frame.set_readers(Readers::Streams(Vec::new()));
            return Ok(None);
        } else if let Some(duration) = time.duration.filter(|_| !is_media) {
            let step = frame_step(self.decimator.interval(), duration);
            frame.timing_mut().duration = Some(nanoseconds(duration.saturating_mul(step)));
        }
        frame.add_missed(std::mem::take(&mut self.skipped));
        self.stats.received += 1;
        self.stats.memory = Some(frame.memory());

        if !self.options.accepts.allows(frame.format()) {
            return self.convert(frame);
        }
        match self.bring_to_device(&mut frame) {
            Ok(None) => {}
            Ok(Some(copy)) => return Ok(Some(Item::Frame(copy))),
            Err(error) => {
                self.skip(frame);
                return Err(error);
            }
        }
        if is_media && !self.can_decode(&frame) {
            self.request_key_frame();
            self.skip(frame);
            Ok(None)
        } else if is_media && !self.decimator.interval().is_zero() && self.stats.received == 1 {
            self.next = Some(Ok(Item::Frame(frame)));
            Ok(Some(Item::Notice(SubscriberNotice::RateIgnored)))
        } else if self.copies_when_crowded && frame.crowds_window() {
            match frame.copy() {
                Ok(copy) => Ok(self.replace(frame, copy, "window-full", SubscriberNotice::Copying)),
                Err(error) => {
                    if self.warnings.allows(os::now()) {
                        log::warn!("{frame:?} is lent, since it cannot be copied: {error}");
                    }
                    Ok(Some(Item::Frame(frame)))
                }
            }
        } else {
            Ok(Some(Item::Frame(frame)))
        }
    }

    /// After a late start or a missed buffer, only a key frame can be decoded.
    fn can_decode(&mut self, frame: &Frame) -> bool {
        if frame.format().as_media().is_some_and(crate::Media::is_system_stream) {
            return true;
        }
        let timing = frame.timing();
        let is_broken = frame.sequence() != 0 && (self.needs_key_frame || frame.dropped() > 0);
        let is_header = timing.flags & Timing::HEADER != 0
            && frame.format().as_media().is_some_and(crate::Media::has_headers);
        self.needs_key_frame = is_broken && (timing.is_delta() || is_header);
        !self.needs_key_frame || is_header
    }

    /// Asks the publisher for a key frame. It passes on at most one request a second.
    pub fn request_key_frame(&self) {
        self.session().inspect(|session| session.request_key_frame());
    }

    fn convert(&mut self, frame: Frame) -> Result<Option<Item>> {
        let accepts = self.options.accepts.clone();
        let converted = self.converter.as_mut().map_or(Ok(None), |it| it.convert(&frame, &accepts));
        if self.converter.is_some() {
            self.request(accepts, !matches!(converted, Ok(None)));
        }
        let converted = converted.and_then(|converted| {
            let place = |mut it: Frame| Ok(self.bring_to_device(&mut it)?.unwrap_or(it));
            converted.map(place).transpose()
        });
        match converted {
            Ok(Some(converted)) => {
                Ok(self.replace(frame, converted, "convert", SubscriberNotice::Converting))
            }
            Ok(None) => self.decline(frame).map(|()| None),
            Err(error) => {
                self.skip(frame);
                Err(error)
            }
        }
    }

    /// Delivers `copy` for `frame`, behind `notice` if it is the first for that reason.
    fn replace(
        &mut self,
        mut frame: Frame,
        copy: Frame,
        reason: &str,
        notice: SubscriberNotice,
    ) -> Option<Item> {
        frame.set_readers(Readers::Streams(Vec::new()));
        if self.copies.count(reason) {
            self.next = Some(Ok(Item::Frame(copy)));
            return Some(Item::Notice(notice));
        }
        Some(Item::Frame(copy))
    }

    /// Gives back a frame whose format the caller cannot use, and counts it as dropped. That is an
    /// error unless the publisher may yet change to what the caller accepts.
    pub fn decline(&mut self, frame: Frame) -> Result<()> {
        let (offered, is_media) = (frame.format().to_string(), frame.format().as_media().is_some());
        self.skip(frame);
        if self.publisher_has(PublisherFeature::Negotiates) && !is_media {
            return Ok(());
        }
        Err(Error::NotNegotiated { offered, wanted: self.options.accepts.to_string() })
    }

    /// Gives back a frame unused, and counts it as dropped.
    pub fn skip(&mut self, frame: Frame) {
        self.stats.dropped = self.stats.dropped.saturating_add(1);
        self.stats.received = self.stats.received.saturating_sub(1);
        self.skipped = self.skipped.saturating_add(frame.dropped()).saturating_add(1);
        frame.skip();
    }

    /// Changes the formats that the caller can use, and tells the publisher.
    pub fn set_accepts(&mut self, accepts: Accepts) -> Result<()> {
        accepts.check().map(|()| self.request(accepts, self.hello.converts))
    }

    pub(crate) fn request(&mut self, accepts: Accepts, converts: bool) {
        if accepts != self.options.accepts || converts != self.hello.converts {
            let request = wire::Accepts { caps: accepts.to_caps(), converts };
            if let Some(session) = self.session() {
                session.tell_accepts(&request);
            }
            (self.hello.accepts, self.hello.converts) = (request.caps, converts);
            self.options.accepts = accepts;
        }
    }

    /// Asks for evenly spaced frames, at no more than `rate` in each second of their timestamps, or
    /// with `None` for all frames. The others are not sent and are no drops, and each frame's
    /// duration covers them. A subscriber that is connected connects again.
    pub fn set_max_rate(&mut self, rate: Option<f64>) -> Result<()> {
        let interval = match rate {
            None => Duration::ZERO,
            Some(rate @ 1e-6..) => Duration::from_secs_f64(1.0 / rate),
            Some(rate) => {
                return Err(Error::Invalid(format!(
                    "{rate} frames a second is not a possible rate; choose one of at least 0.000001"
                )));
            }
        };
        if interval != self.decimator.interval() {
            (self.decimator, self.hello.min_interval) =
                (Decimator::new(interval), nanoseconds(interval));
            self.disconnect();
        }
        Ok(())
    }

    /// While set, a frame that [crowds the window](Frame::crowds_window) is delivered as a
    /// [`copy`](Frame::copy), so that a caller who keeps many frames never stops the stream.
    pub fn set_copy_when_crowded(&mut self, copy: bool) {
        self.copies_when_crowded = copy;
    }
}
