//! Keeps a frame's metas within what the wire takes, so that one huge meta costs only itself.

use cudaipc::{Meta, Value, limits};

/// The longest header of a CBOR item.
const HEADER: usize = 9;
/// Ample for what shares a message with the metas.
const REST_OF_FRAME: usize = 4096;

/// What is left for one frame. The count errs on the high side: a name is a value too.
#[derive(Clone, Copy)]
pub struct Budget {
    bytes: usize,
    values: usize,
}

impl Default for Budget {
    fn default() -> Self {
        Self { bytes: limits::MESSAGE_BYTES - REST_OF_FRAME, values: limits::META_VALUES - 1 }
    }
}

impl Budget {
    /// Pays for the meta if it fits.
    pub fn admit(&mut self, meta: &Meta) -> bool {
        let mut left = *self;
        let paid = left.name(&meta.name).and_then(|()| left.fields(&meta.fields));
        paid.map(|()| *self = left).is_some()
    }

    fn item(&mut self, len: usize) -> Option<()> {
        self.bytes = self.bytes.checked_sub(HEADER + len)?;
        self.values = self.values.checked_sub(1)?;
        Some(())
    }

    /// A meta's or a type's name, and the pair that joins it to what it names.
    fn name(&mut self, name: &str) -> Option<()> {
        self.item(0)?;
        self.item(name.len())
    }

    fn fields(&mut self, fields: &[(String, Value)]) -> Option<()> {
        self.item(0)?;
        fields.iter().try_for_each(|(name, value)| {
            self.item(name.len())?;
            self.value(value)
        })
    }

    fn value(&mut self, value: &Value) -> Option<()> {
        match value {
            Value::Null | Value::Bool(_) | Value::Int(_) | Value::Float(_) => self.item(0),
            Value::Text(text) => self.item(text.len()),
            Value::Bytes(bytes) => self.item(bytes.len()),
            Value::List(items) => {
                self.item(0)?;
                items.iter().try_for_each(|item| self.value(item))
            }
            Value::Map(fields) => self.fields(fields),
            Value::Typed(name, value) => {
                self.name(name)?;
                self.value(value)
            }
        }
    }
}
