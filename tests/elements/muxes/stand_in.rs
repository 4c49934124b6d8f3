//! A stand-in for `nvstreammux`, which does what NVIDIA's source says that the two muxers do. With a
//! `width` it is the old one, except that it only describes its pictures as scaled.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{LazyLock, Mutex, Once};

use glib::translate::from_glib_full;
use gst::prelude::*;
use gst::subclass::prelude::*;

use super::batch_meta::{NVDS, add_batch, batch_of, list};
use crate::support::native::{Pointer, call, get, set};

pub const NAME: &str = "nvstreammux-stand-in";
const TAKEN: &str =
    "video/x-raw, format={NV12,RGBA}; video/x-raw(memory:NVMM), format={NV12,RGBA,I420}";

pub const PAD_DELETED: u32 = 401;
const STREAM_EOS: u32 = 402;

pub fn register() {
    static ONCE: Once = Once::new();
    crate::support::init();
    ONCE.call_once(|| {
        gst::Element::register(None, NAME, gst::Rank::NONE, Mux::static_type()).unwrap()
    });
}

/// One of DeepStream's events about a pad.
pub fn event(number: u32, pad: u32) -> gst::Event {
    let body =
        gst::Structure::builder(format!("nv-{number}-{pad}")).field("source-id", pad).build();
    let body = glib::translate::IntoGlibPtr::into_glib_ptr(body);
    // SAFETY: the flags say that it is serialized and sticky, and the event takes the structure.
    unsafe { from_glib_full(gst::ffi::gst_event_new_custom((number << 8 | 0x1e) as _, body)) }
}

glib::wrapper! {
    pub struct Mux(ObjectSubclass<Imp>) @extends gst::Element, gst::Object;
}

#[derive(Default, glib::Properties)]
#[properties(wrapper_type = Mux)]
pub struct Imp {
    #[property(get, set)]
    width: Mutex<u32>,
    #[property(get, set)]
    height: Mutex<u32>,
    #[property(get, set)]
    enable_padding: Mutex<bool>,
    #[property(get, set)]
    batch_size: Mutex<u32>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// For each pad that has had caps, its buffers and then `None` for EOS.
    queues: BTreeMap<u32, VecDeque<Option<gst::Buffer>>>,
    ended: usize,
    has_had_batch_meta: bool,
}

#[glib::object_subclass]
impl ObjectSubclass for Imp {
    const NAME: &str = "StandInMux";
    type Type = Mux;
    type ParentType = gst::Element;
}

#[glib::derived_properties]
impl ObjectImpl for Imp {
    fn constructed(&self) {
        let template = self.obj().pad_template("src").unwrap();
        self.obj().add_pad(&gst::Pad::from_template(&template)).unwrap();
    }
}

impl GstObjectImpl for Imp {}

impl ElementImpl for Imp {
    fn metadata() -> Option<&'static gst::subclass::ElementMetadata> {
        static METADATA: LazyLock<gst::subclass::ElementMetadata> =
            LazyLock::new(|| gst::subclass::ElementMetadata::new(NAME, "Generic", NAME, "cudaipc"));
        Some(&METADATA)
    }

    fn pad_templates() -> &'static [gst::PadTemplate] {
        use gst::{PadDirection::*, PadPresence::*};
        static TEMPLATES: LazyLock<[gst::PadTemplate; 2]> = LazyLock::new(|| {
            [("sink_%u", Sink, Request, TAKEN), ("src", Src, Always, "video/x-raw(memory:NVMM)")]
                .map(|(name, way, presence, caps)| {
                    gst::PadTemplate::new(name, way, presence, &caps.parse().unwrap()).unwrap()
                })
        });
        &*TEMPLATES
    }

    fn request_new_pad(
        &self,
        template: &gst::PadTemplate,
        name: Option<&str>,
        _: Option<&gst::Caps>,
    ) -> Option<gst::Pad> {
        fn imp(parent: Option<&gst::Object>) -> &Imp {
            parent.and_then(|it| it.downcast_ref::<Mux>()).unwrap().imp()
        }
        let index = name?.strip_prefix("sink_")?.parse().ok()?;
        let pad = gst::Pad::builder_from_template(template)
            .name(name?)
            .chain_function(move |_, parent, buffer| imp(parent).take(index, Some(buffer)))
            .event_function(move |_, parent, event| imp(parent).event(index, &event))
            .query_function(|_, parent, query| imp(parent).query(query))
            .build();
        self.obj().add_pad(&pad).ok().map(|()| pad)
    }
}

