//! A publisher: making it, waiting on it and ending it.

use std::ffi::{CStr, c_char, c_void};

use cudaipc::cuda::{Context, Device};
use cudaipc::unstable::{ProcessLocal, Supply};
use cudaipc::{
    Access, Delivery, Format, Lease, Publisher, PublisherNotice, PublisherOptions, Result,
};

use crate::argument::{self, timeout};
use crate::notice::{Listener, cudaipc_notice_callback};
use crate::settings::{self, cudaipc_delivery, cudaipc_ipc_mode, cudaipc_location};
use crate::status::{cudaipc_status, guard};

/// Lends frames to any number of subscribers. Any thread may use it at any time.
pub struct cudaipc_publisher(ProcessLocal<State>);

pub(crate) struct State {
    pub(crate) publisher: Publisher,
    pub(crate) supply: Supply,
    device: u32,
    context: Option<Context>,
    is_mode_auto: bool,
    listener: Listener,
}

impl State {
    pub(crate) unsafe fn of<'a>(publisher: *const cudaipc_publisher) -> Result<&'a Self> {
        // SAFETY: passed on to the caller.
        unsafe { argument::object(publisher, "publisher") }?.0.get()
    }

    /// The context that writes the frames at `location`, unless that is the host.
    pub(crate) fn writer(&self, location: cudaipc_location) -> Result<Option<Context>> {
        let primary = || Context::primary(Device::with_ordinal(self.device)?);
        settings::is_gpu(location)?
            .then(|| self.context.clone().map_or_else(primary, Ok))
            .transpose()
    }

    /// A frame from the host goes to the caller's context only if `ipc_mode` asks for a GPU.
    pub(crate) fn lease(&self, format: &Format, writer: Option<&Context>) -> Result<Lease> {
        self.supply.lease(format, writer.or(self.context.as_ref().filter(|_| !self.is_mode_auto)))
    }
}

impl Drop for State {
    fn drop(&mut self) {
        self.listener.close();
    }
}

/// How a publisher behaves.
#[repr(C)]
pub struct cudaipc_publisher_options {
    /// sizeof(cudaipc_publisher_options)
    pub size: usize,
    /// What happens when a subscriber cannot keep up.
    pub delivery: cudaipc_delivery,
    /// How to share memory.
    pub ipc_mode: cudaipc_ipc_mode,
    /// The number of the GPU whose primary context to use. CUDA is loaded only when it is needed.
    pub device: u32,
    /// How long a lossless subscriber may hold the publisher up before it starts to miss frames.
    /// Zero means for ever.
    pub stall_timeout_ms: u32,
    /// A CUcontext to use instead, which must then never be destroyed, or null.
    pub context: *mut c_void,
    /// The socket's mode, such as "0660". Null admits this user, root and `group`.
    pub permissions: *const c_char,
    /// The socket's group, by name or number, or null.
    pub group: *const c_char,
    /// Called on any thread until the publisher is freed. If it is null, warnings go to stderr.
    pub on_notice: cudaipc_notice_callback,
    /// Passed to `on_notice`.
    pub user_data: *mut c_void,
}

/// A publisher's figures.
#[repr(C)]
pub struct cudaipc_publisher_stats {
    /// sizeof(cudaipc_publisher_stats), set by the caller.
    pub size: usize,
    /// Frames published.
    pub sent: u64,
    /// Frames that subscribers missed, summed over all of them.
    pub dropped: u64,
    /// Frames that were copied into shared memory.
    pub copied: u64,
    /// The present subscribers.
    pub subscribers: u64,
    /// The bytes of shared memory that have held a frame and still exist.
    pub region_bytes: u64,
}

/// Starts to listen. `address` is a socket's path, "@name" for an abstract one, or null for the
/// default. `options` may be null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cudaipc_publisher_new(
    address: *const c_char,
    options: *const cudaipc_publisher_options,
    publisher: *mut *mut cudaipc_publisher,
) -> cudaipc_status {
    // SAFETY: each pointer is null or valid, as the header asks.
    guard(|| unsafe {
        let slot = argument::slot(publisher, "publisher")?;
        let given = argument::read(options)?;
        let context = argument::context(given.context)?;
        let kind = settings::memory_kind(given.ipc_mode)?;
        let listener = Listener::new(given.on_notice, given.user_data);
        let told = listener.clone();
        let options = PublisherOptions {
            delivery: settings::delivery(given.delivery, Delivery::Latest)?,
            stall_timeout: argument::limit(given.stall_timeout_ms),
            access: Access::parse(
                argument::text(given.permissions, "permissions")?,
                argument::text(given.group, "group")?,
            )?,
            on_notice: Some(Box::new(move |notice| {
                // With no callback only warnings are seen, and slower memory must not go unseen.
                let is_slower = matches!(notice, PublisherNotice::ChoseMemory { .. });
                told.tell(&notice, notice.is_warning() || is_slower);
            })),
            ..PublisherOptions::default()
        };
        let publisher = Publisher::bind(&argument::address(address)?, options)?;
        let (device, is_mode_auto) = (given.device, kind.is_none());
        let supply = Supply::new(&publisher, kind, device);
        let state = State { publisher, supply, device, context, is_mode_auto, listener };
        *slot = Box::into_raw(Box::new(cudaipc_publisher(ProcessLocal::new(state))));
        Ok(())
    })
}

