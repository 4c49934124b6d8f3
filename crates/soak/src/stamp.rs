//! Frames whose every byte says which frame it belongs to.
//!
//! A frame's pixels are a stretch of one table of noise, and its stamp says where that starts. The
//! GPU can therefore write a frame with one asynchronous copy, and a torn, stale or shifted frame
//! differs nearly everywhere.

use std::sync::{LazyLock, OnceLock};

use cudaipc::cuda::Stream;
use cudaipc::{Format, Frame, Layout, Pointer, Timing, View};

use crate::{Random, Result, ensure, gpu};

/// The places where a frame can start. It is prime, so no pool's cycle divides it.
const STARTS: u64 = 65_521;
const LARGEST_FRAME: usize = 1 << 20;

static NOISE: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let (mut random, mut noise) = (Random(0), Vec::new());
    while noise.len() < LARGEST_FRAME + STARTS as usize {
        noise.extend_from_slice(&random.number().to_le_bytes());
    }
    noise
});

/// Names a frame among those of every publisher that an address has had. Later ones are greater.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Stamp {
    pub epoch: u64,
    pub sequence: u64,
}

impl Stamp {
    /// The stamp that a frame claims.
    pub fn of(frame: &Frame) -> Result<Self> {
        let Timing { offset: Some(sequence), offset_end: Some(epoch), .. } = *frame.timing() else {
            return Err(format!("{frame:?} has no stamp").into());
        };
        ensure!(sequence == frame.sequence(), "{frame:?} has the stamp of frame {sequence}");
        Ok(Self { epoch, sequence })
    }

    /// Carries the stamp beside the pixels.
    pub fn timing(self) -> Timing {
        Timing { offset: Some(self.sequence), offset_end: Some(self.epoch), ..Timing::default() }
    }

    fn span(self, format: &Format) -> std::ops::Range<usize> {
        let start = ((self.epoch * 7919 + self.sequence) % STARTS) as usize;
        start..start + packed_size(format)
    }

    /// The frame's pixels, packed.
    pub fn pixels(self, format: &Format) -> &'static [u8] {
        &NOISE[self.span(format)]
    }

    /// Writes the pixels: queued on `stream` if there is one, and else at once.
    ///
    /// # Safety
    /// `to` must hold a frame of that format until the write has ended.
    pub unsafe fn write(self, format: &Format, to: &View, stream: Option<&Stream>) -> Result {
        static ON_GPU: OnceLock<gpu::Buffer> = OnceLock::new();
        let pixels = self.pixels(format);
        let from = match stream {
            None => Pointer::Host(pixels.as_ptr() as usize),
            Some(stream) => {
                if ON_GPU.get().is_none() {
                    let _ = ON_GPU.set(gpu::Buffer::holding(stream, &NOISE)?);
                }
                ON_GPU.wait().start().plus(self.span(format).start)
            }
        };
        let from = View::new(from, &Layout::packed(format.extents()));
        // SAFETY: the noise holds the frame and is never freed; the caller answers for `to`.
        Ok(unsafe { cudaipc::copy(&from, to, format.extents(), stream) }?)
    }

    /// Fails unless `pixels` are this frame's.
    pub fn check(self, format: &Format, pixels: &[u8]) -> Result {
        let expected = self.pixels(format);
        ensure!(
            pixels == expected,
            "{self:?} is torn or stale: {} of its {} bytes are wrong",
            pixels.iter().zip(expected).filter(|(got, wanted)| got != wanted).count(),
            expected.len()
        );
        Ok(())
    }
}

/// The bytes of a frame with no padding.
pub fn packed_size(format: &Format) -> usize {
    Layout::packed(format.extents()).size(format.extents())
}

/// Fails unless the frame holds what its stamp says, as read by the GPU if that can reach it.
pub fn verify(frame: &Frame) -> Result {
    let pixels = match frame.context() {
        Some(context) => {
            let view = View::new(frame.start(), frame.layout());
            // SAFETY: the loan keeps the frame mapped.
            unsafe { gpu::download(&Stream::new(context)?, &view, frame.format()) }?
        }
        None => frame.to_vec()?,
    };
    // Only a frame that is known to be incomplete may be wrong.
    let is_complete = frame.wait_until_complete();
    if is_complete { Stamp::of(frame)?.check(frame.format(), &pixels) } else { Ok(()) }
}