impl Imp {
    fn out(&self) -> gst::Pad {
        self.obj().static_pad("src").unwrap()
    }

    fn is_old(&self) -> bool {
        self.obj().width() > 0
    }

    /// Once it runs, the new muxer answers with its own caps. Both accept system memory.
    fn query(&self, query: &mut gst::QueryRef) -> bool {
        match query.view_mut() {
            gst::QueryViewMut::AcceptCaps(query) => query.set_result(true),
            gst::QueryViewMut::Caps(query) => {
                let running = self.out().current_caps().filter(|_| !self.is_old());
                let caps = running.map_or(TAKEN.parse().unwrap(), |own| {
                    let mut fields = own.structure(0).unwrap().to_owned();
                    fields.remove_field("framerate");
                    let nvmm = gst::CapsFeatures::new(["memory:NVMM"]);
                    let both = gst::Caps::builder_full().structure(fields.clone());
                    both.structure_with_features(fields, nvmm).build()
                });
                query.set_result(&query.filter().map_or(caps.clone(), |it| it.intersect(&caps)));
            }
            _ => return false,
        }
        true
    }

    fn event(&self, index: u32, event: &gst::Event) -> bool {
        match event.view() {
            gst::EventView::Caps(it) if !it.caps().features(0).unwrap().contains("memory:NVMM") => {
                gst::element_imp_error!(
                    self,
                    gst::StreamError::WrongType,
                    ("the input is not NVMM")
                );
                false
            }
            gst::EventView::Caps(it) => {
                let (mut state, out) = (self.state.lock().unwrap(), self.out());
                state.queues.entry(index).or_default();
                if !out.has_current_caps() {
                    let mut caps = it.caps_owned();
                    caps.make_mut().set("batch-size", self.obj().batch_size() as i32);
                    out.push_event(gst::event::StreamStart::new("mux"));
                    out.push_event(gst::event::Caps::new(&caps));
                    let segment = gst::FormattedSegment::<gst::ClockTime>::new();
                    out.push_event(gst::event::Segment::new(&segment));
                }
                true
            }
            gst::EventView::Eos(_) => self.take(index, None).is_ok(),
            _ => true,
        }
    }

    /// Makes a batch whenever each pad that has begun has a buffer.
    fn take(
        &self,
        index: u32,
        item: Option<gst::Buffer>,
    ) -> Result<gst::FlowSuccess, gst::FlowError> {
        let state = &mut *self.state.lock().unwrap();
        state.queues.entry(index).or_default().push_back(item);
        while !state.queues.is_empty() && state.queues.values().all(|queue| !queue.is_empty()) {
            let next =
                |(&index, queue): (&u32, &mut VecDeque<_>)| (index, queue.pop_front().flatten());
            let items: Vec<(u32, Option<gst::Buffer>)> =
                state.queues.iter_mut().map(next).collect();
            let inputs =
                Vec::from_iter(items.iter().filter_map(|(at, it)| Some((*at, it.clone()?))));
            if !inputs.is_empty() {
                // SAFETY: the inputs have NVMM caps.
                self.out().push(unsafe { self.batch(state, inputs) }?)?;
            }
            for (index, _) in items.iter().filter(|(_, buffer)| buffer.is_none()) {
                state.queues.remove(index);
                state.ended += 1;
                self.out().push_event(event(STREAM_EOS, *index));
            }
        }
        if state.ended == self.obj().sink_pads().len() {
            self.out().push_event(gst::event::Eos::new());
        }
        Ok(gst::FlowSuccess::Ok)
    }

