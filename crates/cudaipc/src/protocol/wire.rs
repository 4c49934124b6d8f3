//! The messages, as Protocol Buffers. Numbers are never reused, and unknown fields are skipped.

use prost::Message;

/// A message with its number in the header.
pub trait Kind: Message + Default {
    const KIND: u16;
    /// A reader that does not know the kind skips it.
    const IS_OPTIONAL: bool = false;
}

/// Declares the messages of one direction, and the enum that holds any of them.
macro_rules! messages {
    ($(#[$doc:meta])* enum $any:ident { $($kind:literal => $name:ident,)+ }) => {
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq)]
        pub enum $any {
            $($name($name),)+
        }

        $(impl Kind for $name {
            const KIND: u16 = $kind;
        })+

        impl super::framing::Direction for $any {
            fn decode(kind: u16, body: &[u8]) -> Option<Result<Self, prost::DecodeError>> {
                match kind {
                    $($kind => Some($name::decode(body).map(Self::$name)),)+
                    _ => None,
                }
            }
        }
    };
}

messages! {
    /// What a publisher sends.
    enum FromPublisher {
        1 => Greeting,
        2 => Refusal,
        3 => Terms,
        4 => Region,
        5 => Retire,
        6 => Format,
        7 => Frame,
        8 => Event,
        9 => Behind,
        10 => End,
        11 => Goodbye,
        12 => Report,
    }
}

messages! {
    /// What a subscriber sends.
    enum FromSubscriber {
        101 => Hello,
        102 => Release,
        103 => Unmapped,
        104 => Accepts,
        105 => EndSeen,
        106 => Leave,
    }
}

/// A feature bit: the publisher answers `Accepts` with other frames or with a `Refusal`.
pub const NEGOTIATES: u64 = 1;

#[derive(Clone, PartialEq, Message)]
pub struct Greeting {
    #[prost(uint64, tag = "1")]
    pub features: u64,
    /// Tells the publisher's process from all others, in any PID namespace.
    #[prost(fixed64, tag = "2")]
    pub process: u64,
}

#[derive(Clone, PartialEq, Message)]
pub struct Hello {
    #[prost(uint64, tag = "1")]
    pub features: u64,
    #[prost(string, tag = "2")]
    pub name: String,
    #[prost(uint32, tag = "3")]
    pub window: u32,
    /// Asks for `latest` delivery, whatever the publisher offers.
    #[prost(bool, tag = "4")]
    pub latest: bool,
    #[prost(string, optional, tag = "5")]
    pub accepts: Option<String>,
    /// Asks for one `Report`, and no frames.
    #[prost(bool, tag = "6")]
    pub observer: bool,
    /// It spins for frames, so a `Nudge` would only delay them.
    #[prost(bool, tag = "7")]
    pub polls: bool,
}

/// The publisher ends this connection.
#[derive(Clone, PartialEq, Message)]
pub struct Refusal {
    #[prost(string, tag = "1")]
    pub reason: String,
    /// A new connection may well succeed.
    #[prost(bool, tag = "2")]
    pub retry: bool,
}

/// The answer to `Hello`, sent again if the subscriber is demoted.
#[derive(Clone, PartialEq, Message)]
pub struct Terms {
    #[prost(bool, tag = "1")]
    pub lossless: bool,
    /// The sequence number from which missed frames count as dropped.
    #[prost(uint64, tag = "2")]
    pub first: u64,
}

#[derive(Clone, PartialEq, Message)]
pub struct Region {
    #[prost(uint64, tag = "1")]
    pub id: u64,
    #[prost(uint32, tag = "2")]
    pub kind: u32,
    #[prost(uint64, tag = "3")]
    pub size: u64,
    #[prost(bytes, tag = "4")]
    pub gpu: Vec<u8>,
    #[prost(bytes, tag = "5")]
    pub legacy_handle: Vec<u8>,
    /// It holds fence words, not frames.
    #[prost(bool, tag = "6")]
    pub fences: bool,
}

/// No more frames come in this region.
#[derive(Clone, PartialEq, Message)]
pub struct Retire {
    #[prost(uint64, tag = "1")]
    pub region: u64,
}

/// The subscriber no longer maps this region.
#[derive(Clone, PartialEq, Message)]
pub struct Unmapped {
    #[prost(uint64, tag = "1")]
    pub region: u64,
}

