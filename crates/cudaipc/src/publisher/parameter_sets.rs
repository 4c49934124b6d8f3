//! Making each key frame of an H.264 or H.265 byte stream a place where decoding can start.
//!
//! Such a stream has its parameter sets among its frames and not in its caps, and may have them only
//! once. So the latest ones are put before each key frame that comes without them.

use std::collections::BTreeMap;

use crate::{Media, caps, limits};

const START_CODE: [u8; 3] = [0, 0, 1];
const PPS: usize = 2;

#[derive(Clone, Copy)]
enum Codec {
    H264,
    H265,
}

/// What a NAL unit is.
enum Unit {
    Delimiter,
    /// A VPS, an SPS or a PPS, numbered in that order.
    ParameterSet(usize),
    Slice {
        starts_picture: bool,
    },
    Other,
}

impl Codec {
    /// The id of a PPS, which is its first field, in Exp-Golomb code.
    fn picture_set_id(self, unit: &[u8]) -> u8 {
        let header = if matches!(self, Self::H264) { 1 } else { 2 };
        let byte = |index: usize| unit.get(header + index).copied().unwrap_or(0);
        let bits = u32::from_be_bytes([0, 1, 2, 3].map(byte));
        (bits >> (31 - 2 * bits.leading_zeros().min(8))).wrapping_sub(1) as u8
    }

    fn unit(self, bytes: &[u8]) -> Unit {
        let slice = |header: usize| Unit::Slice {
            starts_picture: bytes.get(header).is_some_and(|byte| byte & 0x80 != 0),
        };
        match (self, bytes.first().map(|byte| (byte & 0x1f, byte >> 1 & 0x3f))) {
            (Self::H264, Some((1..=5, _))) => slice(1),
            (Self::H264, Some((kind @ 7..=8, _))) => Unit::ParameterSet(usize::from(kind - 6)),
            (Self::H265, Some((_, 0..=31))) => slice(2),
            (Self::H265, Some((_, kind @ 32..=34))) => Unit::ParameterSet(usize::from(kind - 32)),
            (Self::H264, Some((9, _))) | (Self::H265, Some((_, 35))) => Unit::Delimiter,
            _ => Unit::Other,
        }
    }
}

pub(super) struct ParameterSets {
    codec: Codec,
    /// The latest of each kind, with their start codes. A PPS is under its id, since a stream may
    /// use several and send them apart.
    latest: [BTreeMap<u8, Vec<u8>>; 3],
    /// Which kinds have come since the last slice.
    are_fresh: [bool; 3],
}

impl ParameterSets {
    /// `None` unless each buffer of that media is whole units of such a stream.
    pub(super) fn of(media: &Media) -> Option<Self> {
        let codec = match media.name() {
            "video/x-h264" => Codec::H264,
            "video/x-h265" => Codec::H265,
            _ => return None,
        };
        let value = |name| caps::value(media.caps(), name);
        let is_framed = matches!(value("alignment"), Some("au" | "nal"));
        (is_framed && value("stream-format") == Some("byte-stream")).then(|| Self {
            codec,
            latest: Default::default(),
            are_fresh: [false; 3],
        })
    }

    /// Notes the sets in the next buffer. If it needs some, gives them with their place in it.
    pub(super) fn missing(&mut self, buffer: &[u8], is_key: bool) -> Option<(usize, Vec<u8>)> {
        let (mut start, mut place) = (next_unit(buffer, 0)?, None);
        loop {
            let body = start + buffer[start..].iter().position(|byte| *byte == 1)? + 1;
            let unit = self.codec.unit(&buffer[body..]);
            if !matches!(unit, Unit::Delimiter) {
                place.get_or_insert(start);
            }
            if let Unit::Slice { starts_picture } = unit {
                let are_fresh = std::mem::take(&mut self.are_fresh);
                let lacks = (0..3).any(|kind| !are_fresh[kind] && !self.latest[kind].is_empty());
                let all =
                    || self.latest.iter().flat_map(BTreeMap::values).flatten().copied().collect();
                return place.zip((is_key && starts_picture && lacks).then(all));
            }
            let end = next_unit(buffer, body);
            if let Unit::ParameterSet(kind) = unit {
                let id = if kind == PPS { self.codec.picture_set_id(&buffer[body..]) } else { 0 };
                let known = self.latest[kind].entry(id).or_default();
                if !std::mem::replace(&mut self.are_fresh[kind], true) || kind == PPS {
                    known.clear();
                }
                let set = &buffer[start..end.unwrap_or(buffer.len())];
                if known.len() + set.len() <= limits::CAPS_BYTES {
                    known.extend(set);
                }
            }
            start = end?;
        }
    }
}

