//! Metadata that travels with a frame: named records of plain values.

/// One piece of metadata, such as a region of interest.
#[derive(Clone, Debug, PartialEq)]
pub struct Meta {
    /// What kind of metadata this is. `docs/metadata.md` lists the names that GStreamer maps.
    pub name: String,
    /// Its values, in the order given.
    pub fields: Vec<(String, Value)>,
}

impl Meta {
    /// A meta with no fields yet.
    pub fn new(name: impl Into<String>) -> Self {
        Self { name: name.into(), fields: Vec::new() }
    }

    /// Adds a field.
    #[must_use]
    pub fn with(mut self, name: impl Into<String>, value: impl Into<Value>) -> Self {
        self.fields.push((name.into(), value.into()));
        self
    }

    /// The first field of that name.
    pub fn get(&self, name: &str) -> Option<&Value> {
        self.fields.iter().find(|(key, _)| key == name).map(|(_, value)| value)
    }
}

/// The value of a field.
#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    /// No value.
    Null,
    /// True or false.
    Bool(bool),
    /// An integer from `i64::MIN` to `u64::MAX`.
    Int(i128),
    /// A floating-point number.
    Float(f64),
    /// Text.
    Text(String),
    /// Raw bytes.
    Bytes(Vec<u8>),
    /// Values in order.
    List(Vec<Value>),
    /// Named values in order.
    Map(Vec<(String, Value)>),
    /// A value with the name of the exact type that it had at the publisher, such as `guint` or
    /// `GstFraction`. Readers that do not know the type use the value as it is.
    Typed(String, Box<Value>),
}

impl Value {
    /// The value without its type name.
    pub fn plain(&self) -> &Value {
        match self {
            Value::Typed(_, value) => value.plain(),
            value => value,
        }
    }
}

macro_rules! value_from {
    ($($variant:ident: $($type:ty),+;)+) => {$($(
        impl From<$type> for Value {
            fn from(value: $type) -> Self {
                Value::$variant(value.into())
            }
        }
    )+)+};
}

value_from! {
    Bool: bool;
    Int: u8, i32, u32, i64, u64;
    Float: f32, f64;
    Text: &str, String;
    Bytes: &[u8], Vec<u8>;
    List: Vec<Value>;
}
