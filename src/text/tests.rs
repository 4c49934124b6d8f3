use glib::prelude::*;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

use super::*;

/// Starts GStreamer, and makes any critical abort the tests.
pub fn init() {
    gst::init().unwrap();
    glib::log_set_always_fatal(glib::LogLevels::LEVEL_CRITICAL);
}

pub fn seeded() -> ProptestConfig {
    ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() }
}

fn crossed(structure: &gst::StructureRef) -> gst::Structure {
    let text = structure_to_string(structure).unwrap();
    parse_structure(&text).unwrap_or_else(|| panic!("cannot read {text}"))
}

fn cover_art() -> gst::Sample {
    gst::Sample::builder()
        .buffer(&gst::Buffer::from_slice([1, 2, 3]))
        .caps(&gst::Caps::builder("image/png").field("width", 8).build())
        .info(gst::Structure::builder("info").field("note", "a: \"b\"").build())
        .build()
}

#[test]
fn caps_are_read_as_gstreamer_reads_them_and_written_so_that_it_can() {
    init();
    types::from_name("GstVideoMultiviewFlagsSet").unwrap();
    for text in [
        "ANY",
        "EMPTY",
        "video/x-raw(ANY); video/x-raw",
        "video/x-raw(memory:CUDAMemory, meta:Foo), format=NV12, width=1920, framerate=30000/1001",
        "video/x-raw, format={ NV12, RGBA }, width=[ 2, 64, 2 ], height=[ 4, max ]",
        "video/x-raw, framerate=(fraction)[ 0/1, 2147483647/1 ], gain=[ 0.5, 2.0 ], live=true",
        "video/x-raw, multiview-flags=(GstVideoMultiviewFlagsSet)0:ffffffff:/right-view-first",
        "video/x-raw, colorimetry=2:4:5:1, mastering-display-info=(string)1:2:3:4:5:6:7:8:9:10",
        r#"a/b, s="x\ \"y\"\303\251", m=(int)< < 1, 2 >, < 3 > >, e=< >, codec_data=(buffer)01ff"#,
        "a/b, mask=(bitmask)0x3, big=(gint64)[ 1, 5000000000 ], day=(date)2024-02-29",
    ] {
        let expected: gst::Caps = text.parse().unwrap();
        for text in [text.into(), expected.to_string(), caps_to_string(&expected)] {
            assert!(
                parse_caps(&text).is_some_and(|caps| caps.is_strictly_equal(&expected)),
                "{text}"
            );
        }
        assert_eq!(caps_to_string(&expected).parse::<gst::Caps>().unwrap(), expected);
    }
}

#[test]
fn nested_structures_and_caps_come_back_equal() {
    init();
    let mut structure = gst::Structure::builder("leaf")
        .field("text", "a ] \" \\ ; é")
        .field("null", "NULL")
        .field("empty", "")
        .field("format", gst::Format::Time)
        .field("flags", gst::SeekFlags::FLUSH | gst::SeekFlags::ACCURATE)
        .field("float", 0.1f32)
        .field("when", gst::DateTime::new(5.5, 2024, 2, 29, 12, 30, 1.5).unwrap())
        .field("year", gst::DateTime::from_y(1999).unwrap())
        .field("caps", "a/b(memory:X), w=[1,2]; c/d".parse::<gst::Caps>().unwrap())
        .field("any", gst::Caps::new_any())
        .build();
    for _ in 0..4 {
        let items = gst::Array::new([structure]);
        structure = gst::Structure::builder("branch").field("items", items).build();
    }
    assert_eq!(crossed(&structure), structure);
}

