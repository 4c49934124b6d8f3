//! Packed fields, in this machine's byte order.

use crate::{Error, Result};

/// What is left of a message.
pub struct Fields<'a>(pub &'a [u8]);

impl<'a> Fields<'a> {
    pub fn bytes(&mut self, len: usize) -> Result<&'a [u8]> {
        let short = || Error::Protocol("its message is shorter than its content".into());
        self.0.split_off(..len).ok_or_else(short)
    }

    pub fn array<const N: usize>(&mut self) -> Result<[u8; N]> {
        Ok(self.bytes(N)?.try_into().expect("there are that many"))
    }

    pub fn number(&mut self) -> Result<u32> {
        self.array().map(u32::from_ne_bytes)
    }

    pub fn size(&mut self) -> Result<usize> {
        Ok(self.number()? as usize)
    }

    /// A length, and that many bytes.
    pub fn counted(&mut self) -> Result<&'a [u8]> {
        self.size().and_then(|len| self.bytes(len))
    }
}

/// Text that ends with its only NUL.
pub fn text<'a>(bytes: &'a [u8], what: &str) -> Result<&'a str> {
    let text = std::ffi::CStr::from_bytes_with_nul(bytes).ok().and_then(|text| text.to_str().ok());
    text.ok_or_else(|| Error::Protocol(format!("it sent {what} that is not text")))
}