/// Where the next start code begins, with the zero byte that may lead it.
fn next_unit(buffer: &[u8], from: usize) -> Option<usize> {
    let at = from + buffer[from..].windows(3).position(|it| it == START_CODE)?;
    Some(if at > from && buffer[at - 1] == 0 { at - 1 } else { at })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sets(name: &str) -> ParameterSets {
        let caps = format!("{name}, stream-format=(string)byte-stream, alignment=(string)au");
        ParameterSets::of(&Media::new(&caps).unwrap()).unwrap()
    }

    fn stream(units: &[&[u8]]) -> Vec<u8> {
        units.iter().flat_map(|unit| [&[0, 0, 0, 1], *unit].concat()).collect()
    }

    #[test]
    fn a_key_frame_without_its_sets_gets_the_latest_ones_behind_its_delimiter() {
        let (delimiter, key, delta) = (&[9, 0xf0][..], &[0x65, 0x88][..], &[0x41, 0x9a][..]);
        let (sps, pps, new_pps) = (&[0x67, 7][..], &[0x68, 0x88][..], &[0x68, 0x89][..]);
        let mut h264 = sets("video/x-h264");
        assert_eq!(h264.missing(&stream(&[delimiter, sps, pps, key]), true), None);
        assert_eq!(h264.missing(&stream(&[delimiter, new_pps, delta]), false), None);
        let expected = (6, stream(&[sps, new_pps]));
        assert_eq!(h264.missing(&stream(&[delimiter, key]), true), Some(expected));
        assert_eq!(h264.missing(&stream(&[&[0x65, 0x40]]), true), None, "a later slice");
    }

    #[test]
    fn a_picture_set_replaces_only_the_one_with_its_id() {
        let (sps, key) = (&[0x67, 7][..], &[0x65, 0x88][..]);
        let (zero, one, new_one) = (&[0x68, 0x80][..], &[0x68, 0x41][..], &[0x68, 0x42][..]);
        let mut h264 = sets("video/x-h264");
        h264.missing(&stream(&[sps, zero, one, key]), true);
        h264.missing(&stream(&[new_one, &[0x41, 0x9a]]), false);
        assert_eq!(h264.missing(&stream(&[key]), true), Some((0, stream(&[sps, zero, new_one]))));
    }

    #[test]
    fn sets_may_come_in_buffers_of_their_own() {
        let (units, key) = ([&[0x40, 1, 1][..], &[0x42, 1, 2], &[0x44, 1, 3]], [0x26, 1, 0xaf]);
        let mut h265 = sets("video/x-h265");
        for unit in units.into_iter().chain([&key[..]]) {
            assert_eq!(h265.missing(&stream(&[unit]), true), None);
        }
        assert_eq!(h265.missing(&stream(&[&key]), true), Some((0, stream(&units))));
    }

    proptest::proptest! {
        #![proptest_config(proptest::test_runner::Config {
            rng_seed: proptest::test_runner::RngSeed::Fixed(1),
            ..Default::default()
        })]
        #[test]
        fn any_bytes_give_a_place_within_them(
            bytes in proptest::collection::vec(proptest::sample::select(&[0, 0, 1, 0x67, 0x65, 0x88]), 0..40)
        ) {
            let mut h264 = sets("video/x-h264");
            h264.missing(&stream(&[&[0x67], &[0x65]]), true);
            assert!(h264.missing(&bytes, true).is_none_or(|(place, _)| place < bytes.len()));
        }
    }
}
