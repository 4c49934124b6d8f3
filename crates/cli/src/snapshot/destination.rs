//! Where a snapshot goes, and as which type of file.

use std::fs;
use std::io::{self, IsTerminal};
use std::path::Path;

use cudaipc::printable;

use crate::failure::{Failure, Status};

const JPEG_QUALITY: u8 = 90;

pub enum Destination<'a> {
    Png(&'a Path),
    Jpeg(&'a Path),
    /// It gets a PNG.
    Stdout,
}

impl<'a> Destination<'a> {
    /// Chooses by the extension. A name with none, such as a pipe's, gets a PNG.
    pub fn of(file: &'a Path, json: bool) -> Result<Self, Failure> {
        let usage = |error: &str| Err(Failure::new(Status::Usage, error));
        if file == Path::new("-") {
            return if json {
                usage("the picture and --json cannot share standard output; name a file")
            } else if io::stdout().is_terminal() {
                usage("standard output is a terminal; redirect it, or name a file")
            } else {
                Ok(Self::Stdout)
            };
        }
        let extension = file.extension().unwrap_or_default().to_string_lossy();
        match extension.trim().to_ascii_lowercase().as_str() {
            "png" | "" => Ok(Self::Png(file)),
            "jpg" | "jpeg" => Ok(Self::Jpeg(file)),
            _ => usage(&format!(
                "cannot write a .{} file; end the name in .png, .jpg or .jpeg",
                printable(&extension)
            )),
        }
    }

    /// Encodes packed RGB, and writes it.
    pub fn write(&self, rgb: &[u8], width: u32, height: u32) -> Result<(), Failure> {
        let bytes = match self {
            Self::Jpeg(_) => jpeg(rgb, width, height)?,
            _ => png(rgb, width, height).map_err(Failure::cannot("make a PNG"))?,
        };
        match self {
            Self::Png(file) | Self::Jpeg(file) => {
                let name = printable(&file.to_string_lossy());
                fs::write(file, bytes).map_err(Failure::cannot(format!("write {name}")))
            }
            Self::Stdout => crate::print(&bytes),
        }
    }
}

fn png(rgb: &[u8], width: u32, height: u32) -> Result<Vec<u8>, png::EncodingError> {
    let mut bytes = Vec::new();
    let mut encoder = png::Encoder::new(&mut bytes, width, height);
    encoder.set_color(png::ColorType::Rgb);
    let mut writer = encoder.write_header()?;
    writer.write_image_data(rgb)?;
    writer.finish()?;
    Ok(bytes)
}

fn jpeg(rgb: &[u8], width: u32, height: u32) -> Result<Vec<u8>, Failure> {
    let (Ok(columns), Ok(rows)) = (u16::try_from(width), u16::try_from(height)) else {
        let error = format!("a JPEG cannot hold {width}x{height} pixels; end the name in .png");
        return Err(Failure::new(Status::Unsupported, error));
    };
    let mut bytes = Vec::new();
    jpeg_encoder::Encoder::new(&mut bytes, JPEG_QUALITY)
        .encode(rgb, columns, rows, jpeg_encoder::ColorType::Rgb)
        .map_err(Failure::cannot("make a JPEG"))?;
    Ok(bytes)
}
