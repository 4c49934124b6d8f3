//! The GPUs that this process can see.

use std::ffi::{CStr, c_int};
use std::fmt;

use cudarc::driver::sys::{CUdevice_attribute, CUpointer_attribute};

use super::driver::Driver;
use crate::{Error, Result};

/// Names a GPU in every process. Ordinals do not: `CUDA_VISIBLE_DEVICES` and containers renumber.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Uuid(pub [u8; 16]);

/// As `nvidia-smi -L` prints it.
impl fmt::Display for Uuid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("GPU")?;
        for (index, byte) in self.0.iter().enumerate() {
            let dash = if matches!(index, 0 | 4 | 6 | 8 | 10) { "-" } else { "" };
            write!(f, "{dash}{byte:02x}")?;
        }
        Ok(())
    }
}

/// A GPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Device {
    ordinal: u32,
    uuid: Uuid,
}

impl Device {
    /// Every GPU that this process can see.
    pub fn all() -> Result<Vec<Self>> {
        let driver = Driver::load()?;
        let mut count = 0;
        // SAFETY: the pointer is valid for the write.
        unsafe { driver.cuDeviceGetCount(&mut count) }?;
        let device = |ordinal: c_int| {
            let mut uuid = [0; 16];
            // SAFETY: the pointer is valid for the write. Only the newer call tells MIG instances
            // apart.
            unsafe {
                let newer = driver.cuDeviceGetUuid_v2(&mut uuid, ordinal);
                Driver::newer_or_older(newer, || driver.cuDeviceGetUuid(&mut uuid, ordinal))?;
            }
            Ok(Self { ordinal: ordinal as u32, uuid: Uuid(uuid) })
        };
        (0..count).map(device).collect()
    }

    /// The GPU with that number in this process.
    pub fn with_ordinal(ordinal: u32) -> Result<Self> {
        let all = Self::all()?;
        all.get(ordinal as usize).copied().ok_or_else(|| {
            Error::NoDevice(format!("there is no GPU {ordinal}: this process sees {}", list(&all)))
        })
    }

    /// The GPU that a publisher has named.
    pub fn with_uuid(uuid: Uuid) -> Result<Self> {
        let all = Self::all()?;
        all.iter().copied().find(|device| device.uuid == uuid).ok_or_else(|| {
            Error::NoDevice(format!(
                "the frames are on {uuid}, but this process sees {}",
                list(&all)
            ))
        })
    }

    /// The GPU whose memory is at `address`.
    pub fn holding(address: u64) -> Result<Self> {
        let attribute = CUpointer_attribute::CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL as u32;
        let mut ordinal = 0u32;
        let into = (&raw mut ordinal).cast();
        // SAFETY: this attribute is 32 bits wide, and the driver checks the address.
        unsafe { Driver::load()?.cuPointerGetAttribute(into, attribute, address) }?;
        Self::with_ordinal(ordinal)
    }

    /// Its number in this process.
    pub fn ordinal(&self) -> u32 {
        self.ordinal
    }

    /// Its name in every process.
    pub fn uuid(&self) -> Uuid {
        self.uuid
    }

    /// Its model, such as `NVIDIA H100 80GB HBM3`.
    pub fn model(&self) -> Result<String> {
        let mut name = [0u8; 256];
        let (into, len) = (name.as_mut_ptr().cast(), name.len() as c_int);
        // SAFETY: the driver writes at most `len` bytes.
        unsafe { Driver::load()?.cuDeviceGetName(into, len, self.raw()) }?;
        Ok(CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into())
    }

    /// What the start of a texture, and so of every plane, must be a multiple of.
    pub(super) fn texture_alignment(&self) -> Result<usize> {
        let attribute = CUdevice_attribute::CU_DEVICE_ATTRIBUTE_TEXTURE_ALIGNMENT as u32;
        let mut value = 0;
        // SAFETY: the pointer is valid for the write.
        unsafe { Driver::load()?.cuDeviceGetAttribute(&mut value, attribute, self.raw()) }?;
        Ok(value.max(1) as usize)
    }

    /// Whether it shares its memory with the CPU, as on Jetson.
    pub fn is_integrated(&self) -> Result<bool> {
        let (attribute, mut value) = (CUdevice_attribute::CU_DEVICE_ATTRIBUTE_INTEGRATED as u32, 0);
        // SAFETY: the pointer is valid for the write.
        unsafe { Driver::load()?.cuDeviceGetAttribute(&mut value, attribute, self.raw()) }?;
        Ok(value != 0)
    }

    /// A `CUdevice` is its ordinal.
    pub(super) fn raw(&self) -> c_int {
        self.ordinal as c_int
    }
}

/// From its number in this process, as in `1` or `cuda:1`. `cuda` alone is the first GPU.
impl std::str::FromStr for Device {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let name = text.trim().to_ascii_lowercase();
        let number = if name == "cuda" { "0" } else { name.strip_prefix("cuda:").unwrap_or(&name) };
        Self::with_ordinal(number.trim().parse().map_err(|_| {
            Error::Invalid(format!(
                "the device '{}' is no GPU; name one as in cuda:1, or name none to get the frames \
                 where they are",
                crate::printable(text)
            ))
        })?)
    }
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "GPU {} ({})", self.ordinal, self.uuid)
    }
}

fn list(devices: &[Device]) -> String {
    let names: Vec<_> = devices.iter().map(Device::to_string).collect();
    if names.is_empty() { "none".into() } else { format!("only {}", names.join(", ")) }
}
