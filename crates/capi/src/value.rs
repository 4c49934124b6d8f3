//! Metadata as a tree of C structs, in both directions.

use std::ffi::{CStr, c_char};
use std::ptr;

use cudaipc::{Error, Meta, Result, Value, limits, printable};

use crate::{argument, settings};

/// Which fields of a cudaipc_value hold it.
pub type cudaipc_value_type = u32;
/// None.
pub const CUDAIPC_VALUE_NULL: cudaipc_value_type = 0;
/// `integer`, as 0 or 1.
pub const CUDAIPC_VALUE_BOOL: cudaipc_value_type = 1;
/// `integer`.
pub const CUDAIPC_VALUE_INT: cudaipc_value_type = 2;
/// `integer`, cast to uint64_t. A subscriber gets this only for numbers above INT64_MAX.
pub const CUDAIPC_VALUE_UINT: cudaipc_value_type = 3;
/// `number`.
pub const CUDAIPC_VALUE_FLOAT: cudaipc_value_type = 4;
/// `data`, which ends with a NUL, and `length`, which a publisher may leave zero.
pub const CUDAIPC_VALUE_TEXT: cudaipc_value_type = 5;
/// `length` bytes at `data`.
pub const CUDAIPC_VALUE_BYTES: cudaipc_value_type = 6;
/// `length` values at `items`.
pub const CUDAIPC_VALUE_LIST: cudaipc_value_type = 7;
/// `length` named values at `items`.
pub const CUDAIPC_VALUE_MAP: cudaipc_value_type = 8;

/// A piece of metadata. A meta is a named map.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct cudaipc_value {
    /// Its name, if it is a meta, a tag or in a map.
    pub name: *const c_char,
    /// Which of the following fields hold it.
    pub r#type: cudaipc_value_type,
    /// An integer or a truth value.
    pub integer: i64,
    /// A floating-point number. A subscriber finds integers here as well.
    pub number: f64,
    /// Text or bytes.
    pub data: *const c_char,
    /// The values in a list or a map.
    pub items: *const cudaipc_value,
    /// The length of `data` or `items`.
    pub length: usize,
    /// The exact type that it has in GStreamer, such as "guint", or null.
    pub type_name: *const c_char,
}

