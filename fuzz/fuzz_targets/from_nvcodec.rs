//! What nvcodec's sink sends.

#![no_main]

use cudaipc::Result;
use cudaipc::protocol::nvcodec::{Message, Reader};

const FIELDS: &[u8] = b"format=NV12, width=4, height=2, framerate=30/1\0";

fn words(words: &[u32]) -> Vec<u8> {
    words.iter().flat_map(|it| it.to_ne_bytes()).collect()
}

fn message(kind: u8, parts: &[&[u8]]) -> Vec<u8> {
    let (body, carrier) = (parts.concat(), vec![0; usize::from(kind == 6)]);
    [vec![kind], words(&[body.len() as u32, 0xC0DA_10C0]), body, carrier].concat()
}

fn play(moves: &[(u8, &[u8])]) -> Result<()> {
    let mut reader = Reader::default();
    for &(choice, bytes) in moves {
        reader.inbox.extend(&match choice % 12 {
            0 => bytes.into(),
            kind @ 1..=9 => message(kind, &[bytes]),
            // Good caps, whose fields the bytes may overrule.
            10 => message(
                1,
                &[&words(&[1, (choice / 128).into()]), b"video/x-raw,", bytes, b",", FIELDS],
            ),
            // A good frame, with the bytes as its metas.
            _ => {
                let start = [0, choice.into(), 16, 16, 4, 0, 8, 0, 0, 3, 0, bytes.len() as u32];
                message(6, &[&words(&start), bytes])
            }
        });
        reader.ask();
        while let Some(said) = reader.read()? {
            let Message::Frame(frame) = said else { continue };
            for (plane, extent) in frame.layout.planes().iter().zip(frame.format.extents()) {
                assert!(
                    plane.offset + plane.stride * (extent.rows - 1) + extent.row_bytes
                        <= frame.size
                );
            }
        }
    }
    Ok(())
}

libfuzzer_sys::fuzz_target!(|moves: Vec<(u8, &[u8])>| {
    let _ = play(&moves);
});
