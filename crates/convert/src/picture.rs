//! From one picture to another, of any size and in any format with eight-bit samples.

use std::marker::PhantomData;

use cudaipc::cuda::{Context, Stream};
use cudaipc::unstable::caps_fields;
use cudaipc::{Format, Layout, PixelFormat, Pointer, Result, Video, View, printable};

use crate::colour::{self, Family, Linear, compose};
use crate::components::{Component, Components};
use crate::engine::{Engine, Run};
use crate::geometry::{Area, Placement, output_size};
use crate::options::Levels;
use crate::plan::{Grid, Step};
use crate::source::{Description, check_layout, check_planes};
use crate::table::Channel;
use crate::{Dtype, Fit, Source};

/// Whether a source may have the pixel format with that name of GStreamer's.
pub fn can_read(pixel_format: &str) -> bool {
    PixelFormat::named(pixel_format).and_then(Components::of).is_some()
}

/// Whether a [`Destination`] may have the pixel format with that name of GStreamer's.
pub fn can_write(pixel_format: &str) -> bool {
    let components = PixelFormat::named(pixel_format).and_then(Components::of);
    components.is_some_and(|it| it.colours[0].mask == 0xff)
}

fn unwritable(pixel_format: &str) -> cudaipc::Error {
    let names = PixelFormat::all().iter().map(|it| it.name).filter(|name| can_write(name));
    let names = names.collect::<Vec<_>>().join(", ");
    invalid!("cannot convert to '{}'; use one of {names}", printable(pixel_format))
}

/// The format that `source` has once converted to a pixel format, named in any letter case, and a
/// size. What is not given stays as it is, but one side alone keeps the aspect ratio.
///
/// The caps keep the source's other fields. Their pixel aspect ratio keeps the picture's shape.
/// The colorimetry stays within YUV or RGB, and is GStreamer's default from one to the other.
pub fn picture_format(
    source: &Source<'_>,
    pixel_format: Option<&str>,
    width: Option<u32>,
    height: Option<u32>,
) -> Result<Format> {
    let shown = source.shown(Description::of(source.format)?.size)?;
    format_of_part(source.format, shown, pixel_format, width, height)
}

/// The [`picture_format`] of any source in `format` that has no crop.
pub fn uncropped_format(
    format: &Format,
    pixel_format: Option<&str>,
    width: Option<u32>,
    height: Option<u32>,
) -> Result<Format> {
    let whole = Description::of(format)?.size.map(|side| [0.0, side.into()]);
    format_of_part(format, whole, pixel_format, width, height)
}

fn format_of_part(
    format: &Format,
    shown: Area,
    pixel_format: Option<&str>,
    width: Option<u32>,
    height: Option<u32>,
) -> Result<Format> {
    let from = Description::of(format)?;
    let video = format.as_video().expect("it has a description");
    let name = pixel_format.map_or(video.pixel_format.as_str(), str::trim);
    let known = PixelFormat::all().iter().find(|it| it.name.eq_ignore_ascii_case(name));
    let known = known.filter(|it| can_write(it.name)).ok_or_else(|| unwritable(name))?;
    let size @ [width, height] = output_size([width, height], shown, from.pixel_aspect)?;

    let [across, down] = [0, 1].map(|axis| {
        let side = (shown[axis][1] - shown[axis][0]) as u128;
        side * u128::from(from.pixel_aspect[axis]) * u128::from(size[1 - axis])
    });
    let [across, down] = fraction(across, down);
    let mut caps = format!(
        "video/x-raw, format=(string){}, width=(int){width}, height=(int){height}, \
         pixel-aspect-ratio=(fraction){across}/{down}",
        known.name
    );
    let family = from.components.family;
    let keeps_colour = Components::of(known).is_some_and(|to| to.family == family);
    let is_kept = |name: &str| match name {
        "format" | "width" | "height" | "pixel-aspect-ratio" => false,
        "colorimetry" | "chroma-site" => keeps_colour,
        // Scaling mixes the two fields of an interlaced picture.
        "interlace-mode" | "field-order" => height == video.height,
        _ => true,
    };
    for field in caps_fields(&video.caps).filter(|field| is_kept(field.name)) {
        caps += &format!(", {}", field.text);
    }
    // The defaults depend on the height, which may have changed.
    let defaults = [
        ("colorimetry", colour::default_colorimetry(video.height)),
        ("chroma-site", colour::default_chroma_site(video.height)),
    ];
    for (name, value) in defaults {
        if keeps_colour && family == Family::Yuv && !caps_fields(&caps).any(|it| it.name == name) {
            caps += &format!(", {name}=(string){value}");
        }
    }
    let video = Video { pixel_format: known.name.into(), width, height, caps };
    Format::described(video, known.extents(width, height))
}

/// In its lowest terms, or nearly the same ratio if those are too large for GStreamer.
fn fraction(above: u128, below: u128) -> [u128; 2] {
    let (mut divisor, mut rest) = (above, below);
    while rest != 0 {
        (divisor, rest) = (rest, divisor % rest);
    }
    let divisor = divisor * (above.max(below) / divisor).div_ceil(i32::MAX as u128);
    [above, below].map(|term| (term / divisor).max(1))
}

