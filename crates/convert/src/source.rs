//! A picture to convert.

use std::marker::PhantomData;

use cudaipc::cuda::Context;
use cudaipc::unstable::caps_fields;
use cudaipc::{
    Format, Frame, Layout, Meta, PixelFormat, Pointer, Result, Value, Video, View, printable,
};

use crate::colour::{self, Affine, Colorimetry};
use crate::components::Components;
use crate::geometry::Area;
use crate::options::check_sides;

/// A picture to convert: its format with its caps, its planes, and the part that is shown.
#[derive(Clone, Copy, Debug)]
pub struct Source<'a> {
    pub(crate) format: &'a Format,
    /// For the CPU, if that can read them.
    pub(crate) on_host: Option<View>,
    /// For the GPU, if that can read them. At least one of the two is present.
    pub(crate) on_gpu: Option<(View, &'a Context)>,
    crop: Option<[i64; 4]>,
    _planes: PhantomData<&'a [u8]>,
}

impl<'a> Source<'a> {
    /// A received frame, with its `crop` meta. If the frame has [`Readers`](cudaipc::Readers) of
    /// its own, those must include a stream that follows the conversion.
    pub fn from_frame(frame: &'a Frame) -> Self {
        Self {
            format: frame.format(),
            on_host: frame.bytes().map(|_| frame.view()),
            on_gpu: frame.context().map(|it| (View::new(frame.start(), frame.layout()), it)),
            crop: None,
            _planes: PhantomData,
        }
        .with_metas(frame.metas())
    }

    /// Planes in host memory, which lie in `bytes` as `layout` says.
    pub fn from_bytes(format: &'a Format, layout: &Layout, bytes: &'a [u8]) -> Result<Self> {
        check_layout(format, layout, bytes.len())?;
        let planes = View::new(Pointer::Host(bytes.as_ptr() as usize), layout);
        // SAFETY: the borrowed bytes hold the planes.
        unsafe { Self::from_planes(format, planes, None) }
    }

    /// Planes anywhere: in host memory, or on the GPU of `context`.
    ///
    /// # Safety
    /// The planes must have the format's extents, and must stay valid and unchanged until the
    /// conversion has ended. On a GPU that is later than the call's return.
    pub unsafe fn from_planes(
        format: &'a Format,
        planes: View,
        context: Option<&'a Context>,
    ) -> Result<Self> {
        let on_gpu = check_planes(format, &planes, context)?.map(|context| (planes, context));
        let on_host = on_gpu.is_none().then_some(planes);
        Ok(Self { format, on_host, on_gpu, crop: None, _planes: PhantomData })
    }

    /// Shows what the `crop` among `metas` says, or everything if there is none.
    #[must_use]
    pub fn with_metas(self, metas: &[Meta]) -> Self {
        Self { crop: metas.iter().find(|meta| meta.name == "crop").map(rectangle), ..self }
    }

    /// Shows only that x, y, width and height, as a crop meta does; or with `None`, everything.
    #[must_use]
    pub fn with_crop(self, crop: Option<[u32; 4]>) -> Self {
        Self { crop: crop.map(|crop| crop.map(i64::from)), ..self }
    }

    /// The part that is shown, of a picture of that size.
    pub(crate) fn shown(&self, [width, height]: [u32; 2]) -> Result<Area> {
        let whole = [0, 0, width.into(), height.into()];
        let [x, y, columns, lines] = self.crop.unwrap_or(whole);
        if x < 0
            || y < 0
            || columns < 1
            || lines < 1
            || x + columns > whole[2]
            || y + lines > whole[3]
        {
            return Err(invalid!(
                "the frame's crop of {columns}x{lines} at {x},{y} is not a part of its \
                 {width}x{height} picture; have the publisher correct or remove its crop meta"
            ));
        }
        Ok([[x, x + columns], [y, y + lines]].map(|span| span.map(|at| at as f64)))
    }
}

/// A field that is missing or not a number is -1, which no valid crop has.
fn rectangle(meta: &Meta) -> [i64; 4] {
    ["x", "y", "width", "height"].map(|name| match meta.get(name).map(Value::plain) {
        Some(Value::Int(number)) => i32::try_from(*number).map_or(-1, i64::from),
        Some(Value::Float(number)) if number.is_finite() => i64::from(number.round() as i32),
        _ => -1,
    })
}

pub(crate) fn check_layout(format: &Format, layout: &Layout, len: usize) -> Result<()> {
    if layout.fits(format.extents(), len) {
        return Ok(());
    }
    Err(invalid!("{len} bytes do not hold {format} with the planes {:?}", layout.planes()))
}

/// Gives the planes' context if they are on a GPU.
pub(crate) fn check_planes<'a>(
    format: &Format,
    planes: &View,
    context: Option<&'a Context>,
) -> Result<Option<&'a Context>> {
    let (count, extents) = (planes.planes().count(), format.extents());
    let on_gpu = planes.planes().filter(|(start, _)| matches!(start, Pointer::Device(_))).count();
    let problem = if count != extents.len() {
        format!("it has {} planes, not {count}", extents.len())
    } else if planes.planes().any(|(start, _)| start.address() == 0) {
        "a plane's address is null".into()
    } else if planes.planes().zip(extents).any(|((_, pitch), extent)| pitch < extent.row_bytes) {
        "a plane's pitch is less than one of its lines".into()
    } else if on_gpu == 0 {
        return Ok(None);
    } else if on_gpu == count && context.is_some() {
        return Ok(context);
    } else {
        "its planes must all be in host memory, or all on a GPU with a context".into()
    };
    Err(invalid!("cannot convert {format}: {problem}"))
}

/// All that a format says of how to read a picture.
#[derive(Clone, Copy)]
pub(crate) struct Description {
    pub size: [u32; 2],
    pub components: Components,
    pub colorimetry: Colorimetry,
    /// From its samples to red, green and blue.
    pub decoding: Affine,
    pub cositing: [bool; 2],
    /// The width and the height of a pixel, in proportion.
    pub pixel_aspect: [u32; 2],
}

impl Description {
    pub fn of(format: &Format) -> Result<Self> {
        let Some(Video { pixel_format, width, height, caps }) = format.as_video() else {
            return Err(invalid!("cannot convert {format}, since it is not a picture"));
        };
        let components = PixelFormat::named(pixel_format).and_then(Components::of);
        let components = components.ok_or_else(|| {
            invalid!(
                "cannot convert the pixel format '{}'; publish a common one, such as NV12 or RGBA",
                printable(pixel_format)
            )
        })?;
        check_sides(Some(*width), Some(*height))?;

        let (mut colorimetry, mut chroma_site) = ("", colour::default_chroma_site(*height));
        let mut pixel_aspect = [1, 1];
        for field in caps_fields(caps) {
            match field.name {
                "colorimetry" => colorimetry = field.value(),
                "chroma-site" => chroma_site = field.value(),
                "pixel-aspect-ratio" => pixel_aspect = field.fraction().unwrap_or(pixel_aspect),
                _ => {}
            }
        }
        let colorimetry = Colorimetry::parse(colorimetry, components.family, *height);
        Ok(Self {
            size: [*width, *height],
            components,
            colorimetry,
            decoding: colorimetry.decoding(components.colours[0].mask.into()),
            cositing: colour::cositing(chroma_site),
            pixel_aspect,
        })
    }
}
