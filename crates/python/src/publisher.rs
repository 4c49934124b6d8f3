//! Lending shared memory to write into, filling it, and publishing it.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use cudaipc::cuda::{Context, Stream};
use cudaipc::unstable::{
    Original, PrivateMemory, ProcessLocal, Supply, order_after_context, order_before_context,
};
use cudaipc::{
    Access, Address, Event, Format, Lease, Media, MemoryKind, Outgoing, PeerStats, PublisherNotice,
    PublisherOptions, Timing,
};
use pyo3::prelude::*;
use pyo3::types::PyList;

use crate::array::Array;
use crate::block::{Block, Memory};
use crate::errors::{Result, in_time, invalid};
use crate::foreign::{Foreign, Picture, planes_of};
use crate::formats::{Chosen, Formats};
use crate::transfer::transfer;
use crate::{delivery_named, gpu, lock, logger, metas, seconds};

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
struct Options<'py> {
    format: Option<String>,
    size: Option<(u32, u32)>,
    rate: (u32, u32),
    caps: Option<String>,
    tags: Option<Bound<'py, PyAny>>,
    delivery: String,
    stall_timeout: Option<f64>,
    memory: String,
    permissions: Option<String>,
    group: Option<String>,
}

struct Open {
    core: cudaipc::Publisher,
    supply: Supply,
}

impl Open {
    fn lease(&self, format: &Format, context: Option<&Context>) -> Result<Lease> {
        let lease = self.supply.lease(format, context)?;
        // SAFETY: a frame holds its lease until it is written, and a block until the user's work has
        // ended.
        unsafe { lease.region().free_without_waiting() };
        Ok(lease)
    }
}

#[pyclass(frozen, module = "cudaipc._native")]
pub struct Publisher {
    open: ProcessLocal<Mutex<Option<Arc<Open>>>>,
    formats: Formats,
    /// The samples of raw audio that have been sent, for each channel.
    samples: AtomicU64,
}

/// What the caller says of a frame: its pts, dts and duration, and whether it is a key frame.
type Given = (Option<u64>, Option<u64>, Option<u64>, Option<bool>);

impl Publisher {
    fn open(&self) -> Result<Arc<Open>> {
        lock(self.open.get()?).clone().ok_or_else(|| invalid("this publisher is closed"))
    }

    /// Fills in what the caller gives, and what is implied for a frame that spans those ticks.
    fn timing(kept: Timing, given: Given, ticks: Range<u64>, rate: (u32, u32)) -> Timing {
        let (pts, dts, duration, is_key_frame) = given;
        let time_of = |tick: u64| {
            let scaled = u128::from(tick) * u128::from(rate.1) * 1_000_000_000;
            u64::try_from(scaled.checked_div(rate.0.into())?).ok()
        };
        let implied = || Some(time_of(ticks.end)? - time_of(ticks.start)?);
        let flags = match is_key_frame {
            Some(true) => kept.flags & !Timing::DELTA_UNIT,
            Some(false) => kept.flags | Timing::DELTA_UNIT,
            None => kept.flags,
        };
        Timing {
            pts: pts.or(kept.pts).or_else(|| time_of(ticks.start)),
            dts: dts.or(kept.dts),
            duration: duration.or(kept.duration).or_else(implied),
            flags,
            ..kept
        }
    }

    /// A buffer of media that is a copy of `source`.
    fn buffer_of(
        &self,
        media: &Media,
        source: &Foreign,
        handle: Option<usize>,
        timing: Timing,
    ) -> Result<Outgoing> {
        let (open, mut from) = (self.open()?, source.array.clone());
        let mut _staged = None;
        if !from.is_on_host() || !from.is_dense() {
            let memory = _staged.insert(PrivateMemory::new(None, from.bytes())?);
            let dense = Array::dense(memory.start(), from.data_type, from.shape.clone());
            let context = source.gpu.map(gpu::context).transpose()?;
            let stream = context.map(|it| writer(&it, handle)).transpose()?;
            // SAFETY: both arrays are held, and a copy to the host has ended on return.
            unsafe { transfer(&from, &dense, stream.as_ref().map(|(stream, _)| stream)) }?;
            open.core.count_copy("send");
            from = dense;
        }
        let bytes = match from.bytes() {
            0 => &[][..],
            // SAFETY: the array is dense, on the host, and held.
            size => unsafe { std::slice::from_raw_parts(from.start.address() as *const u8, size) },
        };
        let frame = open.supply.media(media, bytes, timing)?;
        open.core.count_copy("send");
        Ok(frame)
    }

