//! From frames to a model's input.

use std::sync::{Arc, Mutex};

use cudaipc::DataType;
use cudaipc::cuda::Context;
use cudaipc::unstable::ProcessLocal;
use cudaipc_convert::{Call, Crop, Device, Options, Out};
use pyo3::exceptions::PyTypeError;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyTuple, PyType};

use crate::array::Array;
use crate::block::Block;
use crate::errors::{Result, invalid};
use crate::foreign::Foreign;
use crate::{gpu, lock};

type Core = Arc<ProcessLocal<Mutex<cudaipc_convert::Converter>>>;

#[pyclass(frozen, module = "cudaipc._native")]
pub struct Converter {
    options: Options,
    /// This is locked only under the GIL, so never during a fork.
    core: Mutex<Core>,
}

fn new_core(options: &Options) -> Result<Core> {
    Ok(Arc::new(ProcessLocal::new(Mutex::new(cudaipc_convert::Converter::new(options.clone())?))))
}

impl Converter {
    /// A forked child gets one of its own.
    fn core(&self, _: Python<'_>) -> Result<Core> {
        let mut core = lock(&self.core);
        if core.get().is_err() {
            *core = new_core(&self.options)?;
        }
        Ok(core.clone())
    }

    /// The context of the caller's stream, unless the call has no work for a GPU.
    fn context(&self, out: Option<&Context>, frames: &[Option<&Block>]) -> Result<Option<Context>> {
        let known = out.or_else(|| frames.iter().flatten().find_map(|it| it.context.as_ref()));
        Ok(match (known, self.options.device) {
            (None, Device::Cuda(number)) => Some(gpu::context(number.unwrap_or(0))?),
            (known, _) => known.cloned(),
        })
    }

    /// An array of one dimension is so many bytes, for a batch of any shape.
    ///
    /// # Safety
    /// As for [`Out::array`].
    unsafe fn out<'a>(&self, array: &'a Array, context: Option<&'a Context>) -> Out<'a> {
        let types = [self.options.dtype.data_type(), DataType { code: 1, bits: 8 }];
        let is_flat =
            array.shape.len() == 1 && array.is_dense() && types.contains(&array.data_type);
        // SAFETY: passed on to the caller.
        unsafe {
            match is_flat {
                true => Out::dense(array.start, context, array.bytes()),
                false => {
                    Out::array(array.start, context, array.data_type, &array.shape, &array.strides)
                }
            }
        }
    }
}

fn block_of(frame: Bound<'_, PyAny>) -> PyResult<Option<Bound<'_, Block>>> {
    static FRAME: PyOnceLock<Py<PyType>> = PyOnceLock::new();
    let py = frame.py();
    if frame.is_none() {
        return Ok(None);
    } else if frame.is_instance(FRAME.import(py, "cudaipc", "Frame")?)? {
        return Ok(Some(frame.getattr(intern!(py, "_block"))?.cast_into()?));
    }
    Err(PyTypeError::new_err(format!(
        "cannot convert a {}; give a frame from a subscriber, or a list of frames and None",
        frame.get_type().name()?
    )))
}

#[pymethods]
impl Converter {
    /// Takes each option's name, and its value as text.
    #[new]
    fn new(settings: Vec<(String, String)>) -> Result<Self> {
        let mut options = Options::default();
        settings.iter().try_for_each(|(name, value)| options.set(name, value))?;
        Ok(Self { core: Mutex::new(new_core(&options)?), options })
    }

    fn convert(
        &self,
        frames: &Bound<'_, PyTuple>,
        crops: Option<Vec<(usize, [f64; 4])>>,
        out: Option<Bound<'_, PyAny>>,
        stream: Option<usize>,
    ) -> Result<Block> {
        let (py, out) = (frames.py(), out.map(Foreign::new).transpose()?);
        if out.as_ref().is_some_and(|out| out.readonly) {
            return Err(invalid("out is read-only; give a writable array, or a loan"));
        }
        let blocks = frames.iter().map(block_of).collect::<PyResult<Vec<_>>>()?;
        let blocks: Vec<_> = blocks.iter().map(|it| it.as_ref().map(Bound::get)).collect();
        let crop = |(source, area)| Crop::new(source, area);
        let crops: Option<Vec<_>> = crops.map(|crops| crops.into_iter().map(crop).collect());
        let core = self.core(py)?;
        let batch = py.detach(|| -> Result<_> {
            let sources = blocks.iter().map(|it| it.map(|it| it.source(stream)).transpose());
            let sources = sources.collect::<Result<Vec<_>>>()?;
            let of_out = out.as_ref().and_then(|out| out.gpu).map(gpu::context).transpose()?;
            let context = stream.map_or(Ok(None), |_| self.context(of_out.as_ref(), &blocks))?;
            // SAFETY: the caller holds its stream during the call.
            let stream =
                context.zip(stream).map(|(it, handle)| unsafe { gpu::user_stream(&it, handle) });
            let mut call = Call::default();
            (call.crops, call.stream) = (crops.as_deref(), stream.as_ref());
            // SAFETY: the array is writable, and the batch keeps it. Whatever uses its memory after
            // that is ordered behind the conversion.
            call.out = out.as_ref().map(|out| unsafe { self.out(&out.array, of_out.as_ref()) });
            Ok(lock(core.get()?).convert(&sources, call)?)
        })?;
        Block::batch(batch, out.map(|out| out.owner))
    }

    fn copies(&self, py: Python<'_>) -> Result<u64> {
        let core = self.core(py)?;
        py.detach(|| Ok(lock(core.get()?).copies()))
    }
}
