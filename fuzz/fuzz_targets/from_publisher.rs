//! What a publisher sends, through the decoder and the subscriber's state machine.

#![no_main]

use std::time::Duration;

use cudaipc::protocol::borrower::{Borrower, Delivered, Mapped, Step};
use cudaipc::protocol::framing::{self, Decoder};
use cudaipc::protocol::metas;
use cudaipc::protocol::wire::FromPublisher;
use cudaipc::unstable::move_boxes;
use cudaipc::{Identity, PublisherStatus, Result, limits};
use cudaipc_fuzz::message;

/// If the stream is opened properly: whether it is lossless, and whether it is media.
type Start = Option<(bool, bool)>;

#[derive(Clone)]
struct Region(u64);

impl Mapped for Region {
    fn word(&self, index: u32) -> Option<u32> {
        (u64::from(index) < self.0 / 4).then_some(index % 2)
    }

    fn is_absent(&self) -> bool {
        self.0 % 2 == 1
    }
}

/// A greeting, terms, region 1 and a format, after which a frame is in turn.
fn opening((lossless, is_media): (bool, bool)) -> Vec<u8> {
    let (terms, region) = ([0x08, lossless.into()], b"\x08\x01\x18\x80\x20");
    let video = b"\x0a\x0f\x0a\x05GRAY8\x10\x04\x18\x02\x2a\x02\x04\x02";
    let format: &[u8] = if is_media { b"\x1a\x05\x0a\x03a/b" } else { video };
    [
        framing::preamble(),
        message(1, &[]),
        message(3, &terms),
        message(4, region),
        message(6, format),
    ]
    .concat()
}

fn deliver(borrower: &mut Borrower<Region>, now: Duration, last: &mut Option<u64>) -> Result<()> {
    if let Step::Deliver(Delivered::Frame(frame)) = borrower.step(Duration::from_nanos(50), now) {
        let sequence = frame.message.sequence;
        assert!(last.replace(sequence) < Some(sequence));
        assert!(frame.message.fence.is_none_or(|it| it.value == it.index % 2));
        for (plane, extent) in frame.layout.planes().iter().zip(frame.format.extents()) {
            let end =
                plane.offset + plane.stride * extent.rows.saturating_sub(1) + extent.row_bytes;
            assert!(end as u64 <= frame.region.0);
        }
        borrower.missed_before(&frame);
        frame.message.timing();
        let shown = frame.message.identity.and_then(|it| Identity::from(it).shown);
        move_boxes(&mut metas::decode(&frame.message.metas)?, shown, frame.format.picture());
    }
    Ok(())
}

fn play(start: Start, moves: &[(u8, &[u8])]) -> Result<()> {
    let (mut decoder, mut borrower) = (Decoder::new(limits::MESSAGE_BYTES), Borrower::new(3));
    let mut last = None;
    decoder.extend(&start.map(opening).unwrap_or_default());
    for (&(choice, bytes), turn) in moves.iter().zip(0u8..128) {
        match choice % 24 {
            0 => decoder.extend(bytes),
            kind @ 1..=15 => decoder.extend(&message(kind.into(), bytes)),
            // A good frame, whose fields the bytes may overrule.
            16..=18 => {
                let good = [0x08, turn, 0x10, 1, 0x1a, 2, 0, 4, 0x29, choice, 0, 0, 0, 0, 0, 0, 0];
                decoder.extend(&message(7, &[&good, bytes].concat()));
            }
            19 => borrower.hang_up(),
            23 => decoder.extend(&message(16, bytes)),
            _ => deliver(&mut borrower, Duration::from_nanos(choice.into()), &mut last)?,
        }
        while let Some((message, len)) = decoder.next()? {
            match message {
                FromPublisher::Report(report) => {
                    _ = PublisherStatus::from(report).stats.copies.total()
                }
                message => _ = borrower.handle(message, len, |it| Ok(Region(it.size)))?,
            }
        }
        assert!(borrower.queued_frames() <= 3 * limits::SMALL_BUFFERS + 1);
    }
    Ok(())
}

libfuzzer_sys::fuzz_target!(|input: (Start, Vec<(u8, &[u8])>)| {
    let _ = play(input.0, &input.1);
});
