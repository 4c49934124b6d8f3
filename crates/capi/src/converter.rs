//! Converting frames to a model's input.

use std::ffi::{c_char, c_void};
use std::sync::{Mutex, MutexGuard};

use cudaipc::cuda::{self, Context, Stream};
use cudaipc::unstable::ProcessLocal;
use cudaipc::{Error, Pointer, Result};
use cudaipc_convert::{Call, Converter, Crop, Device, Options, Out, Source};

use crate::argument;
use crate::batch::{self, cudaipc_batch};
use crate::frame::{self, cudaipc_frame};
use crate::settings::{self, cudaipc_location};
use crate::status::{cudaipc_status, guard};

/// Makes one array of frames of any sizes and formats. One thread at a time may use it.
pub struct cudaipc_converter(ProcessLocal<Mutex<State>>);

struct State {
    converter: Converter,
    /// That of the last call on a GPU, or at first that of the options.
    context: Option<Context>,
}

/// What a converter makes. Names may have any letter case, and null means the first one listed.
#[repr(C)]
pub struct cudaipc_converter_options {
    /// sizeof(cudaipc_converter_options)
    pub size: usize,
    /// The width of each row. If it is zero it follows the aspect ratio, or with no `height` the frame.
    pub width: u32,
    /// The height of each row, or likewise zero.
    pub height: u32,
    /// "RGB", "BGR" or "GRAY8".
    pub format: *const c_char,
    /// "chw" or "hwc".
    pub layout: *const c_char,
    /// "uint8", from 0 to 255; or "float16", "bfloat16" or "float32", from 0 to 1.
    pub dtype: *const c_char,
    /// "stretch", "letterbox" or "crop".
    pub fit: *const c_char,
    /// Whether to scale as Pillow does, and not as OpenCV does.
    pub antialias: bool,
    /// The colour of padding, from 0 to 255, or null for 114.
    pub pad: *const f64,
    /// The length of `pad`: 1, or the number of channels.
    pub pad_count: usize,
    /// What is subtracted from floats, or null for nothing.
    pub mean: *const f64,
    /// The length of `mean`: 1, or the number of channels.
    pub mean_count: usize,
    /// What floats are then divided by, or null for 1.
    pub std: *const f64,
    /// The length of `std`: 1, or the number of channels.
    pub std_count: usize,
    /// "auto", which is where `out` or else the frames are; "cpu", "cuda" or "cuda:N".
    pub device: *const c_char,
    /// The CUcontext that host frames are uploaded to, which must then never be destroyed. Null means
    /// the primary one.
    pub context: *mut c_void,
}

/// A part of one frame, which gets a row of its own.
#[repr(C)]
pub struct cudaipc_crop {
    /// The index of the frame in the call's list.
    pub frame: usize,
    /// x1, y1, x2, y2 in the frame's own pixels. What lies outside the picture is cut off.
    pub r#box: [f64; 4],
}

/// What goes with one batch.
#[repr(C)]
pub struct cudaipc_batch_options {
    /// sizeof(cudaipc_batch_options)
    pub size: usize,
    /// The stream that the conversion is queued on, and the only one that may use the batch.
    pub stream: *mut c_void,
    /// Gives a row for each of these and not for each frame, or null.
    pub crops: *const cudaipc_crop,
    /// The length of `crops`.
    pub crop_count: usize,
    /// Whether null `crops` are an empty list, as those of an empty std::vector are.
    pub has_crops: bool,
    /// Which side can follow `out`.
    pub out_location: cudaipc_location,
    /// The caller's memory for the batch, or null. Rows beyond the batch stay as they are.
    pub out: *mut c_void,
    /// The bytes at `out`, if it has no gaps.
    pub out_size: usize,
    /// The four dimensions of `out`, if it has gaps, or null.
    pub out_shape: *const usize,
    /// With `out_shape`, the bytes of one step in each dimension.
    pub out_strides: *const usize,
}

/// A converter's figures.
#[repr(C)]
pub struct cudaipc_converter_stats {
    /// sizeof(cudaipc_converter_stats), set by the caller.
    pub size: usize,
    /// Frames that were uploaded or downloaded, since they were not on their batch's device.
    pub copied: u64,
}

impl cudaipc_converter_options {
    unsafe fn to_core(&self) -> Result<Options> {
        let mut options = Options::default();
        let side = |pixels: u32| (pixels != 0).then_some(pixels);
        (options.width, options.height) = (side(self.width), side(self.height));
        options.antialias = self.antialias;
        let names = ["format", "layout", "dtype", "fit", "device"];
        let texts = [self.format, self.layout, self.dtype, self.fit, self.device];
        // SAFETY: each pointer is null or valid, as the header asks.
        unsafe {
            for (name, text) in names.into_iter().zip(texts) {
                argument::text(text, name)?.map_or(Ok(()), |text| options.set(name, text))?;
            }
            let numbers = |first: *const f64, count, name: &str| match count {
                0 if !first.is_null() => {
                    Err(Error::Invalid(format!("set {name}_count with {name}")))
                }
                _ => argument::array(first, count, name).map(<[f64]>::to_vec),
            };
            options.pad = numbers(self.pad, self.pad_count, "pad")?;
            options.mean = numbers(self.mean, self.mean_count, "mean")?;
            options.std = numbers(self.std, self.std_count, "std")?;
        }
        Ok(options)
    }
}