#[test]
fn tags_keep_their_scope_their_values_and_their_cover_art() {
    init();
    let mut tags = gst::TagList::new();
    let list = tags.make_mut();
    list.set_scope(gst::TagScope::Global);
    list.add::<gst::tags::Artist>(&"A, \"a\"", gst::TagMergeMode::Append);
    list.add::<gst::tags::Artist>(&"B", gst::TagMergeMode::Append);
    list.add::<gst::tags::Image>(&cover_art(), gst::TagMergeMode::Append);
    let event = gst::event::Tag::new(tags.clone());

    let ours = crossed(event.structure().unwrap()).get::<gst::TagList>("taglist").unwrap();
    assert_eq!((ours.scope(), ours.to_string()), (gst::TagScope::Global, tags.to_string()));
    let stock = parse_structure(&event.structure().unwrap().to_string()).unwrap();
    assert_eq!(stock.get::<gst::TagList>("taglist").unwrap().to_string(), tags.to_string());
}

#[test]
fn unknown_blank_and_mistyped_tags_are_left_out() {
    init();
    let text = r#"e, t=(taglist)"taglist, no-such-tag=1, title=\"\", artist=3, album=x""#;
    let tags = parse_structure(text).unwrap().get::<gst::TagList>("t").unwrap();
    assert_eq!(tags.to_string(), "taglist, album=(string)x;");
}

#[test]
fn a_pointer_or_an_object_has_no_text() {
    init();
    let pointer = sendable_for_test(std::ptr::null_mut::<std::ffi::c_void>().to_value());
    for value in [pointer, gst::Bin::new().to_send_value()] {
        let mut inner = gst::Structure::builder("a/b").field("kept", 1).build();
        inner.set_value("local", value);
        let outer = gst::Structure::builder("outer").field("inner", &inner).build();
        assert_eq!(structure_to_string(&outer), None);
        assert_eq!(caps_to_string(&gst::Caps::from(inner)), "a/b, kept=(int)1");
    }
}

/// For values that the test never shares between threads.
pub fn sendable_for_test(value: glib::Value) -> glib::SendValue {
    // SAFETY: the value stays on the test's thread.
    unsafe { value.into_send_value() }
}

#[test]
fn text_that_gstreamer_answers_with_a_critical_is_refused() {
    init();
    for text in [
        "1a",
        "a\0",
        "video/x-raw-yuv",
        "a(nocolon)",
        "a, b=[ 2, 1 ]",
        "a, b=[ 1, 4, 2 ]",
        "a, b=[ 0, 4, 0 ]",
        "a, b=[ 1/1, 1/2 ]",
        "a, b=(fraction)-2147483648/1",
        "a, b={ 1, x }",
        "a, b={ NULL }",
        "a, b={ [ 1/1, 2/1 ], 3/1 }",
        "a, b=(buffer)xx",
        "a, b=(GstFormat)nonsense",
        "a, b=(GstSeekFlags)0x80000000",
        "a, b=(GEnum)1",
        "a, b=(GstElement)NULL",
        "a, b=(date)NULL",
        "a, b=(datetime)0000-13-40",
        r#"a, b="\377""#,
        r#"a, b="\000""#,
    ] {
        assert_eq!(parse_caps(text), None, "{text}");
        assert_eq!(parse_structure(text), None, "{text}");
    }
}

#[test]
fn deep_nesting_is_refused_however_it_is_hidden() {
    init();
    let brackets = |text: String| format!("a, b=(structure)[{text}]");
    let escapes = |text: String| {
        format!("a, b=(structure)\"{}\"", text.replace('\\', "\\134").replace('"', "\\042"))
    };
    let samples = |text: String| {
        let info = glib::base64_encode((text + "\0").as_bytes()).replace('=', "_");
        format!("a, b=(sample)00:None:None:{info}")
    };
    for wrap in [brackets, escapes, samples] {
        let nested = |depth| (0..depth).fold("a".into(), |text, _| wrap(text));
        assert!(parse_structure(&nested(MAX_DEPTH)).is_some());
        assert!(parse_structure(&nested(MAX_DEPTH + 1)).is_none());
    }
    for open in ["{", "<", "["] {
        assert!(parse_caps(&format!("a, b={}", open.repeat(1_000_000))).is_none());
    }
}