    /// A frame that is a copy of `sources`.
    fn copy_of(
        &self,
        format: Arc<Format>,
        sources: Vec<Foreign>,
        handle: Option<usize>,
    ) -> Result<Outgoing> {
        let open = self.open()?;
        let context = sources[0].gpu.map(gpu::context).transpose()?;
        let lease = open.lease(&format, context.as_ref())?;
        let to = Array::planes(&format, lease.layout(), lease.region().start());
        let from = planes_of(&sources, &format, &to)?;
        let stream = context.as_ref().or(lease.region().context());
        let stream = stream.map(|it| writer(it, handle)).transpose()?.map(|(stream, _)| stream);
        let mut frame = Outgoing::leased(format, lease);
        let owners: Vec<_> = sources.into_iter().map(|source| source.owner).collect();
        if let Some(stream) = &stream {
            frame = frame.written_on(stream).made_from(owners);
        }
        for (from, to) in from.iter().zip(&to) {
            // SAFETY: the frame holds its sources and its lease until the stream has passed.
            unsafe { transfer(from, to, stream.as_ref()) }?;
        }
        // Any stream of the caller's may overwrite the sources next.
        if let Some(stream) = stream.filter(|_| handle.is_none() && context.is_some()) {
            order_before_context(&stream)?;
        }
        open.core.count_copy("send");
        Ok(frame)
    }
}

/// The caller's stream, or else ours behind all of the caller's; and whether it may have work.
fn writer(context: &Context, handle: Option<usize>) -> Result<(Stream, bool)> {
    let Some(handle) = handle else {
        let own = gpu::own_stream(&gpu::ORDERED, context)?;
        return Ok(order_after_context(&own).map(|is_busy| (own, is_busy))?);
    };
    // SAFETY: the caller holds its stream during the call, and nothing keeps it beyond that.
    Ok((unsafe { gpu::user_stream(context, handle) }, true))
}

/// The frame in a loan.
fn lent(loan: &Block, handle: Option<usize>) -> Result<Outgoing> {
    let Memory::Leased(lease) = loan.memory()? else { return Err(invalid("this is no loan")) };
    let (format, region) = (loan.format.clone(), lease.region().clone());
    // SAFETY: a loan is sent once, and is not written to afterwards.
    let frame = unsafe { Outgoing::from_region(format, region, loan.layout, lease.clone()) };
    Ok(match loan.context.as_ref().map(|it| writer(it, handle)).transpose()? {
        Some((stream, true)) => frame.plentiful().written_on(&stream),
        _ => frame.plentiful(),
    })
}

/// The fields of Python's `PeerStats`.
pub fn peer_fields(stats: PeerStats) -> (String, u32, u32, String, u64, u64, u32, f64) {
    let PeerStats { peer, delivery, sent, dropped, held, latency, .. } = stats;
    (
        peer.name,
        peer.pid,
        peer.uid,
        delivery.to_string(),
        sent,
        dropped,
        held,
        latency.as_secs_f64(),
    )
}

#[pymethods]
impl Publisher {
    #[new]
    fn new(address: &str, options: Options<'_>) -> Result<Self> {
        let memory = options.memory.trim().to_ascii_lowercase();
        let kind = MemoryKind::named(&memory);
        if kind.is_none() && memory != "auto" {
            let names = MemoryKind::ALL.map(MemoryKind::name).join(", ");
            return Err(invalid(format!("memory must be auto, {names}; not {:?}", options.memory)));
        }
        let formats = Formats::new(options.format, options.size, options.rate, options.caps)?;
        let tags = options.tags.as_ref().map(metas::fields_from_python).transpose()?;
        let tags = tags.filter(|it| !it.is_empty()).map(|it| Event::tags(&it)).transpose()?;
        let address: Address = address.parse()?;
        let at = address.clone();
        let tell = move |notice: PublisherNotice| logger::tell(&at, &notice, notice.is_warning());
        let core_options = PublisherOptions {
            delivery: delivery_named(&options.delivery)?,
            stall_timeout: options.stall_timeout.map(seconds),
            access: Access::parse(options.permissions.as_deref(), options.group.as_deref())?,
            on_notice: Some(Box::new(tell)),
            ..PublisherOptions::default()
        };
        let core = cudaipc::Publisher::bind(&address, core_options)?;
        tags.into_iter().try_for_each(|tags| core.send_event(tags))?;
        let open = Arc::new(Open { supply: Supply::new(&core, kind, 0), core });
        let open = ProcessLocal::new(Mutex::new(Some(open)));
        Ok(Self { open, formats, samples: 0.into() })
    }

    fn loan(
        &self,
        py: Python<'_>,
        tensor: Option<((u8, u8), Vec<usize>)>,
        gpu: Option<u32>,
    ) -> Result<Block> {
        let format = self.formats.of_loan(tensor)?;
        py.detach(|| {
            let lease = self.open()?.lease(&format, gpu.map(gpu::context).transpose()?.as_ref())?;
            Ok(Block::leased(lease, format))
        })
    }

