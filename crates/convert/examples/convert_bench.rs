//! Times the conversion of 1080p NV12 to a letterboxed 640x640 batch: `convert_bench [cpu|gpu]`.
//! `against_opencv.py` runs the CPU's part beside OpenCV.

use std::error::Error;
use std::time::Instant;

use cudaipc::cuda::{Buffer, Context, Device, Stream};
use cudaipc::{Format, Layout, Pointer, View};
use cudaipc_convert::{Call, Converter, Dtype, Fit, Options, Out, Source};
use cudarc::driver::sys::cuMemsetD32Async;

type Result<T = ()> = std::result::Result<T, Box<dyn Error>>;

const SIDE: usize = 640;

fn converter(dtype: Dtype, antialias: bool) -> Result<Converter> {
    let mut options = Options::default();
    (options.width, options.height) = (Some(SIDE as u32), Some(SIDE as u32));
    (options.dtype, options.fit, options.antialias) = (dtype, Fit::Letterbox, antialias);
    Ok(Converter::new(options)?)
}

/// The median time of `work` in microseconds.
fn median(rounds: usize, mut work: impl FnMut() -> Result) -> Result<f64> {
    let time = |_| {
        let start = Instant::now();
        work().map(|()| start.elapsed().as_secs_f64() * 1e6)
    };
    let mut times = (0..rounds).map(time).collect::<Result<Vec<_>>>()?;
    times.sort_by(f64::total_cmp);
    Ok(times[rounds / 2])
}

fn on_cpu(format: &Format, layout: &Layout, noise: &[u8]) -> Result {
    let sources = [Some(Source::from_bytes(format, layout, noise)?)];
    println!("One thread, median µs for one frame");
    for (dtype, antialias) in [
        (Dtype::Float32, false),
        (Dtype::Float16, false),
        (Dtype::Uint8, false),
        (Dtype::Float32, true),
    ] {
        let mut converter = converter(dtype, antialias)?;
        let time = median(201, || Ok(converter.convert(&sources, Call::default()).map(drop)?))?;
        println!("{dtype}{}: {time:.0}", if antialias { " with antialias" } else { "" });
    }
    Ok(())
}

fn on_gpu(format: &Format, layout: &Layout, noise: &[u8]) -> Result {
    const QUEUED: usize = 50;
    let context = Context::primary(Device::with_ordinal(0)?)?;
    let (_entered, stream) = (context.enter()?, Stream::new(&context)?);
    // Each frame has memory of its own, so that the cache holds no more of them than it would in use.
    let frames =
        (0..64).map(|_| Ok(Buffer::new(&context, noise.len())?)).collect::<Result<Vec<_>>>()?;
    let mut sources = Vec::new();
    for frame in &frames {
        let from = View::new(Pointer::Host(noise.as_ptr() as usize), layout);
        let planes = View::new(frame.start(), layout);
        // SAFETY: both hold the planes, and outlive all work on the stream.
        unsafe {
            cudaipc::copy(&from, &planes, format.extents(), Some(&stream))?;
            sources.push(Some(Source::from_planes(format, planes, Some(&context))?));
        }
    }

    println!("{}, to float16, median µs", context.device().model()?);
    println!(
        "The kernel and the fill are each queued {QUEUED} times in a row, so a short one shows"
    );
    println!("the cost of its call. The last two columns are one call and a wait for its result.");
    println!("batch  kernel    fill   ratio  antialias  with a stream  with none");
    let (mut plain, mut smooth) =
        (converter(Dtype::Float16, false)?, converter(Dtype::Float16, true)?);
    for count in [1, 16, 64] {
        let sources = &sources[..count];
        let output = Buffer::new(&context, count * 3 * SIDE * SIDE * 2)?;
        let queued = |work: &mut dyn FnMut() -> Result| {
            let all =
                || (0..QUEUED).try_for_each(|_| work()).and_then(|()| Ok(stream.synchronize()?));
            median(11, all).map(|time| time / QUEUED as f64)
        };
        let into_output = |converter: &mut Converter| {
            let mut call = Call::default();
            // SAFETY: the output outlives all work on the stream.
            call.out = Some(unsafe { Out::dense(output.start(), Some(&context), output.size()) });
            call.stream = Some(&stream);
            Ok(converter.convert(sources, call).map(drop)?)
        };
        let kernel = queued(&mut || into_output(&mut plain))?;
        let antialias = queued(&mut || into_output(&mut smooth))?;
        let fill = queued(&mut || {
            let (start, words) = (output.start().address(), output.size() / 4);
            // SAFETY: the context is current, and the output has that many words.
            Ok(unsafe { cuMemsetD32Async(start, 0x3800_3801, words, stream.as_raw().cast()) }
                .result()?)
        })?;
        let mut finished = |stream| {
            median(201, || {
                let mut call = Call::default();
                call.stream = stream;
                let _batch = plain.convert(sources, call)?;
                Ok(context.synchronize()?)
            })
        };
        let (named, unnamed, ratio) = (finished(Some(&stream))?, finished(None)?, kernel / fill);
        println!(
            "{count:5} {kernel:7.1} {fill:7.1} {ratio:7.2} {antialias:10.1} {named:14.1} {unnamed:10.1}"
        );
    }
    Ok(())
}

fn main() -> Result {
    let format = Format::video("NV12", 1920, 1080)?;
    let layout = Layout::pitched(format.extents(), 512);
    let mut noise = vec![0; layout.size(format.extents())];
    fastrand::Rng::with_seed(1).fill(&mut noise);
    match std::env::args().nth(1).as_deref() {
        Some("cpu") => on_cpu(&format, &layout, &noise),
        Some("gpu") => on_gpu(&format, &layout, &noise),
        None => on_cpu(&format, &layout, &noise).and_then(|()| on_gpu(&format, &layout, &noise)),
        Some(_) => Err("usage: convert_bench [cpu|gpu]".into()),
    }
}
