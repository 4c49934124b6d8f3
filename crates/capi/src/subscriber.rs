//! A subscriber: making it, interrupting it and ending it.

use std::ffi::{c_char, c_void};
use std::sync::{Arc, Mutex, MutexGuard};

use cudaipc::cuda::{Context, Device};
use cudaipc::unstable::ProcessLocal;
use cudaipc::{
    Accepts, ContextSource, Error, Interrupter, Result, ResultsOptions, Subscriber,
    SubscriberOptions,
};

use crate::notice::{Listener, cudaipc_notice_callback};
use crate::settings::{self, cudaipc_delivery, cudaipc_wait_on};
use crate::status::{cudaipc_status, guard};
use crate::{argument, format};

/// Receives the frames of whichever publisher is at an address. One thread at a time may use it,
/// except to interrupt it. It connects and reconnects only while it is asked for a frame.
pub struct cudaipc_subscriber(ProcessLocal<Arc<State>>);

/// The only weak reference to it is that of its selector.
pub(crate) struct State {
    subscriber: Mutex<Subscriber>,
    interrupter: Interrupter,
    pub(crate) listener: Listener,
}

impl State {
    pub(crate) unsafe fn of<'a>(subscriber: *const cudaipc_subscriber) -> Result<&'a Arc<Self>> {
        // SAFETY: passed on to the caller.
        unsafe { argument::object(subscriber, "subscriber") }?.0.get()
    }

    /// One that no selector watches. A selector would miss what other calls do to it.
    pub(crate) unsafe fn unwatched<'a>(
        subscriber: *const cudaipc_subscriber,
        remedy: &str,
    ) -> Result<&'a Arc<Self>> {
        // SAFETY: passed on to the caller.
        let state = unsafe { Self::of(subscriber) }?;
        let error = || Error::Invalid(format!("the subscriber is in a selector; {remedy}"));
        (Arc::weak_count(state) == 0).then_some(state).ok_or_else(error)
    }

    pub(crate) fn lock(&self) -> Result<MutexGuard<'_, Subscriber>> {
        argument::exclusive(&self.subscriber, "subscriber")
    }
}

/// How a subscriber behaves.
#[repr(C)]
pub struct cudaipc_subscriber_options {
    /// sizeof(cudaipc_subscriber_options)
    pub size: usize,
    /// Set it to latest never to hold a lossless publisher up.
    pub delivery: cudaipc_delivery,
    /// The most frames on loan at a time, queued or held. Zero means 16.
    pub buffer_size: u32,
    /// How long to wait for each publisher. Zero means for ever.
    pub connection_timeout_ms: u32,
    /// Whether a lost or failed publisher is an error, instead of a wait for the next one.
    pub no_reconnect: bool,
    /// The pixel format to get, in any letter case, or null for any. Frames that the publisher does not
    /// make in this format and size are converted here.
    pub pixel_format: *const c_char,
    /// The width to get, or zero for any.
    pub width: u32,
    /// The height to get, or zero for any.
    pub height: u32,
    /// Whose frames to take: user names and numbers between commas, or "*". Null trusts anybody,
    /// except at the default address. This user and root are always trusted.
    pub trusted_users: *const c_char,
    /// What the publisher calls this subscriber, or null for the name of the process.
    pub name: *const c_char,
    /// The CUcontext to map frames in, which must then never be destroyed. Null means the primary
    /// context, which the CUDA runtime, OpenCV and TensorRT use.
    pub context: *mut c_void,
    /// Called from within cudaipc_subscriber_next. If it is null, warnings go to stderr.
    pub on_notice: cudaipc_notice_callback,
    /// Passed to `on_notice`.
    pub user_data: *mut c_void,
    /// Whether to pass over the end of a stream, as suits a publisher that loops or is restarted.
    /// With `no_reconnect`, the stream still ends when its publisher stops.
    pub ignore_eos: bool,
    /// Whether frames are copied while so many are held that the stream could stop.
    pub copy_when_crowded: bool,
    /// Who waits for a frame that is still being written.
    pub wait_on: cudaipc_wait_on,
    /// The most frames to get in each second of their timestamps, evenly spaced. The others are not
    /// sent, and are no drops. Zero means all of them.
    pub max_rate: f64,
    /// The longest that a frame waits for its results, from when it was published. Zero means 200. With
    /// CUDAIPC_FOREVER it waits until each stream has answered it or a later frame, or has ended.
    pub results_timeout_ms: i32,
    /// Whether a frame that has no result of its own gets the last one.
    pub results_hold: bool,
    /// The addresses of streams of results, between commas, or null. Each result is added to the metas
    /// of the frame that it was made of.
    pub results: *const c_char,
    /// The GPU to get pictures and tensors on, such as "cuda:1", or null for where they are. Those that
    /// are elsewhere are copied there. A `context` must be on that GPU.
    pub device: *const c_char,
}

