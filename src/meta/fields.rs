//! Reads a peer's fields as Rust values, and builds fields for one.

use cudaipc::{Meta, Value};

/// A Rust type that a plain value may fit.
pub trait FromPlain<'a>: Sized {
    fn from_plain(value: &'a Value) -> Option<Self>;
}

macro_rules! from_plain {
    ($($($type:ty),+ => $arms:tt)+) => {$($(
        from_plain!(@one $type, $arms);
    )+)+};
    (@one $type:ty, {$($pattern:pat => $result:expr),+}) => {
        impl<'a> FromPlain<'a> for $type {
            fn from_plain(value: &'a Value) -> Option<Self> {
                match value.plain() {
                    $($pattern => $result,)+
                    _ => None,
                }
            }
        }
    };
}

from_plain! {
    i8, u8, i32, u32, i64, u64 => { Value::Int(int) => (*int).try_into().ok() }
    f32, f64 => {
        Value::Float(float) => Some(*float as Self),
        Value::Int(int) => Some(*int as Self)
    }
    bool => { Value::Bool(bool) => Some(*bool) }
    &'a str => { Value::Text(text) => (!text.contains('\0')).then_some(text.as_str()) }
    &'a [u8] => { Value::Bytes(bytes) => Some(bytes) }
    Fields<'a> => { Value::Map(fields) => Some(Fields(fields)) }
}

impl<'a, T: FromPlain<'a>> FromPlain<'a> for Vec<T> {
    fn from_plain(value: &'a Value) -> Option<Self> {
        match value.plain() {
            Value::List(items) => items.iter().map(T::from_plain).collect(),
            _ => None,
        }
    }
}

impl<'a, T: FromPlain<'a>> FromPlain<'a> for Option<T> {
    fn from_plain(value: &'a Value) -> Option<Self> {
        match value.plain() {
            Value::Null => Some(None),
            value => T::from_plain(value).map(Some),
        }
    }
}

impl<'a> FromPlain<'a> for gst::Fraction {
    fn from_plain(value: &'a Value) -> Option<Self> {
        let [numerator, denominator] = Vec::from_plain(value)?.try_into().ok()?;
        crate::text::fraction(numerator, denominator)
    }
}

/// The fields of a meta or a map. Every getter gives `None` for a value that does not fit.
#[derive(Clone, Copy, Default)]
pub struct Fields<'a>(pub &'a [(String, Value)]);

impl<'a> Fields<'a> {
    pub fn of(meta: &'a Meta) -> Self {
        Self(&meta.fields)
    }

    /// Names each field that the schema does not know, and fails if one that it needs is absent.
    pub fn check(self, schema: (&str, &str, &str), left_behind: super::LeftBehind) -> Option<()> {
        let (owner, needed, optional) = schema;
        if let Some(name) = needed.split_whitespace().find(|name| self.raw(name).is_none()) {
            left_behind(&format!("{owner} without the field {name}"));
            return None;
        }
        let known = needed.split(' ').chain(optional.split(' '));
        for (name, _) in
            self.0.iter().filter(|it| known.clone().all(|name| name != "*" && name != it.0))
        {
            left_behind(&format!("{owner}.{name:.64}"));
        }
        Some(())
    }

    /// The field as it came, unless it is absent or null.
    pub fn raw(self, name: &str) -> Option<&'a Value> {
        let (_, value) = self.0.iter().find(|(key, _)| key == name)?;
        (*value.plain() != Value::Null).then_some(value)
    }

    pub fn required<T: FromPlain<'a>>(self, name: &str) -> Option<T> {
        T::from_plain(self.raw(name)?)
    }

    pub fn optional<T: FromPlain<'a>>(self, name: &str) -> Option<Option<T>> {
        self.raw(name).map_or(Some(None), Option::from_plain)
    }

    pub fn or<T: FromPlain<'a>>(self, name: &str, default: T) -> Option<T> {
        Some(self.optional(name)?.unwrap_or(default))
    }

    /// `x`, `y`, `width` and `height`. The size is not negative, and every edge fits a `gint`.
    pub fn rectangle(self) -> Option<[i32; 4]> {
        // Models give coordinates as floats.
        let finite = |name| self.required::<f64>(name).filter(|at| at.is_finite());
        let pixels = |name| i32::try_from(finite(name)?.round() as i64).ok();
        let [x, y, width, height] =
            [pixels("x")?, pixels("y")?, pixels("width")?, pixels("height")?];
        x.checked_add(width).and(y.checked_add(height))?;
        (width >= 0 && height >= 0).then_some([x, y, width, height])
    }
}

/// The fields that [`Fields::rectangle`] reads.
pub fn rectangle<T: Into<Value>>(rectangle: [T; 4]) -> impl Iterator<Item = (String, Value)> {
    ["x", "y", "width", "height"].map(String::from).into_iter().zip(rectangle.map(T::into))
}

pub fn named<const N: usize>(fields: [(&str, Value); N]) -> Vec<(String, Value)> {
    fields.map(|(name, value)| (name.into(), value)).into()
}

pub fn or_null(value: Option<impl Into<Value>>) -> Value {
    value.map_or(Value::Null, Into::into)
}

/// Nanoseconds, or null for `GST_CLOCK_TIME_NONE`.
pub fn time(nanoseconds: u64) -> Value {
    or_null((nanoseconds != gst::ffi::GST_CLOCK_TIME_NONE).then_some(nanoseconds))
}

/// The text of a quark, or null for none.
pub fn label(quark: glib::ffi::GQuark) -> Value {
    // SAFETY: any number may be looked up, and the result is null or a string that is never freed.
    let text = unsafe {
        let text = glib::ffi::g_quark_to_string(quark);
        (!text.is_null()).then(|| std::ffi::CStr::from_ptr(text))
    };
    or_null(text.map(|text| text.to_string_lossy().into_owned()))
}

/// The quark that [`label`] read.
pub fn quark(label: Option<&str>) -> Option<glib::ffi::GQuark> {
    use glib::translate::IntoGlib;
    label.map_or(Some(0), |label| Some(super::NAMES.intern(label)?.into_glib()))
}
