//! From frames to a model's input.

use cudaipc::cuda::{self, Context, Stream};
use cudaipc::{Result, limits};

use crate::colour::{IDENTITY, Linear, compose};
use crate::engine::{Engine, Run};
use crate::geometry::{Area, Placement, intersection, output_size};
use crate::options::Levels;
use crate::out::dense_strides;
use crate::plan::{Grid, Step};
use crate::pool::Pool;
use crate::source::Description;
use crate::table::Channel;
use crate::{Batch, Channels, Device, MAX_ROWS, Options, Order, Out, Row, Source};

/// A part of one source, which gets a row of its own.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Crop {
    /// The index of the source in the call's list.
    pub source: usize,
    /// x1, y1, x2, y2 in the frame's own pixels. What lies outside the picture is cut off, and if
    /// nothing is left, the row is all padding.
    pub area: [f64; 4],
}

impl Crop {
    /// That `area` of that `source`.
    pub fn new(source: usize, area: [f64; 4]) -> Self {
        Self { source, area }
    }
}

/// What may differ from one call of [`Converter::convert`] to the next.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Call<'a> {
    /// Gives a row for each of these, and not for each source.
    pub crops: Option<&'a [Crop]>,
    /// Gets the batch, in place of the converter's own memory.
    pub out: Option<Out<'a>>,
    /// The stream for the GPU work, and then the only one that may use the batch. With none, the
    /// work follows all earlier work in the context, and all later work follows it.
    pub stream: Option<&'a Stream>,
}

/// A source that has at least one row.
struct Input {
    index: usize,
    description: Description,
    shown: Area,
}

/// Makes batches of frames. It keeps its memory from call to call.
pub struct Converter {
    options: Options,
    levels: Vec<Levels>,
    engine: Engine,
    batches: Pool,
    /// Where the last batch was made, and so where one with no frames is.
    last_context: Option<Context>,
    /// In the order of the sources.
    inputs: Vec<Input>,
    /// For each row, an index into the inputs.
    placements: Vec<(usize, Placement)>,
}

impl Converter {
    /// Checks the options. It does not touch the GPU yet.
    pub fn new(options: Options) -> Result<Self> {
        Ok(Self {
            levels: options.levels()?,
            options,
            engine: Engine::default(),
            batches: Pool::default(),
            last_context: None,
            inputs: Vec::new(),
            placements: Vec::new(),
        })
    }

    /// Its options.
    pub fn options(&self) -> &Options {
        &self.options
    }

    /// How many frames it has uploaded or downloaded, since they were not on the batch's device.
    pub fn copies(&self) -> u64 {
        self.engine.copies
    }