    /// Publishes a loan's block, or a copy of a picture or of a list of arrays, if there is room in
    /// time. `like` is the frame that it was made of, with the names of the metas to leave out.
    fn send(
        &self,
        frame: Bound<'_, PyAny>,
        like: Option<(Bound<'_, Block>, Vec<String>)>,
        stream: Option<usize>,
        given: Given,
        metas: Option<Bound<'_, PyAny>>,
        timeout: f64,
    ) -> Result<Option<u64>> {
        let (open, loan) = (self.open()?, frame.cast::<Block>().ok().map(Bound::get));
        let (format, sources) = match (loan, frame.cast::<PyList>()) {
            (Some(loan), _) => (Some(loan.format.clone()), Vec::new()),
            (_, Ok(arrays)) => (None, arrays.iter().map(Foreign::new).collect::<Result<_>>()?),
            _ => {
                let picture: Picture<'_> = frame.extract()?;
                let format = self.formats.of_picture(&picture)?;
                (Some(format.clone()), picture.planes(&format)?)
            }
        };
        let metas = metas::checked(metas.as_ref())?;
        let original = like.and_then(|(block, replaced)| {
            let mut original = block.get().original.clone()?;
            original.metas.retain(|meta| !replaced.contains(&meta.name));
            if given.0.is_some_and(|pts| original.timing.pts != Some(pts)) {
                original.forget_times();
            }
            Some(original)
        });
        let chosen = match format {
            Some(format) => Chosen::Planes(format),
            None => self.formats.of(&sources, original.as_ref().map(|it| &it.format))?,
        };
        let audio = if let Chosen::Buffer(media) = &chosen { media.audio() } else { None };
        let samples = audio.map_or(0, |it| {
            (sources[0].array.bytes() / it.channels / usize::from(it.data_type.bits / 8)) as u64
        });
        frame.py().detach(|| {
            let Some(permit) = in_time(open.core.reserve(Some(seconds(timeout))))? else {
                return Ok(None);
            };
            if loan.is_some_and(|loan| loan.is_sent.swap(true, Ordering::Relaxed)) {
                return Err(invalid("this loan was sent already; take a new one for each frame"));
            }
            let (first, count, rate) = match audio {
                Some(it) => {
                    (self.samples.fetch_add(samples, Ordering::Relaxed), samples, (it.rate, 1))
                }
                None => (permit.sequence(), 1, self.formats.rate),
            };
            let kept = original.as_ref().map(|it| it.timing).unwrap_or_default();
            let timing = Self::timing(kept, given, first..first + count, rate);
            let frame = match (loan, chosen) {
                (Some(loan), _) => lent(loan, stream),
                (_, Chosen::Planes(format)) => self.copy_of(format, sources, stream),
                (_, Chosen::Buffer(media)) => self.buffer_of(&media, &sources[0], stream, timing),
            };
            let sent = frame.and_then(|frame| {
                let mut frame = original.into_iter().try_fold(frame, Outgoing::like_original)?;
                frame.metas_mut().extend(metas);
                Ok(permit.publish(frame.with_timing(timing))?)
            });
            if let Some(loan) = loan.filter(|_| sent.is_err()) {
                loan.is_sent.store(false, Ordering::Relaxed);
            }
            sent.map(Some)
        })
    }

    fn send_results(
        &self,
        frame: &Block,
        metas: Bound<'_, PyAny>,
        timeout: f64,
    ) -> Result<Option<u64>> {
        let Some(original) = frame.original.as_ref().filter(|_| self.formats.is_open()) else {
            return Err(invalid(
                "results are a stream of their own; send them with a publisher that has no format \
                 or caps",
            ));
        };
        let (py, open, metas) = (metas.py(), self.open()?, metas::checked(Some(&metas))?);
        py.detach(|| {
            let Some(permit) = in_time(open.core.reserve(Some(seconds(timeout))))? else {
                return Ok(None);
            };
            let Original { identity, format, timing, .. } = original;
            let results = open.supply.results_of(*identity, format.picture(), *timing, metas)?;
            Ok(Some(permit.publish(results)?))
        })
    }

    fn take_key_frame_request(&self) -> Result<bool> {
        Ok(self.open()?.core.take_key_frame_request())
    }

    fn wait_for_subscribers(
        &self,
        py: Python<'_>,
        count: usize,
        timeout: f64,
    ) -> Result<Option<bool>> {
        let open = self.open()?;
        in_time(py.detach(|| {
            open.core.wait_for_subscribers(count, Some(seconds(timeout))).map(|()| true)
        }))
    }

    fn finish(&self, py: Python<'_>, timeout: f64) -> Result<Option<bool>> {
        let Ok(open) = self.open() else { return Ok(Some(true)) };
        in_time(py.detach(|| open.core.finish(Some(seconds(timeout))).map(|()| true)))
    }

    fn fail(&self, reason: &str) {
        let _ = self.open().map(|open| open.core.fail(reason));
    }

    /// The fields of `PublisherStats`, and of each `PeerStats`.
    fn stats<'py>(&self) -> Result<impl IntoPyObject<'py> + use<'py>> {
        let it = self.open()?.core.stats();
        let peers: Vec<_> = it.subscribers.into_iter().map(peer_fields).collect();
        let counts = (it.memory.map(MemoryKind::name), it.sent, it.fenced, it.dropped);
        let copies: Vec<_> = it.copies.iter().map(|(why, count)| (why.to_owned(), count)).collect();
        Ok((counts, copies, it.regions, it.region_bytes, peers))
    }

    fn close(&self) {
        if let Some(open) = self.open.get().ok().and_then(|open| lock(open).take()) {
            open.core.close();
        }
    }
}