/// A subscriber's figures, over all of its connections.
#[repr(C)]
pub struct cudaipc_subscriber_stats {
    /// sizeof(cudaipc_subscriber_stats), set by the caller.
    pub size: usize,
    /// Frames delivered.
    pub received: u64,
    /// Frames published since it joined that were not delivered.
    pub dropped: u64,
    /// Regions that it has mapped.
    pub regions_mapped: u64,
    /// Publishers that it has been connected to.
    pub connections: u64,
    /// The time from publishing to delivery of the newest frame.
    pub latency_ns: u64,
    /// Frames that it has copied or converted.
    pub copied: u64,
    /// With CUDAIPC_WAIT_ON_GPU, the frames that were handed over while still being written.
    pub gpu_waits: u64,
    /// Those that the CPU waited for all the same, since the GPU could not be made to.
    pub cpu_waits: u64,
    /// Those whose write was given up.
    pub incomplete: u64,
    /// Results that were put on their frames.
    pub results_joined: u64,
    /// Results that came after their frames had gone on.
    pub results_late: u64,
    /// Results of frames that this subscriber did not get.
    pub results_unmatched: u64,
    /// Frames that went on without a result of their own, counted for each stream of results.
    pub results_missing: u64,
}

impl cudaipc_subscriber_options {
    unsafe fn to_core(&self, device: Option<Device>) -> Result<SubscriberOptions> {
        let defaults = SubscriberOptions::default();
        // SAFETY: each pointer is null or valid, as the header asks.
        let (pixel_format, users, name, context) = unsafe {
            (
                format::pixel_format(self.pixel_format)?.map(String::from),
                argument::text(self.trusted_users, "trusted_users")?,
                argument::text(self.name, "name")?,
                argument::context(self.context)?,
            )
        };
        let given = |number: u32| (number != 0).then_some(number);
        Ok(SubscriberOptions {
            window: given(self.buffer_size).unwrap_or(defaults.window),
            delivery: settings::delivery(self.delivery, defaults.delivery)?,
            reconnect: !self.no_reconnect,
            connection_timeout: argument::limit(self.connection_timeout_ms),
            trust: users.unwrap_or_default().parse()?,
            accepts: match (pixel_format, given(self.width), given(self.height)) {
                (None, None, None) => Accepts::Anything,
                (pixel_format, width, height) => Accepts::Video { pixel_format, width, height },
            },
            name: name.map(String::from),
            context: context.map(|context| only(context, device)).transpose()?,
            ..defaults
        })
    }

    unsafe fn results(&self) -> Result<ResultsOptions> {
        // SAFETY: the pointer is null or valid, as the header asks.
        let addresses = unsafe { argument::text(self.results, "results") }?;
        let mut options = ResultsOptions::parse(addresses.unwrap_or_default())?;
        options.hold = self.results_hold;
        if self.results_timeout_ms != 0 {
            options.timeout = argument::timeout(self.results_timeout_ms);
        }
        Ok(options)
    }
}

/// Gives the frames in that context. With a `chosen` GPU, they may come from any other.
fn only(context: Context, chosen: Option<Device>) -> Result<ContextSource> {
    let own = context.device();
    if let Some(chosen) = chosen.filter(|chosen| *chosen != own) {
        return Err(Error::Invalid(format!(
            "device names {chosen}, but context is on {own}; make them agree"
        )));
    }
    Ok(Arc::new(move |device: Device| match chosen {
        _ if device == own => Ok(context.clone()),
        Some(_) => Context::primary(device),
        None => Err(Error::NoDevice(format!(
            "the frames are on {device}, but the subscriber's context is on {own}; give it a \
             context on that GPU, or none, or set its device to have the frames copied"
        ))),
    }))
}

