//! What travels beside the pixels: times and events, and the terms on which frames are delivered.

use std::fmt;
use std::time::Duration;

use crate::{Error, Result, Value, caps, printable};

/// What happens when a subscriber cannot keep up.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Delivery {
    /// The subscriber misses frames, and the publisher never waits.
    #[default]
    Latest,
    /// The publisher waits, and nothing is dropped.
    Lossless,
}

impl fmt::Display for Delivery {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Delivery::Latest => "latest",
            Delivery::Lossless => "lossless",
        })
    }
}

/// A frame's place in its stream. Times are in nanoseconds, and mean what they do in GStreamer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Timing {
    /// The presentation timestamp.
    pub pts: Option<u64>,
    /// The decoding timestamp.
    pub dts: Option<u64>,
    /// How long the frame lasts.
    pub duration: Option<u64>,
    /// The frame's offset, usually its number.
    pub offset: Option<u64>,
    /// The offset at its end.
    pub offset_end: Option<u64>,
    /// The moment that `pts` stands for, on the clock of [`now`](crate::now). Where it is unset,
    /// subscribers use the moment of publishing.
    pub origin: Option<Duration>,
    /// How long after their origin the publisher sends its frames.
    pub latency: Duration,
    /// GStreamer's buffer flags.
    pub flags: u32,
}

impl Timing {
    /// The flag of a buffer that cannot be decoded without those before it.
    pub const DELTA_UNIT: u32 = 1 << 13;
    /// The flag of a buffer that holds a stream's headers.
    pub const HEADER: u32 = 1 << 10;

    /// Whether it has [`DELTA_UNIT`](Self::DELTA_UNIT), and so is no key frame.
    pub fn is_delta(&self) -> bool {
        self.flags & Self::DELTA_UNIT != 0
    }
}

/// Something that happens between two frames, such as new tags. This crate does not read it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Event {
    /// What kind of event this is. Subscribers skip the kinds that they do not know.
    pub name: String,
    /// Its content.
    pub body: String,
    /// If set, late joiners get this event too, until another with the same key replaces it.
    pub sticky_key: Option<String>,
}

impl Event {
    /// The sticky key of a stream's segment.
    pub const SEGMENT_KEY: &str = "segment";
    /// The sticky key of the tags that last until a new stream starts.
    pub const STREAM_TAGS_KEY: &str = "tags/stream";
    /// The sticky key of the tags that outlast it.
    pub const GLOBAL_TAGS_KEY: &str = "tags/global";

    /// The stream's tags, under GStreamer's names, such as `title` or `bitrate`. Each value is text,
    /// a number or a boolean, and a whole number is unsigned unless it is negative.
    pub fn tags(tags: &[(String, Value)]) -> Result<Self> {
        let mut list = String::from("taglist");
        for (name, value) in tags {
            let is_word = |c: char| c.is_ascii_alphanumeric() || "-_".contains(c);
            let is_name =
                name.starts_with(|c: char| c.is_ascii_alphabetic()) && name.chars().all(is_word);
            let text = match value.plain() {
                Value::Text(text) if !text.contains('\0') => {
                    Some(format!("(string){}", caps::quote(text)))
                }
                Value::Bool(value) => Some(format!("(boolean){value}")),
                Value::Float(value) if value.is_finite() => Some(format!("(double){value:?}")),
                Value::Int(value @ ..0) => Some(format!("(int){value}")),
                Value::Int(value) if name == "duration" => Some(format!("(guint64){value}")),
                Value::Int(value) => u32::try_from(*value).ok().map(|it| format!("(uint){it}")),
                _ => None,
            };
            let Some(text) = text.filter(|_| is_name) else {
                return Err(Error::Invalid(format!(
                    "cannot send the tag '{}': give it a name such as title or track-number, and \
                     text, a number of 32 bits or a boolean",
                    printable(name)
                )));
            };
            list += &format!(", {name}={text}");
        }
        let (list, count) = (caps::quote(&list), tags.len());
        let body =
            format!("tags, tags=(taglist){list}, global=(boolean)false, values=(uint){count};");
        Ok(Self { name: "tags".into(), body, sticky_key: Some(Self::STREAM_TAGS_KEY.into()) })
    }

    /// Whether it goes on describing the frames that follow, also after a filter.
    pub(crate) fn describes_frames(&self) -> bool {
        let keys = [Self::SEGMENT_KEY, Self::STREAM_TAGS_KEY, Self::GLOBAL_TAGS_KEY];
        self.sticky_key.as_deref().is_some_and(|key| keys.contains(&key))
    }
}
