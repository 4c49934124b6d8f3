//! Reads frames with the core alone, so with no GStreamer, and prints the mean of each first plane.
//!
//! ```text
//! cargo run --example consumer -- /tmp/cam0
//! ```

use std::env;
use std::error::Error;

use cudaipc::{Item, Subscriber, SubscriberOptions};

fn main() -> Result<(), Box<dyn Error>> {
    let address = env::args().nth(1).ok_or("usage: consumer ADDRESS")?.parse()?;
    let mut subscriber = Subscriber::new(&address, SubscriberOptions::default())?;
    loop {
        match subscriber.recv(None)? {
            Item::Frame(frame) => {
                // A kernel would read `frame.start()` in place. This example has none, so it copies.
                let (planes, first) = (frame.to_vec()?, frame.format().extents()[0]);
                let plane = &planes[..first.row_bytes * first.rows];
                let sum: u64 = plane.iter().map(|&sample| u64::from(sample)).sum();
                let (sequence, mean) = (frame.sequence(), sum as f64 / plane.len() as f64);
                println!("frame {sequence} in {} memory: mean {mean:.1}", frame.memory());
            }
            Item::Notice(notice) => eprintln!("{notice}"),
            Item::Event(_) => {}
            Item::End => return Ok(()),
        }
    }
}
