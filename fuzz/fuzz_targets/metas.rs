//! A frame's metadata. Whatever is accepted can be sent on, and is then the same.

#![no_main]

use cudaipc::protocol::metas::{decode, encode};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Ok(metas) = decode(bytes) {
        let again = encode(&metas).unwrap();
        // As bytes, since NaN differs from itself.
        assert_eq!(encode(&decode(&again).unwrap()).unwrap(), again);
    }
});