#[test]
fn absurd_sizes_are_refused() {
    init();
    let fields: String = (0..=MAX_FIELDS).map(|index| format!(", f{index}=1")).collect();
    assert!(parse_structure(&format!("a{fields}")).is_none());
    assert!(parse_caps(&"a;".repeat(MAX_VALUES + 1)).is_none());
    assert!(parse_caps(&format!("a, b={}", "x".repeat(MAX_BYTES))).is_none());
}

#[test]
fn only_new_names_use_up_the_allowance() {
    let names = Names::new(1);
    // An allowance that is first used in the far future does not grow during the test.
    assert!(names.take_one(std::time::Duration::MAX));
    assert!(names.intern("a name first seen here").is_none());
    assert!(Names::new(1).intern("a name first seen here").is_some());
    assert!(names.intern("a name first seen here").is_some());
}

#[test]
fn the_allowance_grows_by_one_name_each_second() {
    let names = Names::new(2);
    let taken_at = |seconds| {
        (0..100).filter(|_| names.take_one(std::time::Duration::from_secs(seconds))).count()
    };
    assert_eq!([10, 10, 11, 16].map(taken_at), [2, 0, 1, 5]);
}

pub const TYPES: &str = "int uint gint64 guint64 gchar guchar glong float double boolean string \
    fraction buffer structure GstCaps GstCapsFeatures taglist sample GstSegment date datetime \
    GDateTime GBytes GByteArray GStrv bitmask flagset GstVideoMultiviewFlagsSet GstFormat \
    GstSeekFlags GEnum GFlags GBoxed GObject gpointer void GType GstEvent GstIntRange GstValueList \
    GstValueArray GValueArray GstFraction GstFractionRange GstDoubleRange GstBitmask Unknown";

const WORDS: &str = "0 1 -1 2 4 max min -2147483648 99999999999999999999 0.5 nan inf 1/2 3/1 1/0 \
    0/1 a NULL ANY true time flush+0x80 0:ff 00ff 0 2024-02-29 2023-02-30 9999-12 0001 \
    2024-02-29T23:59Z 2024-02-29T23:59:60+2359 0001-01-01T00:00:00.1-1400 2024-02-29T01:02+99 \
    00:None:None:None 00:YQA_:YQA_:YQA_ None:None:None:None ::: memory:X title";

/// Text that is close enough to valid to get deep into the parser.
pub fn value_text() -> impl Strategy<Value = String> {
    let pick = |words: &'static str| select(words.split_whitespace().collect::<Vec<_>>());
    let cast = move || {
        proptest::option::of(pick(TYPES))
            .prop_map(|name| name.map_or("".into(), |n| format!("({n})")))
    };
    let leaf = prop_oneof![8 => pick(WORDS).prop_map(String::from), 1 => "\\PC{0,6}"];
    let leaf = (cast(), leaf).prop_map(|(cast, word)| cast + &word);
    leaf.prop_recursive(4, 12, 3, move |inner| {
        (cast(), 0..5, proptest::collection::vec(inner, 0..4)).prop_map(|(cast, shape, items)| {
            let items = items.join(",");
            match shape {
                0 => format!("{cast}{{{items}}}"),
                1 => format!("{cast}<{items}>"),
                2 => format!("{cast}[{items}]"),
                3 => format!("{cast}[a, title={items}]"),
                _ => format!("{cast}{:?}", format!("a, title={items}")),
            }
        })
    })
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 4096, ..seeded() })]

    #[test]
    fn any_text_is_refused_or_read_as_something_that_can_be_sent_on(
        value in value_text(),
        cut in proptest::option::weighted(0.2, 0..40usize),
    ) {
        init();
        let length = cut.unwrap_or(usize::MAX);
        let text: String = format!("a, b={value}").chars().take(length).collect();
        if let Some(caps) = parse_caps(&text) {
            caps.to_string();
            caps.is_strictly_equal(&caps.copy());
            prop_assert!(parse_caps(&caps_to_string(&caps)).is_some());
        }
        if let Some(structure) = parse_structure(&text) {
            crossed(&structure);
        }
    }
}