    /// # Safety
    /// The inputs must hold descriptors.
    unsafe fn batch(
        &self,
        state: &mut State,
        inputs: Vec<(u32, gst::Buffer)>,
    ) -> Result<gst::Buffer, gst::FlowError> {
        /// The descriptor, and what it points to.
        struct Batch(Vec<u8>, #[expect(dead_code)] (Vec<u8>, Vec<(u32, gst::Buffer)>));
        impl AsRef<[u8]> for Batch {
            fn as_ref(&self) -> &[u8] {
                &self.0
            }
        }

        let mut header = inputs[0].1.map_readable().unwrap().to_vec();
        let (size, count) = (if header.len() == 64 { 384 } else { 416 }, inputs.len() as u32);
        let mut surfaces = Vec::<u8>::new();
        // SAFETY: those are the signatures and offsets.
        unsafe {
            for (_, input) in &inputs {
                let own = get(input.map_readable().unwrap().as_ptr().cast_mut().cast(), 24);
                surfaces.extend(std::slice::from_raw_parts(own, size));
                if self.is_old() {
                    let last = surfaces.as_mut_ptr().add(surfaces.len() - size).cast();
                    set(last, 0, [self.obj().width(), self.obj().height()]);
                }
            }
            set(header.as_mut_ptr().cast(), 4, [self.obj().batch_size(), count]);
            set(header.as_mut_ptr().cast(), 24, surfaces.as_ptr());
            let mut buffer = gst::Buffer::from_slice(Batch(header, (surfaces, inputs.clone())));
            let out = buffer.get_mut().unwrap();
            out.set_pts(inputs[0].1.pts());
            let batch = add_batch(out, count);
            for (batch_id, (index, input)) in (0u32..).zip(&inputs) {
                let frame =
                    call!(NVDS, nvds_acquire_frame_meta_from_pool(batch => Pointer) -> Pointer);
                if let Some(own) = batch_of(input) {
                    state.has_had_batch_meta = true;
                    call!(NVDS, nvds_copy_frame_meta(list(own, 96)[0] => Pointer, frame => Pointer));
                } else if self.is_old() && state.has_had_batch_meta {
                    gst::element_imp_error!(
                        self,
                        gst::StreamError::Failed,
                        ("an input has no batch meta")
                    );
                    return Err(gst::FlowError::Error);
                } else {
                    set(frame, 40, *index);
                    set(frame, 56, input.pts().map_or(u64::MAX, gst::ClockTime::nseconds));
                    set(frame, 72, *index);
                }
                set(frame, 44, batch_id);
                call!(NVDS, nvds_add_frame_meta_to_batch(batch => Pointer, frame => Pointer));
                if !self.is_old() {
                    call!(NVDS, nvds_copy_gst_meta_to_frame_meta(
                        input.as_mut_ptr().cast() => Pointer, batch => Pointer, frame => Pointer
                    ));
                    continue;
                }
                set(frame, 40, *index);
                if !state.has_had_batch_meta {
                    keep_metas_as_the_old_mux_does(input, out, batch, frame);
                }
            }
            Ok(buffer)
        }
    }
}

/// DeepStream's own metas become the frame's user metas, and the others go on the whole batch.
///
/// # Safety
/// `frame` must be of `batch`.
unsafe fn keep_metas_as_the_old_mux_does(
    input: &gst::Buffer,
    out: &mut gst::BufferRef,
    batch: Pointer,
    frame: Pointer,
) {
    for meta in input.iter_meta::<gst::Meta>() {
        if meta.api().name() != "NvDsMetaAPI" {
            let _ = meta.transform(out, &gst::meta::MetaTransformCopy::new(..));
            continue;
        }
        let meta: Pointer = meta.as_ptr().cast_mut().cast();
        // SAFETY: those are the signatures and offsets.
        unsafe {
            let user = call!(NVDS, nvds_acquire_user_meta_from_pool(batch => Pointer) -> Pointer);
            let copy: unsafe extern "C" fn(Pointer, Pointer) -> Pointer = get(meta, 40);
            set(user, 8, get::<i32>(meta, 32));
            set(user, 24, get::<[Pointer; 2]>(meta, 56));
            set(user, 40, copy(get(meta, 16), std::ptr::null_mut()));
            call!(NVDS, nvds_add_user_meta_to_frame(frame => Pointer, user => Pointer));
        }
    }
}
