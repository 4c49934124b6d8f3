//! A publisher: making it, waiting on it and ending it.

use std::ffi::{c_char, c_void};
use std::sync::Mutex;

use cudaipc::cuda::Context;
use cudaipc::{Access, Delivery, Publisher, PublisherNotice, PublisherOptions, Result};

use crate::argument::{self, Growable, timeout};
use crate::loan::Supply;
use crate::notice::{Listener, cudaipc_notice_callback};
use crate::settings::{self, cudaipc_delivery, cudaipc_ipc_mode};
use crate::status::{cudaipc_status, guard};

/// Lends frames to any number of subscribers. Any thread may use it at any time.
pub struct cudaipc_publisher {
    pub(crate) publisher: Publisher,
    pub(crate) supply: Mutex<Supply>,
    pub(crate) listener: Listener,
}

impl Drop for cudaipc_publisher {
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

// SAFETY: it has the layout that the trait asks for.
unsafe impl Growable for cudaipc_publisher_options {
    const NAME: &str = "cudaipc_publisher_options";
}

// SAFETY: it has the layout that the trait asks for.
unsafe impl Growable for cudaipc_publisher_stats {
    const NAME: &str = "cudaipc_publisher_stats";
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
        let context = (!given.context.is_null()).then(|| Context::from_raw(given.context, ()));
        let kind = settings::memory_kind(given.ipc_mode)?;
        let supply = Mutex::new(Supply::new(kind, given.device, context.transpose()?));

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
                use PublisherNotice::{Joined, Left};
                told.tell(&notice, !matches!(notice, Joined(_) | Left(_)));
            })),
            ..PublisherOptions::default()
        };
        let publisher = Publisher::bind(&argument::address(address)?, options)?;
        *slot = Box::into_raw(Box::new(cudaipc_publisher { publisher, supply, listener }));
        Ok(())
    })
}

unsafe fn with(
    publisher: *const cudaipc_publisher,
    body: impl FnOnce(&Publisher) -> Result<()>,
) -> cudaipc_status {
    // SAFETY: passed on to the caller.
    guard(|| body(&unsafe { argument::object(publisher, "publisher") }?.publisher))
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

/// Waits until every lossless subscriber has room for a frame, so that publishing need not.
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