/// Describes the frames that follow. Exactly one field is set.
#[derive(Clone, PartialEq, Message)]
pub struct Format {
    #[prost(message, optional, tag = "1")]
    pub video: Option<Video>,
    #[prost(message, optional, tag = "2")]
    pub tensor: Option<Tensor>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Video {
    #[prost(string, tag = "1")]
    pub pixel_format: String,
    #[prost(uint32, tag = "2")]
    pub width: u32,
    #[prost(uint32, tag = "3")]
    pub height: u32,
    #[prost(string, tag = "4")]
    pub caps: String,
    /// The row bytes and the rows of each plane, in turn.
    #[prost(uint64, repeated, tag = "5")]
    pub extents: Vec<u64>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Tensor {
    #[prost(uint32, tag = "1")]
    pub type_code: u32,
    #[prost(uint32, tag = "2")]
    pub type_bits: u32,
    #[prost(uint64, repeated, tag = "3")]
    pub shape: Vec<u64>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Frame {
    #[prost(uint64, tag = "1")]
    pub sequence: u64,
    #[prost(uint64, tag = "2")]
    pub region: u64,
    /// The offset and the stride of each plane, in turn, as packed varints. As a list of numbers,
    /// a long one would take eight times its size before it could be refused.
    #[prost(bytes, tag = "3")]
    pub planes: Vec<u8>,
    #[prost(message, optional, tag = "4")]
    pub fence: Option<Fence>,
    #[prost(fixed64, tag = "5")]
    pub published: u64,
    #[prost(fixed64, optional, tag = "6")]
    pub origin: Option<u64>,
    #[prost(uint64, tag = "7")]
    pub latency: u64,
    #[prost(uint64, optional, tag = "8")]
    pub pts: Option<u64>,
    #[prost(uint64, optional, tag = "9")]
    pub dts: Option<u64>,
    #[prost(uint64, optional, tag = "10")]
    pub duration: Option<u64>,
    #[prost(uint64, optional, tag = "11")]
    pub offset: Option<u64>,
    #[prost(uint64, optional, tag = "12")]
    pub offset_end: Option<u64>,
    #[prost(uint32, tag = "13")]
    pub flags: u32,
    /// Set if the memory is scarce: how many frames one subscriber may keep.
    #[prost(uint32, optional, tag = "14")]
    pub keep_at_most: Option<u32>,
    /// CBOR, or empty.
    #[prost(bytes, tag = "15")]
    pub metas: Vec<u8>,
}

/// The frame is complete once this word of this region has this value.
#[derive(Clone, Copy, PartialEq, Message)]
pub struct Fence {
    #[prost(uint64, tag = "1")]
    pub region: u64,
    #[prost(uint32, tag = "2")]
    pub index: u32,
    #[prost(uint32, tag = "3")]
    pub value: u32,
}

#[derive(Clone, PartialEq, Message)]
pub struct Release {
    #[prost(uint64, repeated, tag = "1")]
    pub sequences: Vec<u64>,
    /// How many of them were never delivered.
    #[prost(uint32, tag = "2")]
    pub skipped: u32,
    /// From publishing to delivery of the newest of them.
    #[prost(uint64, tag = "3")]
    pub latency: u64,
}

#[derive(Clone, PartialEq, Message)]
pub struct Event {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(string, tag = "2")]
    pub body: String,
    #[prost(string, optional, tag = "3")]
    pub sticky_key: Option<String>,
}

/// The formats that the subscriber can use, as GStreamer caps. Unset means any.
#[derive(Clone, PartialEq, Message)]
pub struct Accepts {
    #[prost(string, optional, tag = "1")]
    pub caps: Option<String>,
}

/// A newer frame waits for room in the subscriber's window.
#[derive(Clone, PartialEq, Message)]
pub struct Behind {}

/// A frame is about to come. Its arrival is all that it is for, so subscribers skip it unread.
#[derive(Clone, PartialEq, Message)]
pub struct Nudge {}

impl Kind for Nudge {
    const KIND: u16 = 13;
    const IS_OPTIONAL: bool = true;
}

/// The stream has ended.
#[derive(Clone, PartialEq, Message)]
pub struct End {}

/// The subscriber has everything up to `End`.
#[derive(Clone, PartialEq, Message)]
pub struct EndSeen {}

/// The publisher has stopped. It stays only to collect its loans.
#[derive(Clone, PartialEq, Message)]
pub struct Goodbye {}

/// The subscriber reads no more. It stays only to return the frames that it still holds.
#[derive(Clone, PartialEq, Message)]
pub struct Leave {
    /// Loans from this sequence number on were never read, and are void.
    #[prost(uint64, tag = "1")]
    pub unread: u64,
}

/// The publisher's figures, for an observer.
#[derive(Clone, PartialEq, Message)]
pub struct Report {
    #[prost(string, tag = "1")]
    pub format: String,
    #[prost(uint32, tag = "2")]
    pub memory: u32,
    #[prost(bool, tag = "3")]
    pub lossless: bool,
    #[prost(uint64, tag = "4")]
    pub sent: u64,
    #[prost(uint64, tag = "5")]
    pub fenced: u64,
    #[prost(uint64, tag = "6")]
    pub dropped: u64,
    #[prost(btree_map = "string, uint64", tag = "7")]
    pub copies: std::collections::BTreeMap<String, u64>,
    #[prost(uint64, tag = "8")]
    pub regions: u64,
    #[prost(uint64, tag = "9")]
    pub region_bytes: u64,
    #[prost(message, repeated, tag = "10")]
    pub subscribers: Vec<PeerReport>,
}

#[derive(Clone, PartialEq, Message)]
pub struct PeerReport {
    #[prost(uint64, tag = "1")]
    pub id: u64,
    #[prost(uint32, tag = "2")]
    pub pid: u32,
    #[prost(uint32, tag = "3")]
    pub uid: u32,
    #[prost(string, tag = "4")]
    pub name: String,
    #[prost(bool, tag = "5")]
    pub lossless: bool,
    #[prost(uint32, tag = "6")]
    pub window: u32,
    #[prost(uint64, tag = "7")]
    pub sent: u64,
    #[prost(uint64, tag = "8")]
    pub dropped: u64,
    #[prost(uint64, tag = "9")]
    pub dropped_events: u64,
    #[prost(uint32, tag = "10")]
    pub held: u32,
    #[prost(uint64, tag = "11")]
    pub latency: u64,
}