    /// Makes a batch with a row for each source that is present, or for each crop. On a GPU that is
    /// one launch, which the call does not wait for.
    pub fn convert(&mut self, sources: &[Option<Source<'_>>], call: Call<'_>) -> Result<Batch> {
        self.describe(sources, call.crops)?;
        let size = self.place(call.crops)?;
        let context = self.context(sources, &call)?;
        let batch = self.batch(size, context, &call)?;
        self.last_context.clone_from(&batch.context);
        if batch.rows.is_empty() {
            return Ok(batch);
        }

        let Self { options, levels, engine, inputs, placements, .. } = self;
        let used = inputs.iter().filter_map(|input| sources[input.index].as_ref());
        engine.run(used, batch.context(), call.stream, |run| {
            begin(run, &batch, options.layout, levels, size)?;
            for (input, placement) in placements.iter() {
                let description = &inputs[*input].description;
                run.pass.push(&Step {
                    planes: &run.planes[*input],
                    description,
                    components: description.components.colours,
                    matrix: matrix(options.format, description),
                    placement,
                    grid: Grid::PIXELS,
                    antialias: options.antialias,
                })?;
            }
            // SAFETY: the batch's memory holds its shape. If it is the pool's, that orders its next
            // use behind this one, and if it is `out`, its maker has promised to keep it.
            unsafe { run.execute() }
        })?;
        Ok(batch)
    }

    /// Finds the inputs.
    fn describe(&mut self, sources: &[Option<Source<'_>>], crops: Option<&[Crop]>) -> Result<()> {
        let rows = crops.map_or_else(|| sources.iter().flatten().count(), <[Crop]>::len);
        if rows > MAX_ROWS {
            return Err(invalid!("a batch has at most {MAX_ROWS} rows, not {rows}; split it"));
        }
        self.inputs.clear();
        let mut last = None;
        for (index, source) in sources.iter().enumerate() {
            let is_used = || crops.is_none_or(|crops| crops.iter().any(|it| it.source == index));
            let Some(source) = source.as_ref().filter(|_| is_used()) else { continue };
            // Comparing caps takes less time than reading them.
            let description = match last {
                Some((format, description)) if format == source.format => description,
                _ => Description::of(source.format)?,
            };
            last = Some((source.format, description));
            self.inputs.push(Input { index, description, shown: source.shown(description.size)? });
        }
        Ok(())
    }

    /// Finds the placements, and gives the size of a row.
    fn place(&mut self, crops: Option<&[Crop]>) -> Result<[u32; 2]> {
        let Options { width, height, fit, .. } = self.options;
        let mut size = None;
        self.placements.clear();
        for row in 0..crops.map_or(self.inputs.len(), <[Crop]>::len) {
            let (input, area) = match crops {
                Some(crops) => self.cropped(&crops[row])?,
                None => (row, self.inputs[row].shown),
            };
            let pixel_aspect = self.inputs[input].description.pixel_aspect;
            let own = output_size([width, height], area, pixel_aspect)?;
            let common = *size.get_or_insert(own);
            if own != common {
                return Err(invalid!(
                    "a batch has one size, but row 0 would be {}x{} and row {row} {}x{}; give \
                     both width and height",
                    common[0],
                    common[1],
                    own[0],
                    own[1]
                ));
            }
            // A side that follows the picture needs neither padding nor cutting.
            let fit = if width.is_some() && height.is_some() { fit } else { crate::Fit::Stretch };
            self.placements.push((input, Placement::new(area, pixel_aspect, fit, own)));
        }
        Ok(size.unwrap_or([width.unwrap_or(0), height.unwrap_or(0)]))
    }

    fn cropped(&self, &Crop { source, area }: &Crop) -> Result<(usize, Area)> {
        let input = self.inputs.binary_search_by_key(&source, |input| input.index);
        let input = input
            .map_err(|_| invalid!("a crop is of frame {source}, but the call has no such frame"))?;
        let [x1, y1, x2, y2] = area;
        if !area.iter().all(|at| at.is_finite()) || x2 < x1 || y2 < y1 {
            return Err(invalid!(
                "the crop {area:?} is not a box; give x1, y1, x2, y2, with x1 <= x2 and y1 <= y2"
            ));
        }
        Ok((input, intersection([[x1, x2], [y1, y2]], self.inputs[input].shown)))
    }

    /// The context to make the batch in, unless that is done on the CPU.
    fn context(&self, sources: &[Option<Source<'_>>], call: &Call<'_>) -> Result<Option<Context>> {
        let device = self.options.device;
        let is_allowed = |context: Option<&Context>| match (device, context) {
            (Device::Auto, _) | (Device::Cpu, None) | (Device::Cuda(None), Some(_)) => true,
            (Device::Cuda(Some(number)), Some(context)) => context.device().ordinal() == number,
            _ => false,
        };
        if let Some(Out { context, .. }) = call.out {
            if is_allowed(context) {
                return Ok(context.cloned());
            }
            let place = context.map_or("the CPU".into(), |it| it.device().to_string());
            return Err(invalid!("out is on {place}, but device is {device}; leave device unset"));
        }
        let of_frames = sources.iter().flatten().find_map(|source| Some(source.on_gpu?.1));
        let known = match device {
            Device::Cpu => return Ok(None),
            Device::Auto if sources.iter().any(Option::is_some) => return Ok(of_frames.cloned()),
            Device::Auto => return Ok(self.last_context.clone()),
            Device::Cuda(_) => {
                [of_frames, call.stream.map(Stream::context), self.last_context.as_ref()]
            }
        };
        match (known.into_iter().find(|it| is_allowed(*it)).flatten(), device) {
            (Some(context), _) => Ok(Some(context.clone())),
            (None, Device::Cuda(Some(number))) => primary(number),
            (None, _) => primary(0),
        }
    }

    /// A batch that has yet to be written.
    fn batch(&self, size: [u32; 2], context: Option<Context>, call: &Call<'_>) -> Result<Batch> {
        let Options { format, layout, dtype, .. } = self.options;
        let (count, [width, height]) = (self.placements.len(), size.map(|side| side as usize));
        let (shape, channel_axis) = match layout {
            Order::Chw => ([count, format.count(), height, width], 1),
            Order::Hwc => ([count, height, width, format.count()], 3),
        };
        let bytes = shape.into_iter().fold(dtype.size(), usize::saturating_mul);
        if bytes > limits::REGION_BYTES {
            return Err(invalid!(
                "a {dtype} batch of shape {shape:?} is larger than the limit of {} GiB; split it",
                limits::REGION_BYTES >> 30
            ));
        }
        let (start, strides, memory) = match &call.out {
            Some(out) => (out.start, out.strides(dtype, shape, channel_axis)?, None),
            None => {
                let stream =
                    call.stream.filter(|stream| Some(stream.context()) == context.as_ref());
                let memory = self.batches.take(context.as_ref(), bytes, stream)?;
                (memory.start(), dense_strides(shape, dtype), Some(memory))
            }
        };
        let row = |(input, placement): &(usize, _)| Row::new(self.inputs[*input].index, placement);
        let rows = self.placements.iter().map(row).collect();
        Ok(Batch { memory, start, context, dtype, shape, strides, rows })
    }
}

fn primary(number: u32) -> Result<Option<Context>> {
    Context::primary(cuda::Device::with_ordinal(number)?).map(Some)
}

fn begin(
    run: &mut Run<'_>,
    batch: &Batch,
    layout: Order,
    levels: &[Levels],
    size: [u32; 2],
) -> Result<()> {
    let [row_stride, channel_stride, pitch, step] = match (layout, batch.strides) {
        (Order::Chw, strides) => strides,
        (Order::Hwc, [row, line, pixel, channel]) => [row, channel, line, pixel],
    };
    let mut channels = [Channel::default(); 3];
    for (index, levels) in levels.iter().enumerate() {
        let start = batch.start.plus(index * channel_stride).address();
        channels[index] = Channel::new(start, pitch, step, *levels)?;
    }
    run.pass.begin(&channels[..levels.len()], batch.dtype, size, row_stride);
    Ok(())
}

fn matrix(format: Channels, source: &Description) -> [Linear; 4] {
    let ([red, green, blue], unused) = (IDENTITY, Linear::default());
    let from_rgb = match format {
        Channels::Rgb => [red, green, blue, unused],
        Channels::Bgr => [blue, green, red, unused],
        Channels::Gray => [source.colorimetry.luma(), unused, unused, unused],
    };
    from_rgb.map(|linear| compose(linear, &source.decoding))
}
