//! The messages of `proto/cudaipc.proto`, each with the kind number that goes in its header.

use prost::Message;

include!(concat!(env!("OUT_DIR"), "/cudaipc.rs"));

/// A message with its number in the header.
pub trait Kind: Message + Default {
    const KIND: u16;
    /// A reader that does not know the kind skips it.
    const IS_OPTIONAL: bool;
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
            const IS_OPTIONAL: bool = matches!($kind, Wake::KIND | Failure::KIND);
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
        13 => Wake,
        14 => Failure,
        15 => Omitted,
        16 => Download,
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
        107 => KeyRequest,
        108 => CannotMap,
    }
}

impl Greeting {
    pub fn has(&self, feature: PublisherFeature) -> bool {
        self.features & feature as u64 != 0
    }
}
