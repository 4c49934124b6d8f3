//! Another library's array.

use cudaipc::cuda::Device;
use cudaipc::{DataType, Format, Layout, Pointer};
use pyo3::prelude::*;
use pyo3::types::PyTuple;

use crate::array::Array;
use crate::dlpack;
use crate::errors::{Result, invalid};

pub struct Foreign {
    pub array: Array,
    pub gpu: Option<u32>,
    pub readonly: bool,
    pub owner: Py<PyAny>,
}

/// An owner, then its address with whether that is read-only, whether it is on a GPU, its type, its
/// shape and its strides.
type Interface = (Py<PyAny>, (u64, bool), bool, (u8, u8), Vec<usize>, Option<Vec<isize>>);

impl Foreign {
    /// From a DLPack capsule, or from the fields of an array interface.
    pub fn new(described: Bound<'_, PyAny>) -> Result<Self> {
        if !described.is_instance_of::<PyTuple>() {
            return dlpack::read(described);
        }
        let (owner, (address, readonly), is_on_gpu, (code, bits), shape, strides): Interface =
            described.extract()?;
        let (start, gpu) = match (is_on_gpu, address) {
            (false, _) => (Pointer::Host(address as usize), None),
            (true, 0) => (Pointer::Device(0), Some(0)),
            (true, _) => (Pointer::Device(address), Some(Device::holding(address)?.ordinal())),
        };
        let mut array = Array::dense(start, DataType { code, bits }, shape);
        array.strides = strides.unwrap_or(array.strides);
        if array.strides.len() != array.shape.len() || (address == 0 && array.bytes() > 0) {
            return Err(invalid("the array's interface has no data, or strides unlike its shape"));
        }
        Ok(Self { array, gpu, readonly, owner })
    }
}

/// A picture that knows its own format: the fields of `Picture` in `_decoders.py`.
#[derive(FromPyObject)]
pub struct Picture<'py> {
    owner: Bound<'py, PyAny>,
    pub format: String,
    pub size: (u32, u32),
    pub caps: String,
    is_on_gpu: bool,
    planes: Vec<(u64, Option<isize>)>,
}

impl Picture<'_> {
    /// Its planes, given the format that it has described.
    pub fn planes(&self, format: &Format) -> Result<Vec<Foreign>> {
        let Some(&(first @ 1.., _)) = self.planes.first() else {
            return Err(invalid("the picture has no pixels"));
        };
        let gpu =
            self.is_on_gpu.then(|| Device::holding(first)).transpose()?.map(|it| it.ordinal());
        let at =
            |address| gpu.map_or(Pointer::Host(address as usize), |_| Pointer::Device(address));
        let mut arrays = Array::planes(format, &Layout::packed(format.extents()), at(first));
        for (array, &(address, pitch)) in arrays.iter_mut().zip(&self.planes) {
            (array.start, array.strides[0]) = (at(address), pitch.unwrap_or(array.strides[0]));
        }
        let owner = || self.owner.clone().unbind();
        let foreign = |array| Foreign { array, gpu, readonly: true, owner: owner() };
        Ok(arrays.into_iter().map(foreign).collect())
    }
}

/// One array for each of `planes`, from as many sources or from one that stacks them.
pub fn planes_of(sources: &[Foreign], format: &Format, planes: &[Array]) -> Result<Vec<Array>> {
    let given: Vec<_> = sources.iter().map(|source| source.array.clone()).collect();
    let arrays = match &given[..] {
        [stack] if planes.len() > 1 && stack.shape.first() == Some(&planes.len()) => {
            (0..planes.len()).map(|index| stack.at(index)).collect()
        }
        _ => given.clone(),
    };
    let lengths = |array: &Array| array.axes().map(|(len, _)| len).collect::<Vec<_>>();
    let matches = |(array, plane): (&Array, &Array)| {
        array.data_type == plane.data_type && lengths(array) == lengths(plane)
    };
    if sources.iter().any(|source| source.gpu != sources[0].gpu) {
        return Err(invalid("the planes of a frame must be on one device"));
    } else if arrays.len() == planes.len() && arrays.iter().zip(planes).all(matches) {
        return Ok(arrays);
    }
    let list = |arrays: &[Array]| {
        let each = arrays.iter().map(|array| format!("{} {:?}", array.data_type, array.shape));
        each.collect::<Vec<_>>().join(", ")
    };
    Err(invalid(format!("the planes of {format} are {}, not {}", list(planes), list(&given))))
}
