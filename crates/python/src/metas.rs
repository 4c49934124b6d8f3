//! Metadata as plain Python values: for each name, a list of dicts.

use cudaipc::{Meta, Value, limits};
use pyo3::IntoPyObjectExt;
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{
    PyBool, PyByteArray, PyBytes, PyDict, PyFloat, PyInt, PyList, PyMapping, PyString, PyTuple,
};

pub fn to_python<'py>(py: Python<'py>, metas: &[Meta]) -> PyResult<Bound<'py, PyDict>> {
    let by_name = PyDict::new(py);
    for meta in metas {
        let list = by_name.call_method1("setdefault", (&meta.name, PyList::empty(py)))?;
        list.cast::<PyList>()?.append(dict(py, &meta.fields)?)?;
    }
    Ok(by_name)
}

fn dict<'py>(py: Python<'py>, fields: &[(String, Value)]) -> PyResult<Bound<'py, PyAny>> {
    let dict = PyDict::new(py);
    fields.iter().try_for_each(|(name, value)| dict.set_item(name, object(py, value)?))?;
    Ok(dict.into_any())
}

fn object<'py>(py: Python<'py>, value: &Value) -> PyResult<Bound<'py, PyAny>> {
    match value {
        Value::Null => py.None().into_bound_py_any(py),
        Value::Bool(value) => value.into_bound_py_any(py),
        Value::Int(value) => value.into_bound_py_any(py),
        Value::Float(value) => value.into_bound_py_any(py),
        Value::Text(value) => value.into_bound_py_any(py),
        Value::Bytes(value) => PyBytes::new(py, value).into_bound_py_any(py),
        Value::List(values) => {
            let objects = values.iter().map(|value| object(py, value));
            objects.collect::<PyResult<Vec<_>>>()?.into_bound_py_any(py)
        }
        Value::Map(fields) => dict(py, fields),
        Value::Typed(_, value) => object(py, value),
    }
}

/// Each name maps to the fields of one meta, or to a list of those.
pub fn from_python(metas: &Bound<'_, PyAny>) -> PyResult<Vec<Meta>> {
    let misshapen = || {
        PyTypeError::new_err(
            "metas must map each name to a dict or a list of dicts, as in \
             {\"scores\": {\"cat\": 0.9}}",
        )
    };
    let Value::Map(by_name) = Reader { values: 0 }.value(metas, 0)? else {
        return Err(misshapen());
    };
    let mut metas = Vec::new();
    for (name, value) in by_name {
        for value in if let Value::List(values) = value { values } else { vec![value] } {
            let Value::Map(fields) = value else { return Err(misshapen()) };
            metas.push(Meta { name: name.clone(), fields });
        }
    }
    Ok(metas)
}

/// The fields of one dict.
pub fn fields_from_python(fields: &Bound<'_, PyAny>) -> PyResult<Vec<(String, Value)>> {
    match (Reader { values: 0 }).value(fields, 0)? {
        Value::Map(fields) => Ok(fields),
        _ => Err(PyTypeError::new_err("tags must be a dict, as in {\"title\": \"Front door\"}")),
    }
}

/// Those that are to be sent.
pub fn checked(metas: Option<&Bound<'_, PyAny>>) -> PyResult<Vec<Meta>> {
    let metas = metas.map(from_python).transpose()?.unwrap_or_default();
    metas.iter().try_for_each(check).map(|()| metas)
}

/// Refuses a box that no GStreamer subscriber could use.
fn check(meta: &Meta) -> PyResult<()> {
    let has_box = ["region-of-interest", "crop"].contains(&&*meta.name);
    let is_number = |name| matches!(meta.get(name), Some(Value::Int(_) | Value::Float(_)));
    match ["x", "y", "width", "height"].into_iter().find(|name| has_box && !is_number(name)) {
        None => Ok(()),
        Some(name) => Err(PyValueError::new_err(format!(
            "a {} has no number for '{name}'; give it x, y, width and height",
            meta.name
        ))),
    }
}

/// Stops a value that holds itself, or that is vast. The core applies the exact limits.
struct Reader {
    values: usize,
}

impl Reader {
    fn value(&mut self, object: &Bound<'_, PyAny>, depth: usize) -> PyResult<Value> {
        self.values += 1;
        if depth > 2 * limits::META_DEPTH || self.values > 2 * limits::META_VALUES {
            return Err(PyValueError::new_err(format!(
                "metas may be nested {} deep and have {} values; pack large data as bytes",
                limits::META_DEPTH,
                limits::META_VALUES
            )));
        }
        Ok(if object.is_none() {
            Value::Null
        } else if object.is_instance_of::<PyBool>() {
            Value::Bool(object.extract()?)
        } else if object.is_instance_of::<PyInt>() {
            Value::Int(object.extract()?)
        } else if object.is_instance_of::<PyFloat>() {
            Value::Float(object.extract()?)
        } else if object.is_instance_of::<PyString>() {
            Value::Text(object.extract()?)
        } else if let Ok(bytes) = object.cast::<PyBytes>() {
            Value::Bytes(bytes.as_bytes().into())
        } else if let Ok(bytes) = object.cast::<PyByteArray>() {
            Value::Bytes(bytes.to_vec())
        } else if object.is_instance_of::<PyList>() || object.is_instance_of::<PyTuple>() {
            let items = object.try_iter()?.map(|item| self.value(&item?, depth + 1));
            Value::List(items.collect::<PyResult<_>>()?)
        } else if let Ok(mapping) = object.cast::<PyMapping>() {
            let fields = mapping.items()?.into_iter().map(|item| self.field(&item, depth + 1));
            Value::Map(fields.collect::<PyResult<_>>()?)
        } else if object.hasattr("tolist")? {
            self.value(&object.call_method0("tolist")?, depth + 1)?
        } else {
            return Err(PyTypeError::new_err(format!(
                "metas cannot hold a {}; use None, bool, int, float, str, bytes, lists and dicts",
                object.get_type().name()?
            )));
        })
    }

    fn field(&mut self, item: &Bound<'_, PyAny>, depth: usize) -> PyResult<(String, Value)> {
        let name = item.get_item(0)?;
        if !name.is_instance_of::<PyString>() {
            let message = format!("a name in metas must be a str, not {}", name.repr()?);
            return Err(PyTypeError::new_err(message));
        }
        Ok((name.extract()?, self.value(&item.get_item(1)?, depth)?))
    }
}
