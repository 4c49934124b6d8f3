//! A frame's metadata as CBOR: an array of `[name, {field: value}]`.

use minicbor::data::{Int, Tag, Type};
use minicbor::decode::Error as Malformed;
use minicbor::{Decoder, Encoder};

use crate::{Error, Meta, Result, Value, limits};

/// CBOR's tag for an object with a type name: `[name, value]`.
const TYPED: Tag = Tag::new(27);

/// What is left of the limits. Small on the wire, a value is not small once decoded.
struct Budget {
    values: usize,
}

impl Budget {
    fn new() -> Self {
        Self { values: limits::META_VALUES }
    }

    fn spend(&mut self, depth: usize) -> Result<(), String> {
        if depth > limits::META_DEPTH {
            return Err(format!("it is nested more than {} deep", limits::META_DEPTH));
        }
        let too_many = || format!("it has more than {} values", limits::META_VALUES);
        self.values = self.values.checked_sub(1).ok_or_else(too_many)?;
        Ok(())
    }
}

pub fn encode(metas: &[Meta]) -> Result<Vec<u8>> {
    if metas.is_empty() {
        return Ok(Vec::new());
    }
    let mut writer = Writer { cbor: Encoder::new(Vec::new()), budget: Budget::new() };
    writer.metas(metas).map_err(|cause| {
        Error::Invalid(format!("cannot send this metadata: {cause}; pack large data as bytes"))
    })?;
    Ok(writer.cbor.into_writer())
}

/// Takes out the metas that would bring a frame past the limits, and gives their names.
pub fn fit_metas(metas: &mut Vec<Meta>) -> Vec<String> {
    let (mut bytes, mut values) = (limits::MESSAGE_BYTES - 1024, limits::META_VALUES);
    let mut fits = |meta: &Meta| {
        let mut writer = Writer { cbor: Encoder::new(Vec::new()), budget: Budget { values } };
        writer.metas(std::slice::from_ref(meta)).ok()?;
        (bytes, values) = (bytes.checked_sub(writer.cbor.writer().len())?, writer.budget.values);
        Some(())
    };
    metas.extract_if(.., |meta| fits(meta).is_none()).map(|meta| meta.name).collect()
}

pub fn decode(bytes: &[u8]) -> Result<Vec<Meta>> {
    if bytes.is_empty() {
        return Ok(Vec::new());
    }
    let mut reader = Reader { cbor: Decoder::new(bytes), budget: Budget::new() };
    reader.metas().map_err(|cause| Error::Protocol(format!("its metadata is malformed: {cause}")))
}

struct Writer {
    cbor: Encoder<Vec<u8>>,
    budget: Budget,
}

type Written = Result<(), Box<dyn std::error::Error>>;

impl Writer {
    fn metas(&mut self, metas: &[Meta]) -> Written {
        self.cbor.array(metas.len() as u64)?;
        for meta in metas {
            self.budget.spend(0)?;
            self.cbor.array(2)?.str(&meta.name)?;
            self.fields(&meta.fields, 0)?;
        }
        Ok(())
    }

    fn fields(&mut self, fields: &[(String, Value)], depth: usize) -> Written {
        self.cbor.map(fields.len() as u64)?;
        for (name, value) in fields {
            self.cbor.str(name)?;
            self.value(value, depth + 1)?;
        }
        Ok(())
    }

    fn value(&mut self, value: &Value, depth: usize) -> Written {
        self.budget.spend(depth)?;
        match value {
            Value::Null => _ = self.cbor.null()?,
            Value::Bool(value) => _ = self.cbor.bool(*value)?,
            Value::Int(value) => {
                let value = Int::try_from(*value).map_err(|_| "an integer exceeds 64 bits")?;
                self.cbor.int(value)?;
            }
            Value::Float(value) => _ = self.cbor.f64(*value)?,
            Value::Text(value) => _ = self.cbor.str(value)?,
            Value::Bytes(value) => _ = self.cbor.bytes(value)?,
            Value::List(values) => {
                self.cbor.array(values.len() as u64)?;
                values.iter().try_for_each(|value| self.value(value, depth + 1))?;
            }
            Value::Map(fields) => self.fields(fields, depth)?,
            Value::Typed(name, value) => {
                self.cbor.tag(TYPED)?.array(2)?.str(name)?;
                self.value(value, depth + 1)?;
            }
        }
        Ok(())
    }
}

struct Reader<'a> {
    cbor: Decoder<'a>,
    budget: Budget,
}

type Read<T> = Result<T, Malformed>;

fn definite(len: Option<u64>) -> Read<u64> {
    len.ok_or_else(|| Malformed::message("a length is indefinite"))
}

impl Reader<'_> {
    fn metas(&mut self) -> Read<Vec<Meta>> {
        let count = definite(self.cbor.array()?)?;
        let meta = |_| {
            self.budget.spend(0).map_err(Malformed::message)?;
            Ok(Meta { name: self.name_of_pair()?, fields: self.fields(0)? })
        };
        (0..count).map(meta).collect()
    }

    fn name_of_pair(&mut self) -> Read<String> {
        if self.cbor.array()? != Some(2) {
            return Err(Malformed::message("expected a name and a value"));
        }
        Ok(self.cbor.str()?.into())
    }

    fn fields(&mut self, depth: usize) -> Read<Vec<(String, Value)>> {
        let count = definite(self.cbor.map()?)?;
        (0..count).map(|_| Ok((self.cbor.str()?.into(), self.value(depth + 1)?))).collect()
    }

    fn value(&mut self, depth: usize) -> Read<Value> {
        self.budget.spend(depth).map_err(Malformed::message)?;
        Ok(match self.cbor.datatype()? {
            Type::Null => self.cbor.null().map(|()| Value::Null)?,
            Type::Bool => Value::Bool(self.cbor.bool()?),
            Type::F32 | Type::F64 => Value::Float(self.cbor.f64()?),
            Type::String => self.cbor.str()?.into(),
            Type::Bytes => self.cbor.bytes()?.into(),
            Type::Array => {
                let count = definite(self.cbor.array()?)?;
                Value::List((0..count).map(|_| self.value(depth + 1)).collect::<Read<_>>()?)
            }
            Type::Map => Value::Map(self.fields(depth)?),
            Type::Tag if self.cbor.probe().tag()? == TYPED => {
                self.cbor.tag()?;
                Value::Typed(self.name_of_pair()?, Box::new(self.value(depth + 1)?))
            }
            _ => Value::Int(self.cbor.int()?.into()),
        })
    }
}
