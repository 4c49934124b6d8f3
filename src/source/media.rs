//! Turns a frame that is not raw video into a buffer.

use cudaipc::{Frame, Media, Timing};
use gst::BufferFlags;
use gst_audio::{AudioInfo, AudioLayout};

use super::output::{HostLoan, REQUESTED, WINDOW};
use super::timeline::Content;
use crate::bus::{CopyReason, Error, Result};
use crate::enums::IoMode;
use crate::meta::audio;
use crate::text;

pub struct MediaOutput {
    pub media: Media,
    pub caps: gst::Caps,
    /// Present for audio whose channels lie one after another.
    planar: Option<AudioInfo>,
    /// No buffer has been given in these caps.
    is_new: bool,
}

impl MediaOutput {
    pub fn new(media: &Media) -> Result<Self> {
        let caps = text::parse_caps(media.caps()).filter(|caps| caps.is_fixed());
        let caps = caps.ok_or_else(|| {
            Error::Format(format!("the publisher's caps are not valid and fixed: {}", media.caps()))
        })?;
        let audio = (media.name() == "audio/x-raw").then(|| AudioInfo::from_caps(&caps).ok());
        let planar = audio.flatten().filter(|it| it.layout() == AudioLayout::NonInterleaved);
        Ok(Self { media: media.clone(), caps, planar, is_new: true })
    }

    pub fn content(&self) -> Content {
        if self.media.name().starts_with("audio/") { Content::Sound } else { Content::Coded }
    }

    /// The stream headers in the caps, if `frame` is the first and they came before it.
    pub fn missed_headers(&mut self, frame: &Frame) -> Vec<gst::Buffer> {
        // Opus has its headers in the caps alone, and muxers take no buffers of them.
        let is_late = frame.sequence() > 0
            && frame.timing().flags & Timing::HEADER == 0
            && self.media.name() != "audio/x-opus";
        let structure =
            self.caps.structure(0).filter(|_| std::mem::take(&mut self.is_new) && is_late);
        let headers = structure.and_then(|it| it.get::<gst::ArrayRef>("streamheader").ok());
        let header = |value: &glib::SendValue| {
            let mut header = value.get::<gst::Buffer>().ok()?;
            header.make_mut().set_flags(BufferFlags::HEADER);
            Some(header)
        };
        headers.iter().flat_map(|it| it.iter()).filter_map(header).collect()
    }

    /// The buffer for `frame`, and why it is a copy if it is one.
    pub fn buffer(&self, frame: Frame, mode: IoMode) -> Result<(gst::Buffer, Option<CopyReason>)> {
        if frame.bytes().is_none() {
            return Err(Error::Format(format!("the publisher sends {} on a GPU", frame.format())));
        }
        let reason = match mode {
            IoMode::Copy => Some(REQUESTED),
            IoMode::Auto => frame.crowds_window().then_some(WINDOW),
            IoMode::Import => None,
        };
        let (start, size) =
            (frame.layout().planes()[0].offset, frame.format().extents()[0].row_bytes);
        let loan = HostLoan(frame, start..start + size);
        let mut buffer = match reason {
            _ if size == 0 => gst::Buffer::new(),
            Some(_) => gst::Buffer::from_mut_slice(loan.as_ref().to_vec()),
            None => gst::Buffer::from_slice(loan),
        };
        if let Some(info) = self.planar.as_ref().filter(|info| size >= info.bpf() as usize) {
            audio::describe_packed(buffer.make_mut(), info);
        }
        Ok((buffer, reason))
    }
}
