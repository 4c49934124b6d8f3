//! Receiving frames.

use std::ffi::{c_char, c_void};
use std::sync::{Arc, Mutex, MutexGuard, TryLockError};

use cudaipc::cuda::{Context, Device};
use cudaipc::{Accepts, ContextSource, Error, Frame, Interrupter, Item, Result};
use cudaipc::{Subscriber, SubscriberNotice, SubscriberOptions};

use crate::argument::{self, Growable};
use crate::frame::{self, cudaipc_frame};
use crate::notice::{Listener, cudaipc_notice_callback};
use crate::settings::{self, cudaipc_delivery};
use crate::status::{cudaipc_status, guard, report};

/// Receives the frames of whichever publisher is at an address. One thread at a time may use it,
/// except to interrupt it. It connects and reconnects only while it is asked for a frame.
pub struct cudaipc_subscriber {
    subscriber: Mutex<Subscriber>,
    interrupter: Interrupter,
    listener: Listener,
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
    /// Whether a lost publisher is an error, instead of a wait for the next one.
    pub no_reconnect: bool,
    /// The pixel format to ask the publisher for, or null for any.
    pub pixel_format: *const c_char,
    /// The width to ask for, or zero for any.
    pub width: u32,
    /// The height to ask for, or zero for any.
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
}

// SAFETY: it has the layout that the trait asks for.
unsafe impl Growable for cudaipc_subscriber_options {
    const NAME: &str = "cudaipc_subscriber_options";
}

// SAFETY: it has the layout that the trait asks for.
unsafe impl Growable for cudaipc_subscriber_stats {
    const NAME: &str = "cudaipc_subscriber_stats";
}

impl cudaipc_subscriber_options {
    unsafe fn to_core(&self) -> Result<SubscriberOptions> {
        let defaults = SubscriberOptions::default();
        // SAFETY: each pointer is null or valid, as the header asks.
        let (pixel_format, users, name, context) = unsafe {
            (
                argument::text(self.pixel_format, "pixel_format")?.map(String::from),
                argument::text(self.trusted_users, "trusted_users")?,
                argument::text(self.name, "name")?,
                (!self.context.is_null()).then(|| Context::from_raw(self.context, ())),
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
            context: context.transpose()?.map(only),
            ..defaults
        })
    }
}

fn only(context: Context) -> ContextSource {
    Arc::new(move |device: Device| {
        if device == context.device() {
            return Ok(context.clone());
        }
        Err(Error::NoDevice(format!(
            "the frames are on {device}, but the subscriber's context is on {}; give it a context \
             on that GPU, or none",
            context.device()
        )))
    })
}

impl cudaipc_subscriber {
    fn lock(&self) -> Result<MutexGuard<'_, Subscriber>> {
        match self.subscriber.try_lock() {
            Ok(subscriber) => Ok(subscriber),
            Err(TryLockError::Poisoned(poisoned)) => Ok(poisoned.into_inner()),
            Err(TryLockError::WouldBlock) => Err(Error::Invalid(
                "the subscriber is in use; call it from one thread at a time, and list it once"
                    .into(),
            )),
        }
    }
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
        let subscriber = Subscriber::new(&argument::address(address)?, options.to_core()?)?;
        *slot = Box::into_raw(Box::new(cudaipc_subscriber {
            interrupter: subscriber.interrupter(),
            subscriber: Mutex::new(subscriber),
            listener: Listener::new(options.on_notice, options.user_data),
        }));
        Ok(())
    })
}

/// Waits for the next frame, which must later be released. With any status but CUDAIPC_OK, `*frame`
/// is null. After CUDAIPC_END or an error, another call waits for a new stream.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cudaipc_subscriber_next(
    subscriber: *mut cudaipc_subscriber,
    timeout_ms: i32,
    frame: *mut *const cudaipc_frame,
) -> cudaipc_status {
    // SAFETY: passed on to the caller.
    unsafe { cudaipc_subscriber_next_of(&subscriber, 1, timeout_ms, &mut 0, frame) }
}

