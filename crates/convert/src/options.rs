//! What a [`Converter`](crate::Converter) makes, and the names by which users ask for it.

use std::fmt;
use std::str::FromStr;

use cudaipc::{DataType, Error, Result, printable};

use crate::MAX_SIDE;

/// Defines an option that takes one of some names. The first choice is the default, and the first
/// name of each choice is the one that is shown.
macro_rules! choices {
    ($(#[$doc:meta])* $type:ident for $option:literal {
        $($(#[$about:meta])* $choice:ident = $name:literal $(| $alias:literal)*,)+
    }) => {
        $(#[$doc])*
        /// It parses from its name in any letter case.
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        #[non_exhaustive]
        #[repr(u32)]
        pub enum $type {
            $($(#[$about])* $choice,)+
        }

        impl FromStr for $type {
            type Err = Error;

            fn from_str(text: &str) -> Result<Self> {
                // Python's libraries write their types as `torch.float16`.
                let given = text.trim().rsplit('.').next().unwrap_or_default();
                let is = |name: &str| given.eq_ignore_ascii_case(name);
                $(if is($name) $(|| is($alias))* {
                    return Ok(Self::$choice);
                })+
                let (text, names) = (printable(text), [$($name),+].join(", "));
                Err(invalid!("{} cannot be '{text}'; use one of {names}", $option))
            }
        }

        impl fmt::Display for $type {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(match self { $(Self::$choice => $name,)+ })
            }
        }
    };
}

choices! {
    /// The channels of a batch.
    Channels for "format" {
        /// Red, green and blue.
        #[default]
        Rgb = "RGB",
        /// Blue, green and red, as OpenCV has them.
        Bgr = "BGR",
        /// One channel of luma.
        Gray = "GRAY8" | "gray" | "grey",
    }
}

choices! {
    /// The order of the dimensions of each row.
    Order for "layout" {
        /// Channels, height and width.
        #[default]
        Chw = "chw" | "nchw",
        /// Height, width and channels.
        Hwc = "hwc" | "nhwc",
    }
}

choices! {
    /// The type of a batch's elements.
    Dtype for "dtype" {
        /// From 0 to 255.
        #[default]
        Uint8 = "uint8",
        /// IEEE half precision. Like the other floats, it is from 0 to 1 before `mean` and `std`.
        Float16 = "float16" | "half" | "fp16",
        /// The upper half of a `float32`.
        Bfloat16 = "bfloat16" | "bf16",
        /// IEEE single precision.
        Float32 = "float32" | "fp32",
    }
}

choices! {
    /// What to do with a picture whose aspect ratio is not the output's.
    Fit for "fit" {
        /// Distort it.
        #[default]
        Stretch = "stretch",
        /// Centre all of it, and pad the rest.
        Letterbox = "letterbox",
        /// Centre it, and cut off what sticks out.
        Crop = "crop",
    }
}

impl Channels {
    /// How many there are.
    pub fn count(self) -> usize {
        if self == Self::Gray { 1 } else { 3 }
    }
}

impl Dtype {
    /// The same type as DLPack numbers it.
    pub fn data_type(self) -> DataType {
        let (code, bits) = match self {
            Self::Uint8 => (1, 8),
            Self::Float16 => (2, 16),
            Self::Bfloat16 => (4, 16),
            Self::Float32 => (2, 32),
        };
        DataType { code, bits }
    }

    /// The bytes of one element.
    pub fn size(self) -> usize {
        usize::from(self.data_type().bits / 8)
    }
}

/// Where a batch is made. It parses from `auto`, `cpu`, `cuda` or `cuda:N`, in any letter case.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Device {
    /// Where `out` is; or else on the frames' GPU, if any of them is on one; or else on the CPU.
    #[default]
    Auto,
    /// On the CPU. GPU frames are downloaded.
    Cpu,
    /// On that GPU, or with no number on the frames' or the first. Host frames are uploaded.
    Cuda(Option<u32>),
}

impl FromStr for Device {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let name = text.trim().to_ascii_lowercase();
        let number = name.strip_prefix("cuda:").and_then(|number| number.trim().parse().ok());
        match (name.as_str(), number) {
            ("auto", _) => Ok(Self::Auto),
            ("cpu", _) => Ok(Self::Cpu),
            ("cuda", _) | (_, Some(_)) => Ok(Self::Cuda(number)),
            _ => Err(invalid!(
                "device cannot be '{}'; use auto, cpu, cuda, or cuda:N with a GPU's number",
                printable(text)
            )),
        }
    }
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Auto => f.write_str("auto"),
            Self::Cpu => f.write_str("cpu"),
            Self::Cuda(None) => f.write_str("cuda"),
            Self::Cuda(Some(number)) => write!(f, "cuda:{number}"),
        }
    }
}