impl cudaipc_batch_options {
    unsafe fn out<'a>(
        &self,
        context: Option<&'a Context>,
        of: &Options,
    ) -> Result<Option<Out<'a>>> {
        let start = match settings::is_gpu(self.out_location)? {
            true => Pointer::Device(self.out as u64),
            false => Pointer::Host(self.out as usize),
        };
        // SAFETY: `out` is as large as the caller says, until the stream has passed the conversion.
        Ok(Some(unsafe {
            if !self.out_shape.is_null() || !self.out_strides.is_null() {
                let shape = argument::array(self.out_shape, 4, "out_shape")?;
                let strides = argument::array(self.out_strides.cast(), 4, "out_strides")?;
                Out::array(start, context, of.dtype.data_type(), shape, strides)
            } else if !self.out.is_null() || self.out_size != 0 {
                Out::dense(start, context, self.out_size)
            } else {
                return Ok(None);
            }
        }))
    }
}

impl State {
    unsafe fn of<'a>(converter: *const cudaipc_converter) -> Result<MutexGuard<'a, Self>> {
        // SAFETY: passed on to the caller.
        argument::exclusive(
            unsafe { argument::object(converter, "converter") }?.0.get()?,
            "converter",
        )
    }

    /// The context of a call's stream and `out`, which C gives as bare handles.
    fn context(&self, of_frames: Option<&Context>, is_out_on_gpu: bool) -> Result<Option<Context>> {
        let number = match self.converter.options().device {
            _ if of_frames.is_some() => return Ok(of_frames.cloned()),
            Device::Cuda(number) => number.unwrap_or(0),
            _ if is_out_on_gpu => 0,
            _ => return Ok(None),
        };
        let primary = || Context::primary(cuda::Device::with_ordinal(number)?);
        self.context.clone().map_or_else(primary, Ok).map(Some)
    }
}

/// Makes a converter. `options` may be null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cudaipc_converter_new(
    options: *const cudaipc_converter_options,
    converter: *mut *mut cudaipc_converter,
) -> cudaipc_status {
    // SAFETY: each pointer is null or valid, as the header asks.
    guard(|| unsafe {
        let slot = argument::slot(converter, "converter")?;
        let given = argument::read(options)?;
        let converter = Converter::new(given.to_core()?)?;
        let state = State { converter, context: argument::context(given.context)? };
        *slot = Box::into_raw(Box::new(cudaipc_converter(ProcessLocal::new(Mutex::new(state)))));
        Ok(())
    })
}

/// Makes a batch with a row for each of `count` frames that is not null, or for each crop. On a GPU
/// the work is queued on the stream in `options`, so release the frames on that stream. `options`
/// may be null. The batch must later be freed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cudaipc_converter_convert(
    converter: *mut cudaipc_converter,
    frames: *const *const cudaipc_frame,
    count: usize,
    options: *const cudaipc_batch_options,
    batch: *mut *const cudaipc_batch,
) -> cudaipc_status {
    // SAFETY: each pointer is null or valid, as the header asks.
    guard(|| unsafe {
        let slot = argument::slot(batch.cast::<*mut cudaipc_batch>(), "batch")?;
        let (mut state, given) = (State::of(converter)?, argument::read(options)?);
        let frames = argument::array(frames, count, "frames")?.iter();
        let frames = frames.map(|it| (!it.is_null()).then(|| frame::held(*it)).transpose());
        let frames = frames.collect::<Result<Vec<_>>>()?;
        let sources: Vec<_> = frames.iter().map(|it| it.map(Source::from_frame)).collect();
        let crops = argument::array(given.crops, given.crop_count, "crops")?.iter();
        let crops: Vec<_> = crops.map(|it| Crop::new(it.frame, it.r#box)).collect();

        let of_frames = frames.iter().flatten().find_map(|frame| frame.context());
        let context = state.context(of_frames, settings::is_gpu(given.out_location)?)?;
        let stream = context.as_ref().map(|context| Stream::from_raw(context, given.stream));
        let mut call = Call::default();
        call.crops = (given.has_crops || !given.crops.is_null()).then_some(&crops);
        call.out = given.out(context.as_ref(), state.converter.options())?;
        call.stream = stream.as_ref();
        *slot = batch::hand_out(state.converter.convert(&sources, call)?);
        state.context = context.or(state.context.take());
        Ok(())
    })
}

/// Fills in the converter's figures so far.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cudaipc_converter_get_stats(
    converter: *const cudaipc_converter,
    stats: *mut cudaipc_converter_stats,
) -> cudaipc_status {
    // SAFETY: each pointer is null or valid, as the header asks.
    guard(|| unsafe {
        let copied = State::of(converter)?.converter.copies();
        argument::write(stats, cudaipc_converter_stats { size: 0, copied })
    })
}

/// Frees a converter, which may be null. Its batches stay valid.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cudaipc_converter_free(converter: *mut cudaipc_converter) {
    // SAFETY: every converter comes from `cudaipc_converter_new`.
    unsafe { argument::free(converter) }
}