/// The planes to write a picture into. Its caps say which matrix, range and chroma siting it gets.
#[derive(Debug)]
pub struct Destination<'a> {
    format: &'a Format,
    planes: View,
    context: Option<&'a Context>,
    _planes: PhantomData<&'a mut [u8]>,
}

impl<'a> Destination<'a> {
    /// Planes in host memory, which lie in `bytes` as `layout` says.
    pub fn from_bytes(format: &'a Format, layout: &Layout, bytes: &'a mut [u8]) -> Result<Self> {
        check_layout(format, layout, bytes.len())?;
        let planes = View::new(Pointer::Host(bytes.as_mut_ptr() as usize), layout);
        // SAFETY: the borrowed bytes hold the planes.
        unsafe { Self::from_planes(format, planes, None) }
    }

    /// Planes anywhere: in host memory, or on the GPU of `context`.
    ///
    /// # Safety
    /// The planes must have the format's extents, must be no part of the source, and must stay
    /// valid for writing until the conversion has ended. On a GPU that is later than the call's return.
    pub unsafe fn from_planes(
        format: &'a Format,
        planes: View,
        context: Option<&'a Context>,
    ) -> Result<Self> {
        let context = check_planes(format, &planes, context)?;
        Ok(Self { format, planes, context, _planes: PhantomData })
    }
}

/// Converts and scales whole pictures, on the device that the destination is on.
pub struct PictureConverter {
    antialias: bool,
    engine: Engine,
}

impl PictureConverter {
    /// See [`Options::antialias`](crate::Options::antialias).
    pub fn new(antialias: bool) -> Self {
        Self { antialias, engine: Engine::default() }
    }

    /// How many sources it has uploaded or downloaded, since they were not on the destination's device.
    pub fn copies(&self) -> u64 {
        self.engine.copies
    }

    /// Stretches the shown part of `source` over all of `destination`. Alpha is kept if both have
    /// it, and is else opaque. `stream` is as in a [`Call`](crate::Call::stream).
    pub fn convert(
        &mut self,
        source: &Source<'_>,
        destination: Destination<'_>,
        stream: Option<&Stream>,
    ) -> Result<()> {
        let from = Description::of(source.format)?;
        if let Some(video) = destination.format.as_video().filter(|it| !can_write(&it.pixel_format))
        {
            return Err(unwritable(&video.pixel_format));
        }
        let to = Description::of(destination.format)?;
        let placement = Placement::new(source.shown(from.size)?, [1, 1], Fit::Stretch, to.size);
        let picture =
            Picture { from, to, placement, planes: destination.planes, antialias: self.antialias };

        let matrix =
            to.colorimetry.encoding(&from.colorimetry).map(|it| compose(it, &from.decoding));
        let [a, b, c] = [0, 1, 2].map(|index| (to.components.colours[index], matrix[index]));
        let colours = from.components.colours;
        self.engine.run([source].into_iter(), destination.context, stream, |run| {
            match to.components.fourth {
                _ if to.components.family == Family::Gray => picture.write(run, colours, [a])?,
                Some((fourth, _)) => picture.write(run, colours, [a, b, c, (fourth, OPAQUE)])?,
                None if a.0.subsampling == b.0.subsampling => {
                    picture.write(run, colours, [a, b, c])?
                }
                None => {
                    picture.write(run, colours, [a])?;
                    picture.write(run, colours, [b, c])?;
                }
            }
            match from.components.alpha().zip(to.components.alpha()) {
                Some((from, to)) => picture.write(
                    run,
                    [from; 3],
                    [(to, [1.0 / f64::from(from.mask), 0.0, 0.0, 0.0])],
                ),
                None => Ok(()),
            }
        })
    }
}

const OPAQUE: Linear = [0.0, 0.0, 0.0, 1.0];

/// What the passes of one conversion share.
struct Picture {
    from: Description,
    to: Description,
    placement: Placement,
    /// Those of the destination.
    planes: View,
    antialias: bool,
}

impl Picture {
    /// Runs a pass that makes components of the destination, which have one subsampling.
    fn write<const N: usize>(
        &self,
        run: &mut Run<'_>,
        components: [Component; 3],
        mut outputs: [(Component, Linear); N],
    ) -> Result<()> {
        outputs.sort_unstable_by_key(|(component, _)| (component.plane, component.offset));
        let (mut channels, mut matrix) = ([Channel::default(); N], [Linear::default(); 4]);
        for (index, (Component { plane, offset, step, .. }, linear)) in
            outputs.into_iter().enumerate()
        {
            let (start, pitch) = self.planes.planes().nth(plane).expect("checked planes");
            channels[index] =
                Channel::new(start.plus(offset).address(), pitch, step as usize, Levels::BYTES)?;
            matrix[index] = linear;
        }
        let subsampling = outputs[0].0.subsampling;
        let size = [0, 1].map(|axis| self.to.size[axis].div_ceil(subsampling[axis]));
        run.pass.begin(&channels, Dtype::Uint8, size, 0);
        run.pass.push(&Step {
            planes: &run.planes[0],
            description: &self.from,
            components,
            matrix,
            placement: &self.placement,
            grid: Grid { subsampling, cositing: self.to.cositing },
            antialias: self.antialias,
        })?;
        // SAFETY: the target is components of the destination, whose maker has promised to keep it.
        unsafe { run.execute() }
    }
}