unsafe fn with(
    publisher: *const cudaipc_publisher,
    body: impl FnOnce(&Publisher) -> Result<()>,
) -> cudaipc_status {
    // SAFETY: passed on to the caller.
    guard(|| body(&unsafe { State::of(publisher) }?.publisher))
}

/// Waits until there are at least `count` subscribers.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cudaipc_publisher_wait_for_subscribers(
    publisher: *mut cudaipc_publisher,
    count: usize,
    timeout_ms: i32,
) -> cudaipc_status {
    // SAFETY: the pointer is null or valid, as the header asks.
    unsafe { with(publisher, |it| it.wait_for_subscribers(count, timeout(timeout_ms))) }
}

/// Waits until there is room for a frame, so that publishing need not. There is room when every
/// lossless subscriber has some, and the GPU is writing fewer than 16 of the publisher's frames.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cudaipc_publisher_wait_for_room(
    publisher: *mut cudaipc_publisher,
    timeout_ms: i32,
) -> cudaipc_status {
    // SAFETY: the pointer is null or valid, as the header asks.
    unsafe { with(publisher, |it| it.wait_for_room(timeout(timeout_ms))) }
}

/// Ends the stream, and waits until the process may exit: the GPU has written every frame, and every
/// lossless subscriber has them all.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cudaipc_publisher_finish(
    publisher: *mut cudaipc_publisher,
    timeout_ms: i32,
) -> cudaipc_status {
    // SAFETY: the pointer is null or valid, as the header asks.
    unsafe { with(publisher, |it| it.finish(timeout(timeout_ms))) }
}

/// Tells the subscribers that the stream has failed, and why, so that none takes what follows for a
/// clean end. Publishing another frame starts the stream again.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cudaipc_publisher_fail(
    publisher: *mut cudaipc_publisher,
    reason: *const c_char,
) -> cudaipc_status {
    // SAFETY: each pointer is null or valid, as the header asks.
    unsafe {
        with(publisher, |publisher| {
            // A reason that is not UTF-8 must not keep the failure from being told.
            let reason = CStr::from_ptr(argument::object(reason, "reason").map(|_| reason)?);
            publisher.fail(&reason.to_string_lossy());
            Ok(())
        })
    }
}

/// While set, every wait of the publisher ends with CUDAIPC_INTERRUPTED.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cudaipc_publisher_set_interrupted(
    publisher: *mut cudaipc_publisher,
    interrupted: bool,
) -> cudaipc_status {
    let set = |publisher: &Publisher| {
        publisher.set_interrupted(interrupted);
        Ok(())
    };
    // SAFETY: the pointer is null or valid, as the header asks.
    unsafe { with(publisher, set) }
}

/// Whether an encoder should make a key frame now, since a subscriber has asked for one. It is true at
/// most once a second, and a request that comes sooner is kept until then.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cudaipc_publisher_take_key_frame_request(
    publisher: *mut cudaipc_publisher,
) -> bool {
    // SAFETY: the pointer is null or valid, as the header asks.
    unsafe { State::of(publisher) }.is_ok_and(|it| it.publisher.take_key_frame_request())
}

/// Fills in the publisher's figures so far.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cudaipc_publisher_get_stats(
    publisher: *const cudaipc_publisher,
    stats: *mut cudaipc_publisher_stats,
) -> cudaipc_status {
    // SAFETY: each pointer is null or valid, as the header asks.
    unsafe {
        with(publisher, |publisher| {
            let figures = publisher.stats();
            let figures = cudaipc_publisher_stats {
                size: 0,
                sent: figures.sent,
                dropped: figures.dropped,
                copied: figures.copies.total(),
                subscribers: figures.subscribers.len() as u64,
                region_bytes: figures.region_bytes,
            };
            argument::write(stats, figures)
        })
    }
}

/// Frees a publisher, which may be null, and its address. Subscribers keep the frames that they hold.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cudaipc_publisher_free(publisher: *mut cudaipc_publisher) {
    // SAFETY: every publisher comes from `cudaipc_publisher_new`.
    unsafe { argument::free(publisher) }
}