/// The first value of that name in a map. Null if there is none, or if `map` is null or no map, so
/// that calls can be nested.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cudaipc_value_find(
    map: *const cudaipc_value,
    name: *const c_char,
) -> *const cudaipc_value {
    // SAFETY: each pointer is null or valid, as the header asks.
    let find = || unsafe {
        let map = map.as_ref().filter(|map| map.r#type == CUDAIPC_VALUE_MAP && !name.is_null())?;
        let items = argument::array(map.items, map.length, "items").ok()?;
        let name = CStr::from_ptr(name);
        items.iter().find(|item| !item.name.is_null() && CStr::from_ptr(item.name) == name)
    };
    find().map_or(ptr::null(), ptr::from_ref)
}

/// What the values that a subscriber sees point to.
#[derive(Default)]
pub(crate) struct Storage {
    bytes: Vec<Vec<u8>>,
    arrays: Vec<Vec<cudaipc_value>>,
}

const NULL: cudaipc_value = cudaipc_value {
    name: ptr::null(),
    r#type: CUDAIPC_VALUE_NULL,
    integer: 0,
    number: 0.0,
    data: ptr::null(),
    items: ptr::null(),
    length: 0,
    type_name: ptr::null(),
};

impl Storage {
    pub fn metas(&mut self, metas: &[Meta]) -> *const cudaipc_value {
        let named = |it: &Meta| cudaipc_value { name: self.keep(&it.name), ..self.map(&it.fields) };
        let metas = metas.iter().map(named).collect();
        self.array(CUDAIPC_VALUE_LIST, metas).items
    }

    /// A copy that ends with a NUL.
    fn keep(&mut self, bytes: impl AsRef<[u8]>) -> *const c_char {
        self.bytes.push([bytes.as_ref(), &[0]].concat());
        self.bytes[self.bytes.len() - 1].as_ptr().cast()
    }

    fn bytes(&mut self, r#type: cudaipc_value_type, bytes: &[u8]) -> cudaipc_value {
        cudaipc_value { r#type, data: self.keep(bytes), length: bytes.len(), ..NULL }
    }

    fn array(&mut self, r#type: cudaipc_value_type, array: Vec<cudaipc_value>) -> cudaipc_value {
        let (items, length) =
            (if array.is_empty() { ptr::null() } else { array.as_ptr() }, array.len());
        self.arrays.extend((length > 0).then_some(array));
        cudaipc_value { r#type, items, length, ..NULL }
    }

    fn map(&mut self, fields: &[(String, Value)]) -> cudaipc_value {
        let named = |(name, it): &(String, Value)| cudaipc_value {
            name: self.keep(name),
            ..self.value(it)
        };
        let fields = fields.iter().map(named).collect();
        self.array(CUDAIPC_VALUE_MAP, fields)
    }

    fn value(&mut self, value: &Value) -> cudaipc_value {
        let scalar = |r#type, integer, number| cudaipc_value { r#type, integer, number, ..NULL };
        match value {
            Value::Null => NULL,
            Value::Bool(truth) => scalar(CUDAIPC_VALUE_BOOL, (*truth).into(), 0.0),
            &Value::Int(it) if it > i64::MAX.into() => {
                scalar(CUDAIPC_VALUE_UINT, it as i64, it as f64)
            }
            &Value::Int(it) => scalar(CUDAIPC_VALUE_INT, it as i64, it as f64),
            Value::Float(number) => scalar(CUDAIPC_VALUE_FLOAT, 0, *number),
            Value::Text(text) => self.bytes(CUDAIPC_VALUE_TEXT, text.as_bytes()),
            Value::Bytes(bytes) => self.bytes(CUDAIPC_VALUE_BYTES, bytes),
            Value::List(values) => {
                let values = values.iter().map(|value| self.value(value)).collect();
                self.array(CUDAIPC_VALUE_LIST, values)
            }
            Value::Map(fields) => self.map(fields),
            Value::Typed(name, it) => {
                cudaipc_value { type_name: self.keep(name), ..self.value(it) }
            }
        }
    }
}

/// Reads a publisher's values, within the limits even if they contain themselves.
pub(crate) unsafe fn read_named(values: &[cudaipc_value]) -> Result<Vec<(String, Value)>> {
    // SAFETY: passed on to the caller.
    unsafe { Reader { values_left: limits::META_VALUES }.fields(values, 0) }
}

pub(crate) unsafe fn read_metas(first: *const cudaipc_value, count: usize) -> Result<Vec<Meta>> {
    // SAFETY: passed on to the caller.
    let metas = unsafe { read_named(argument::array(first, count, "metas")?) }?;
    let meta = |(name, value): (String, Value)| match value {
        Value::Map(fields) => Ok(Meta { name, fields }),
        _ => Err(Error::Invalid(format!(
            "the meta '{}' must be a CUDAIPC_VALUE_MAP with no type_name",
            printable(&name)
        ))),
    };
    metas.into_iter().map(meta).collect()
}

struct Reader {
    values_left: usize,
}

impl Reader {
    unsafe fn fields(
        &mut self,
        items: &[cudaipc_value],
        depth: usize,
    ) -> Result<Vec<(String, Value)>> {
        const NAME: &str = "the name of a meta, a tag or a value in a map";
        // SAFETY: passed on to the caller.
        let field = |item: &cudaipc_value| unsafe {
            let name = argument::text(item.name, NAME)?.ok_or_else(|| argument::null(NAME))?;
            Ok((name.into(), self.value(item, depth)?))
        };
        items.iter().map(field).collect()
    }

    unsafe fn value(&mut self, given: &cudaipc_value, depth: usize) -> Result<Value> {
        if depth > limits::META_DEPTH || self.values_left == 0 {
            return Err(Error::Invalid(format!(
                "metas may have at most {} values, nested {} deep",
                limits::META_VALUES,
                limits::META_DEPTH
            )));
        }
        self.values_left -= 1;
        // SAFETY: the fields that the value's type names are valid, as the header asks.
        unsafe {
            let bytes = || argument::array(given.data.cast::<u8>(), given.length, "a value's data");
            let items = || argument::array(given.items, given.length, "a value's items");
            let value = match given.r#type {
                CUDAIPC_VALUE_NULL => Value::Null,
                CUDAIPC_VALUE_BOOL => Value::Bool(given.integer != 0),
                CUDAIPC_VALUE_INT => given.integer.into(),
                CUDAIPC_VALUE_UINT => (given.integer as u64).into(),
                CUDAIPC_VALUE_FLOAT => given.number.into(),
                CUDAIPC_VALUE_TEXT if given.length == 0 => {
                    argument::text(given.data, "a value's text")?.unwrap_or_default().into()
                }
                CUDAIPC_VALUE_TEXT => argument::utf8(bytes()?, "a value's text")?.into(),
                CUDAIPC_VALUE_BYTES => bytes()?.into(),
                CUDAIPC_VALUE_LIST => {
                    let values = items()?.iter().map(|item| self.value(item, depth + 1));
                    Value::List(values.collect::<Result<_>>()?)
                }
                CUDAIPC_VALUE_MAP => Value::Map(self.fields(items()?, depth + 1)?),
                other => return Err(settings::unknown(other, "CUDAIPC_VALUE")),
            };
            Ok(match argument::text(given.type_name, "type_name")? {
                Some(name) => Value::Typed(name.into(), Box::new(value)),
                None => value,
            })
        }
    }
}