/// Makes a subscriber, which need not have a publisher yet. `address` is a socket's path, "@name" for
/// an abstract one, or null for the default. `options` may be null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cudaipc_subscriber_new(
    address: *const c_char,
    options: *const cudaipc_subscriber_options,
    subscriber: *mut *mut cudaipc_subscriber,
) -> cudaipc_status {
    // SAFETY: each pointer is null or valid, as the header asks.
    guard(|| unsafe {
        let slot = argument::slot(subscriber, "subscriber")?;
        let options = argument::read(options)?;
        let device = argument::text(options.device, "device")?.map(str::parse).transpose()?;
        let mut subscriber =
            Subscriber::new(&argument::address(address)?, options.to_core(device)?)?;
        subscriber.set_device(device);
        cudaipc_convert::convert_for(&mut subscriber);
        subscriber.set_ignore_eos(options.ignore_eos);
        subscriber.set_copy_when_crowded(options.copy_when_crowded);
        subscriber.set_max_rate((options.max_rate != 0.0).then_some(options.max_rate))?;
        subscriber.set_wait_on(settings::wait_on(options.wait_on)?);
        subscriber.set_results(options.results()?)?;
        let state = Arc::new(State {
            interrupter: subscriber.interrupter(),
            subscriber: Mutex::new(subscriber),
            listener: Listener::new(options.on_notice, options.user_data),
        });
        *slot = Box::into_raw(Box::new(cudaipc_subscriber(ProcessLocal::new(state))));
        Ok(())
    })
}

/// While set, every wait of the subscriber ends with CUDAIPC_INTERRUPTED. Any thread may call this.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cudaipc_subscriber_set_interrupted(
    subscriber: *mut cudaipc_subscriber,
    interrupted: bool,
) -> cudaipc_status {
    guard(|| {
        // SAFETY: the pointer is null or valid, as the header asks.
        unsafe { State::of(subscriber) }?.interrupter.set(interrupted);
        Ok(())
    })
}

/// Leaves the publisher, and reads the stream at another address from now on. Its options, figures and
/// frames stay. It must not be in a selector.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cudaipc_subscriber_set_address(
    subscriber: *mut cudaipc_subscriber,
    address: *const c_char,
) -> cudaipc_status {
    // SAFETY: each pointer is null or valid, as the header asks.
    guard(|| unsafe {
        let remedy = "free it, and add one that has the new address";
        State::unwatched(subscriber, remedy)?.lock()?.set_address(&argument::address(address)?);
        Ok(())
    })
}

/// Asks the publisher of encoded video, if there is one now, for a key frame. The subscriber does so by
/// itself when it has missed a buffer.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cudaipc_subscriber_request_key_frame(
    subscriber: *mut cudaipc_subscriber,
) -> cudaipc_status {
    // SAFETY: the pointer is null or valid, as the header asks.
    guard(|| unsafe { State::of(subscriber) }?.lock().map(|it| it.request_key_frame()))
}

/// Fills in the subscriber's figures so far.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cudaipc_subscriber_get_stats(
    subscriber: *const cudaipc_subscriber,
    stats: *mut cudaipc_subscriber_stats,
) -> cudaipc_status {
    // SAFETY: each pointer is null or valid, as the header asks.
    guard(|| unsafe {
        let subscriber = State::of(subscriber)?.lock()?;
        let (figures, waits) = (subscriber.stats(), subscriber.waits());
        let results = subscriber.result_stats();
        let figures = cudaipc_subscriber_stats {
            size: 0,
            received: figures.received,
            dropped: figures.dropped,
            regions_mapped: figures.regions_mapped,
            connections: figures.connections,
            latency_ns: argument::nanoseconds(figures.latency),
            copied: subscriber.copies().total(),
            gpu_waits: waits.on_gpu,
            cpu_waits: waits.on_cpu,
            incomplete: waits.incomplete,
            results_joined: results.joined,
            results_late: results.late,
            results_unmatched: results.unmatched,
            results_missing: results.missing,
        };
        argument::write(stats, figures)
    })
}

/// Frees a subscriber, which may be null. It leaves its selector, and its frames stay valid.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cudaipc_subscriber_free(subscriber: *mut cudaipc_subscriber) {
    // SAFETY: every subscriber comes from `cudaipc_subscriber_new`.
    unsafe { argument::free(subscriber) }
}