/// As cudaipc_subscriber_next, for the first of `count` subscribers to have a frame, an end or an
/// error. `*index` tells which, and is `count` if none did. Earlier ones come first.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cudaipc_subscriber_next_of(
    subscribers: *const *mut cudaipc_subscriber,
    count: usize,
    timeout_ms: i32,
    index: *mut usize,
    frame: *mut *const cudaipc_frame,
) -> cudaipc_status {
    let mut has_ended = false;
    // SAFETY: each pointer is null or valid, as the header asks.
    let status = guard(|| unsafe {
        let slot = argument::slot(frame.cast::<*mut cudaipc_frame>(), "frame")?;
        if index.is_null() {
            return Err(argument::null("index"));
        }
        index.write(count);
        let subscribers = argument::array(subscribers, count, "subscribers")?.iter();
        let subscribers = subscribers.map(|it| argument::object(*it, "subscriber"));
        let (which, outcome) = next_of(&subscribers.collect::<Result<Vec<_>>>()?, timeout_ms)?;
        index.write(which);
        match outcome? {
            Some(frame) => *slot = frame::hand_out(frame),
            None => has_ended = true,
        }
        Ok(())
    });
    if has_ended { report(cudaipc_status::CUDAIPC_END, "the stream has ended") } else { status }
}

fn next_of(all: &[&cudaipc_subscriber], timeout_ms: i32) -> Result<(usize, Result<Option<Frame>>)> {
    if all.is_empty() {
        return Err(Error::Invalid("there must be at least one subscriber to wait for".into()));
    }
    let deadline = argument::timeout(timeout_ms).map(|timeout| cudaipc::now() + timeout);
    let mut locks = all.iter().map(|it| it.lock()).collect::<Result<Vec<_>>>()?;
    let mut subscribers: Vec<_> = locks.iter_mut().map(|lock| &mut **lock).collect();
    loop {
        let left = deadline.map(|deadline| deadline.saturating_sub(cudaipc::now()));
        match Subscriber::recv_any(&mut subscribers, left)? {
            (index, Ok(Item::Frame(frame))) => return Ok((index, Ok(Some(frame)))),
            (index, Ok(Item::End)) => return Ok((index, Ok(None))),
            (index, Err(error)) => return Ok((index, Err(error))),
            (index, Ok(Item::Notice(notice))) => {
                use SubscriberNotice::{Connected, Waiting};
                all[index].listener.tell(&notice, !matches!(notice, Connected(_) | Waiting(_)));
            }
            (_, Ok(Item::Event(_))) => {}
        }
    }
}

/// While set, every wait of the subscriber ends with CUDAIPC_INTERRUPTED. Any thread may call this.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cudaipc_subscriber_set_interrupted(
    subscriber: *mut cudaipc_subscriber,
    interrupted: bool,
) -> cudaipc_status {
    guard(|| {
        // SAFETY: the pointer is null or valid, as the header asks.
        unsafe { argument::object(subscriber, "subscriber") }?.interrupter.set(interrupted);
        Ok(())
    })
}

/// Fills in the subscriber's figures so far.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cudaipc_subscriber_get_stats(
    subscriber: *const cudaipc_subscriber,
    stats: *mut cudaipc_subscriber_stats,
) -> cudaipc_status {
    // SAFETY: each pointer is null or valid, as the header asks.
    guard(|| unsafe {
        let figures = argument::object(subscriber, "subscriber")?.lock()?.stats();
        let figures = cudaipc_subscriber_stats {
            size: 0,
            received: figures.received,
            dropped: figures.dropped,
            regions_mapped: figures.regions_mapped,
            connections: figures.connections,
            latency_ns: argument::nanoseconds(figures.latency),
        };
        argument::write(stats, figures)
    })
}

/// Frees a subscriber, which may be null. Its frames stay valid.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cudaipc_subscriber_free(subscriber: *mut cudaipc_subscriber) {
    // SAFETY: every subscriber comes from `cudaipc_subscriber_new`.
    unsafe { argument::free(subscriber) }
}