/// The settings of a [`Converter`](crate::Converter).
///
/// `pad`, `mean` and `std` each have one value for all channels, or one for each in the order of
/// `format`. An empty list means the default.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Options {
    /// The output's width. With no height, that follows the aspect ratio. With neither, the output
    /// has the frame's own size.
    pub width: Option<u32>,
    /// The output's height. With no width, that follows the aspect ratio.
    pub height: Option<u32>,
    /// The channels.
    pub format: Channels,
    /// The order of the dimensions.
    pub layout: Order,
    /// The type of the elements.
    pub dtype: Dtype,
    /// What to do with another aspect ratio.
    pub fit: Fit,
    /// The colour of padding from 0 to 255, by default 114. It is normalised like the picture.
    pub pad: Vec<f64>,
    /// What is subtracted from floats, which are from 0 to 1 before that.
    pub mean: Vec<f64>,
    /// What floats are then divided by.
    pub std: Vec<f64>,
    /// Whether shrinking averages all pixels, as in Pillow, and not the nearest four, as in OpenCV.
    pub antialias: bool,
    /// Where the batch is made.
    pub device: Device,
}

/// How one channel's values from 0 to 1 become elements, and the element for padding.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Levels {
    pub gain: f32,
    pub bias: f32,
    pub pad: f32,
}

impl Levels {
    pub const BYTES: Self = Self { gain: 255.0, bias: 0.0, pad: 0.0 };
}

impl Options {
    /// Sets the field of that name from text, both in any letter case. A list has commas, and may
    /// have brackets. [`Converter::new`](crate::Converter::new) checks the ranges.
    pub fn set(&mut self, name: &str, value: &str) -> Result<()> {
        let name = name.trim().to_ascii_lowercase();
        let wrong =
            |wanted: &str| invalid!("{name} cannot be '{}'; give {wanted}", printable(value));
        let side = || value.trim().parse().map(Some).map_err(|_| wrong("a number of pixels"));
        let numbers = || -> Result<Vec<f64>> {
            let items = value.trim().trim_matches(['[', ']', '(', ')']).split(',');
            let number =
                |item: &str| item.trim().parse().map_err(|_| wrong("numbers between commas"));
            items.map(number).collect()
        };
        match name.as_str() {
            "width" => self.width = side()?,
            "height" => self.height = side()?,
            "format" => self.format = value.parse()?,
            "layout" => self.layout = value.parse()?,
            "dtype" => self.dtype = value.parse()?,
            "fit" => self.fit = value.parse()?,
            "pad" => self.pad = numbers()?,
            "mean" => self.mean = numbers()?,
            "std" => self.std = numbers()?,
            "device" => self.device = value.parse()?,
            "antialias" => {
                self.antialias = match value.trim().to_ascii_lowercase().as_str() {
                    "true" | "yes" | "on" | "1" => true,
                    "false" | "no" | "off" | "0" => false,
                    _ => return Err(wrong("true or false")),
                }
            }
            _ => {
                return Err(invalid!(
                    "a converter has no option '{}'; it has width, height, format, layout, dtype, \
                     fit, pad, mean, std, antialias and device",
                    printable(&name)
                ));
            }
        }
        Ok(())
    }

    /// Checks the options, and gives the levels of each channel.
    pub(crate) fn levels(&self) -> Result<Vec<Levels>> {
        check_sides(self.width, self.height)?;
        if self.dtype == Dtype::Uint8 && !(self.mean.is_empty() && self.std.is_empty()) {
            return Err(invalid!("mean and std do not apply to uint8; set dtype to a float type"));
        }
        let pad = self.per_channel("pad", &self.pad, 114.0)?;
        let mean = self.per_channel("mean", &self.mean, 0.0)?;
        let std = self.per_channel("std", &self.std, 1.0)?;
        let levels = |((pad, mean), std): ((f64, f64), f64)| {
            if !(0.0..=255.0).contains(&pad) {
                return Err(invalid!("pad must be from 0 to 255, not {pad}"));
            } else if !(-1.0..=1.0).contains(&mean) {
                return Err(invalid!(
                    "mean must be from -1 to 1, not {mean}, since it applies to values from 0 to \
                     1; if mean and std are for values up to 255, divide both by 255"
                ));
            } else if std <= 0.0 || !(std as f32).is_normal() {
                return Err(invalid!("std must be a positive number, not {std}"));
            }
            let (gain, bias) =
                if self.dtype == Dtype::Uint8 { (255.0, 0.0) } else { (1.0 / std, -mean / std) };
            let pad = pad / 255.0 * gain + bias;
            Ok(Levels { gain: gain as f32, bias: bias as f32, pad: pad as f32 })
        };
        pad.into_iter().zip(mean).zip(std).map(levels).collect()
    }

    fn per_channel(&self, name: &str, values: &[f64], default: f64) -> Result<Vec<f64>> {
        let (format, count) = (self.format, self.format.count());
        match values.len() {
            0 | 1 => Ok(vec![values.first().copied().unwrap_or(default); count]),
            given if given == count => Ok(values.to_vec()),
            given => Err(invalid!(
                "{name} has {given} values; give one, or one for each channel of {format}"
            )),
        }
    }
}

pub(crate) fn check_sides(width: Option<u32>, height: Option<u32>) -> Result<()> {
    for (name, side) in [("width", width), ("height", height)] {
        if let Some(side) = side.filter(|side| !(1..=MAX_SIDE).contains(side)) {
            return Err(invalid!("the {name} to convert must be from 1 to {MAX_SIDE}, not {side}"));
        }
    }
    Ok(())
}
