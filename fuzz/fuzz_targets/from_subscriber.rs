//! What a subscriber sends, through the decoder and a publisher's state machine that is at work.

#![no_main]

use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::time::Duration;

use cudaipc::protocol::framing::{self, Decoder};
use cudaipc::protocol::lender::{Lender, Need, PublishedFrame, Shareable, Verdict};
use cudaipc::protocol::wire;
use cudaipc::{Delivery, Format, Media, Result, limits};
use cudaipc_fuzz::message;

struct Region(u64);

impl Shareable for Region {
    fn id(&self) -> u64 {
        self.0
    }

    fn describe(&self) -> wire::Region {
        wire::Region::default()
    }

    fn handle(&self) -> Option<BorrowedFd<'_>> {
        None
    }
}

fn publish(lender: &mut Lender, owner: &Arc<()>) {
    let sequence = lender.next_sequence();
    // The stream turns from pictures to groups of encoded frames, and back.
    let (is_media, encoded) = (sequence & 8 != 0, Media::new("video/x-h264").unwrap());
    let format = if is_media { Format::media(&encoded, 9) } else { Format::video("GRAY8", 4, 2) };
    let is_delta = is_media && sequence & 3 != 0;
    lender.publish_frame(PublishedFrame {
        sequence,
        bytes: Arc::new(message(7, &[])),
        format: Arc::new(format.unwrap()),
        region: Arc::new(Region(sequence % 4)),
        time: Default::default(),
        fence_page: None,
        is_scarce: false,
        is_delta,
        owner: owner.clone(),
        download: Default::default(),
    });
}

fn play(lender: &mut Lender, id: u64, owner: &Arc<()>, moves: &[(u8, &[u8])]) -> Result<()> {
    let (mut decoder, mut now) = (Decoder::new(limits::REQUEST_BYTES), Duration::ZERO);
    for &(choice, bytes) in moves {
        match choice % 17 {
            0 => decoder.extend(bytes),
            kind @ 1..=6 => decoder.extend(&message(100 + u16::from(kind), bytes)),
            7 => decoder.extend(&framing::preamble()),
            8 => decoder.extend(&message(101, &[&[0x18, 2], bytes].concat())),
            9 => decoder.extend(&message(102, &[0x08, choice / 16])),
            10 if lender.verdict(Need::Frame, now) == Verdict::Go => publish(lender, owner),
            11 => lender.end(),
            12 => lender.retire((choice / 64).into()),
            13 => lender.close(),
            16 => decoder.extend(&message(108, bytes)),
            14 => {
                while let Some(len) = lender.transmit(id).map(|(bytes, _)| bytes.len()) {
                    lender.transmitted(id, len.div_ceil(2));
                }
            }
            _ => now += Duration::from_secs(1),
        }
        while let Some((message, _)) = decoder.next()? {
            lender.handle(id, message, Duration::ZERO)?;
        }
        lender.verdict(Need::Exit, now);
        assert!(lender.status().stats.subscribers.iter().all(|it| it.held <= it.window + 1));
    }
    Ok(())
}

libfuzzer_sys::fuzz_target!(|input: (bool, Vec<(u8, &[u8])>)| {
    let delivery = if input.0 { Delivery::Lossless } else { Delivery::Latest };
    let mut lender =
        Lender::new("fuzz", wire::Greeting::default(), delivery, Some(Duration::from_secs(4)));
    lender.offer_downloads(true);
    let (id, owner) = (lender.connect(1, 1, Ok(())), Arc::new(()));
    if let Err(fault) = play(&mut lender, id, &owner, &input.1) {
        lender.expel(id, fault.to_string());
    }
    lender.disconnect(id);
    lender.forget_newest();
    lender.pending.to_drop.clear();
    assert_eq!(Arc::strong_count(&owner), 1, "a frame is still on loan");
});
