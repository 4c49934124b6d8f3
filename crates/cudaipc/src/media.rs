//! Streams that are not raw video: sound, encoded video, results, and any other buffers.

use std::sync::{Arc, LazyLock};

use crate::{DataType, Error, Result, Tensor, caps, limits, printable};

/// The caps of a stream of buffers whose sizes vary. Clones are cheap.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Media(Arc<Description>);

#[derive(Debug, PartialEq, Eq)]
struct Description {
    caps: String,
    audio: Option<Audio>,
    has_headers: bool,
    is_system_stream: bool,
}

/// The samples of raw audio.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Audio {
    /// The type of one sample.
    pub data_type: DataType,
    /// The number of channels.
    pub channels: usize,
    /// The samples of one channel in a second.
    pub rate: u32,
    /// Each channel's samples lie together, where usually those of one moment do.
    pub is_planar: bool,
}

impl Media {
    /// Media with these GStreamer caps, which have one structure and no memory feature.
    pub fn new(caps: &str) -> Result<Self> {
        let (caps, name) = (caps.trim(), caps::name(caps));
        let is_word = |c: char| c.is_ascii_alphanumeric() || "/-_.:+".contains(c);
        let problem = if caps.len() > limits::CAPS_BYTES {
            "they are longer than 64 KiB"
        } else if name == "video/x-raw" {
            "raw video needs a pixel format and a size"
        } else if !name.contains('/') || !name.chars().all(is_word) {
            "they must begin with a media type such as audio/x-raw, and name no kind of memory"
        } else {
            let has_headers = caps::value(caps, "streamheader").is_some();
            let audio = Audio::of(caps).filter(|_| name == "audio/x-raw");
            let is_system_stream = caps::value(caps, "systemstream") == Some("true");
            let description =
                Description { caps: caps.into(), audio, has_headers, is_system_stream };
            return Ok(Self(Arc::new(description)));
        };
        Err(Error::Invalid(format!("cannot share the caps '{}': {problem}", printable(caps))))
    }

    /// The media of a stream of results, whose frames have metas and no bytes.
    pub fn results() -> &'static Self {
        static RESULTS: LazyLock<Media> =
            LazyLock::new(|| Media::new("application/x-cudaipc-results").expect("they are valid"));
        &RESULTS
    }

    /// Its caps.
    pub fn caps(&self) -> &str {
        &self.0.caps
    }

    /// Its media type, such as `video/x-h264`.
    pub fn name(&self) -> &str {
        caps::name(self.caps())
    }

    /// Its samples, if it is raw audio in a format that is a plain type of number.
    pub fn audio(&self) -> Option<Audio> {
        self.0.audio
    }

    /// Whether each buffer is a whole picture, which a newer one can stand in for.
    pub(crate) fn is_pictures(&self) -> bool {
        self.name().starts_with("image/") || self.name() == "video/x-bayer"
    }

    /// Whether it is a container such as MPEG-TS, which a reader may enter anywhere.
    pub(crate) fn is_system_stream(&self) -> bool {
        self.0.is_system_stream
    }

    pub(crate) fn has_headers(&self) -> bool {
        self.0.has_headers
    }

    /// A buffer of `size` bytes as an array.
    pub(crate) fn tensor(&self, size: usize) -> Tensor {
        let bytes = |it: &Audio| it.channels * usize::from(it.data_type.bits / 8);
        match self.audio().filter(|audio| size.is_multiple_of(bytes(audio))) {
            Some(audio @ Audio { data_type, channels, is_planar, .. }) => {
                let samples = size / bytes(&audio);
                let shape = if is_planar { [channels, samples] } else { [samples, channels] };
                Tensor { data_type, shape: shape.into() }
            }
            None => Tensor { data_type: DataType { code: 1, bits: 8 }, shape: vec![size] },
        }
    }
}

impl Audio {
    fn of(caps: &str) -> Option<Self> {
        let (code, bits) = match caps::value(caps, "format")? {
            "S8" => (0, 8),
            "U8" => (1, 8),
            "S16LE" => (0, 16),
            "U16LE" => (1, 16),
            "S32LE" | "S24_32LE" => (0, 32),
            "U32LE" | "U24_32LE" => (1, 32),
            "F32LE" => (2, 32),
            "F64LE" => (2, 64),
            _ => return None,
        };
        let positive = |name| caps::value(caps, name)?.parse().ok().filter(|it: &u32| *it > 0);
        Some(Self {
            data_type: DataType { code, bits },
            channels: positive("channels")? as usize,
            rate: positive("rate")?,
            is_planar: caps::value(caps, "layout") == Some("non-interleaved"),
        })
    }
}
