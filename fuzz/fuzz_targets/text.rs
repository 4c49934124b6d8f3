//! Caps and structures as text. Whatever is accepted, GStreamer can print, compare and intersect.

#![no_main]

use gstrscudaipc::text;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    cudaipc_fuzz::init_gstreamer();
    let Ok(input) = str::from_utf8(input) else { return };
    for input in [input, &format!("name, field={input}")] {
        if let Some(caps) = text::parse_caps(input) {
            let _ = (caps.to_string(), caps.intersect(&caps.copy()), caps.is_subset(&caps.copy()));
            text::caps_to_string(&caps);
        }
        if let Some(structure) = text::parse_structure(input) {
            let _ = (structure.to_string(), text::structure_to_string(&structure));
        }
    }
});
