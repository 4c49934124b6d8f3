//! Another library's array, to be sent.

use cudaipc::cuda::Device;
use cudaipc::{DataType, Format, Pointer};
use pyo3::prelude::*;

use crate::array::Array;
use crate::dlpack;
use crate::errors::{Result, invalid};

#[pyclass(frozen, module = "cudaipc._native")]
pub struct Source {
    pub array: Array,
    #[pyo3(get)]
    pub gpu: Option<u32>,
    _owner: Py<PyAny>,
}

#[pymethods]
impl Source {
    #[staticmethod]
    fn from_capsule(capsule: Bound<'_, PyAny>) -> Result<Self> {
        let (array, gpu) = dlpack::read(&capsule)?;
        Ok(Self { array, gpu, _owner: capsule.unbind() })
    }

    /// From the fields of an array interface, which `owner` answers for.
    #[staticmethod]
    fn from_interface(
        owner: Py<PyAny>,
        address: u64,
        is_on_gpu: bool,
        data_type: (u8, u8),
        shape: Vec<usize>,
        strides: Option<Vec<isize>>,
    ) -> Result<Self> {
        let (start, gpu) = match (is_on_gpu, address) {
            (false, _) => (Pointer::Host(address as usize), None),
            (true, 0) => (Pointer::Device(0), Some(0)),
            (true, _) => (Pointer::Device(address), Some(Device::holding(address)?.ordinal())),
        };
        let mut array =
            Array::dense(start, DataType { code: data_type.0, bits: data_type.1 }, shape);
        array.strides = strides.unwrap_or(array.strides);
        if array.strides.len() != array.shape.len() || (address == 0 && array.bytes() > 0) {
            return Err(invalid("the array's interface has no data, or strides unlike its shape"));
        }
        Ok(Self { array, gpu, _owner: owner })
    }

    #[getter]
    fn shape(&self) -> Vec<usize> {
        self.array.shape.clone()
    }

    #[getter]
    fn data_type(&self) -> (u8, u8) {
        (self.array.data_type.code, self.array.data_type.bits)
    }
}

/// One array for each of `planes`, from as many sources or from one that stacks them.
pub fn planes_of(sources: &[Py<Source>], format: &Format, planes: &[Array]) -> Result<Vec<Array>> {
    let given: Vec<_> = sources.iter().map(|source| source.get().array.clone()).collect();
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
    if arrays.len() == planes.len() && arrays.iter().zip(planes).all(matches) {
        return Ok(arrays);
    }
    let list = |arrays: &[Array]| {
        let each = arrays.iter().map(|array| format!("{} {:?}", array.data_type, array.shape));
        each.collect::<Vec<_>>().join(", ")
    };
    Err(invalid(format!("the planes of {format} are {}, not {}", list(planes), list(&given))))
}
