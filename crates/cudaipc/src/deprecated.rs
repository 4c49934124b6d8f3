//! Names from earlier versions, which keep working.

#![allow(deprecated, missing_docs, clippy::missing_safety_doc)]

use std::any::Any;
use std::sync::Arc;
use std::time::Duration;

use crate::cuda::{Context, DriverError, Stream};
use crate::{Format, Layout, Outgoing, Publisher, Readers, Region, Result, Subscriber, unstable};

#[deprecated(since = "0.2.0", note = "use unstable::Axis")]
pub type Axis = unstable::Axis;

#[deprecated(since = "0.2.0", note = "use unstable::Exports")]
pub type Exports = unstable::Exports;

#[deprecated(since = "0.2.0", note = "a connection may now take any time to say hello")]
pub const HANDSHAKE_TIME: Duration = Duration::from_secs(5);

#[deprecated(since = "0.2.0", note = "use unstable::prepare_for_exit")]
pub fn prepare_for_exit() {
    unstable::prepare_for_exit();
}

impl Outgoing {
    #[deprecated(since = "0.2.0", note = "use `leased`, or `from_region`, which is rightly unsafe")]
    pub fn new(
        format: Arc<Format>,
        region: Region,
        layout: Layout,
        owner: impl Any + Send + Sync,
    ) -> Self {
        // SAFETY: this function has always asked the same of its caller.
        unsafe { Self::from_region(format, region, layout, owner) }
    }
}

impl Publisher {
    #[deprecated(since = "0.2.0", note = "this does nothing; `reserve` wakes subscribers")]
    pub fn herald(&self) {}
}

impl Subscriber {
    #[deprecated(since = "0.2.0", note = "`recv` skips stale frames by itself")]
    pub fn knows_of_newer_frame(&self) -> bool {
        self.has_newer_frame()
    }
}

impl Readers {
    #[deprecated(since = "0.2.0", note = "use unstable::drop_after")]
    pub fn then_drop(&self, context: &Context, value: impl Send + 'static) {
        unstable::drop_after(self, context, value);
    }
}

impl Stream {
    #[deprecated(since = "0.2.0", note = "use unstable::order_after_context")]
    pub fn follow_context(&self) -> Result<bool, DriverError> {
        unstable::order_after_context(self)
    }

    #[deprecated(since = "0.2.0", note = "use unstable::order_before_context")]
    pub fn lead_context(&self) -> Result<(), DriverError> {
        unstable::order_before_context(self)
    }

    #[deprecated(since = "0.2.0", note = "use unstable::copy_strided")]
    pub unsafe fn copy_strided(&self, from: u64, to: u64, run: u64, axes: &[Axis]) -> Result<()> {
        // SAFETY: passed on to the caller.
        unsafe { unstable::copy_strided(self, from, to, run, axes) }
    }
}
