//! The grammar of caps and structures, read within limits.

use glib::{Type, Value, prelude::*};

use super::names::{Names, is_word_char};
use super::{MAX_BYTES, MAX_DEPTH, MAX_FIELDS, MAX_VALUES, sample, scalar, tags, types};

/// Reads one text. The limits count what is nested in its strings and samples too.
pub struct Reader<'a> {
    names: &'a Names,
    depth: usize,
    values: usize,
}

impl<'a> Reader<'a> {
    pub fn new(names: &'a Names) -> Self {
        Self { names, depth: 0, values: 0 }
    }

    pub fn caps(&mut self, text: &str) -> Option<gst::Caps> {
        Cursor::whole(text, |text| self.next_caps(text))
    }

    pub fn structure(&mut self, text: &str) -> Option<gst::Structure> {
        Cursor::whole(text, |text| self.next_structure(text))
    }

    /// Reads a value of a known type from what stands between its quotes.
    pub fn content(&mut self, text: &str, type_: Type) -> Option<Value> {
        if text.len() > MAX_BYTES || text.contains('\0') {
            None
        } else if type_ == gst::Structure::static_type() {
            self.structure(text).map(Value::from)
        } else if type_ == gst::Caps::static_type() {
            self.caps(text).map(Value::from)
        } else if type_ == gst::CapsFeatures::static_type() {
            self.names.features(text).map(Value::from)
        } else if type_ == gst::TagList::static_type() {
            self.structure(text).map(|fields| tags::from_structure(&fields).into())
        } else if type_ == gst::Sample::static_type() {
            sample::parse(self, text).map(Value::from)
        } else if type_ == gst::Segment::static_type() {
            sample::parse_segment(self, text).map(Value::from)
        } else if let Some(bound) = types::bound_of(type_) {
            let range = Cursor::whole(text, |text| self.next_value(text, Some(bound)))?;
            (range.type_() == type_).then_some(range)
        } else {
            scalar::parse(text, type_)
        }
    }

    fn next_caps(&mut self, text: &mut Cursor) -> Option<gst::Caps> {
        let mut caps = gst::Caps::new_empty();
        let mut ahead = *text;
        match (ahead.word(), ahead.is_at_end()) {
            (Some("ANY"), true) => (*text, caps) = (ahead, gst::Caps::new_any()),
            (Some("EMPTY" | "NONE"), true) => *text = ahead,
            _ => {}
        }
        while !text.is_at_end() {
            self.count_value()?;
            let mut structure = self.names.structure(text.word()?)?;
            let features = match text.parenthesized() {
                Some(list) => Some(self.names.features(list)?),
                None => None,
            };
            self.next_fields(text, &mut structure)?;
            let incomparable = structure.iter().filter(|(_, value)| !types::is_comparable(value));
            let names: Vec<_> = incomparable.map(|(name, _)| name.to_owned()).collect();
            structure.remove_fields(names);
            caps.get_mut()?.append_structure_full(structure, features);
        }
        Some(caps)
    }

    fn next_structure(&mut self, text: &mut Cursor) -> Option<gst::Structure> {
        let mut structure = self.names.structure(text.word()?)?;
        self.next_fields(text, &mut structure)?;
        Some(structure)
    }

    fn next_fields(&mut self, text: &mut Cursor, structure: &mut gst::Structure) -> Option<()> {
        while text.eat(',') {
            let name = text.word()?;
            if structure.n_fields() == MAX_FIELDS || !text.eat('=') {
                return None;
            }
            self.names.intern(name)?;
            structure.set_value(name, types::sendable(self.next_value(text, None)?));
        }
        (text.eat(';') || text.is_at_end()).then_some(())
    }

    /// Every cycle of the grammar passes through here, so this is where depth is counted.
    fn next_value(&mut self, text: &mut Cursor, inherited: Option<Type>) -> Option<Value> {
        self.count_value()?;
        if self.depth == MAX_DEPTH {
            return None;
        }
        // A type that this process lacks, such as a plugin's enum, keeps its text.
        let cast = text.parenthesized().map(|name| types::from_name(name).unwrap_or(Type::STRING));
        self.depth += 1;
        let value = self.next_of_type(text, cast.or(inherited));
        self.depth -= 1;
        value
    }

    fn next_of_type(&mut self, text: &mut Cursor, type_: Option<Type>) -> Option<Value> {
        if text.eat('{') {
            Some(gst::List::from_values(self.next_items(text, type_, '}')?).into())
        } else if text.eat('<') {
            if type_ == Some(Vec::<String>::static_type()) {
                let items = self.next_items(text, Some(Type::STRING), '>')?;
                let strings = items.iter().map(|item| item.get().ok());
                return strings.collect::<Option<Vec<String>>>().map(Value::from);
            }
            Some(gst::Array::from_values(self.next_items(text, type_, '>')?).into())
        } else if text.eat('[') {
            let nested = if type_ == Some(gst::Structure::static_type()) {
                self.next_structure(text)?.into()
            } else if type_ == Some(gst::Caps::static_type()) {
                self.next_caps(text)?.into()
            } else {
                return scalar::range(&self.next_items(text, type_, ']')?);
            };
            text.eat(']').then_some(nested)
        } else if text.eat('"') {
            self.content(&text.rest_of_string()?, type_.unwrap_or(Type::STRING))
        } else {
            match (text.word()?, type_) {
                ("NULL", None | Some(Type::STRING)) => Some(None::<&str>.to_value()),
                (word, Some(type_)) => self.content(word, type_),
                (word, None) => scalar::guess(word),
            }
        }
    }

    fn next_items(
        &mut self,
        text: &mut Cursor,
        type_: Option<Type>,
        close: char,
    ) -> Option<Vec<glib::SendValue>> {
        let mut items = Vec::new();
        while !text.eat(close) {
            if !items.is_empty() && !text.eat(',') {
                return None;
            }
            items.push(types::sendable(self.next_value(text, type_)?));
        }
        types::are_alike(&items).then_some(items)
    }

    fn count_value(&mut self) -> Option<()> {
        self.values += 1;
        (self.values <= MAX_VALUES).then_some(())
    }
}

/// The text not yet read. Every token may have space before it.
#[derive(Clone, Copy)]
struct Cursor<'a>(&'a str);

impl<'a> Cursor<'a> {
    /// Runs `read`, which must use up the text.
    fn whole<T>(text: &'a str, read: impl FnOnce(&mut Self) -> Option<T>) -> Option<T> {
        if text.len() > MAX_BYTES || text.contains('\0') {
            return None;
        }
        let mut cursor = Self(text);
        read(&mut cursor).filter(|_| cursor.rest().is_empty())
    }

    fn rest(&mut self) -> &'a str {
        self.0 = self.0.trim_ascii_start();
        self.0
    }

    /// At the end of the text, or of the brackets around a nested structure or caps.
    fn is_at_end(&mut self) -> bool {
        self.rest().is_empty() || self.0.starts_with(']')
    }

    fn eat(&mut self, token: char) -> bool {
        self.rest().strip_prefix(token).map(|rest| self.0 = rest).is_some()
    }

    fn word(&mut self) -> Option<&'a str> {
        let end = self.rest().find(|c| !is_word_char(c)).unwrap_or(self.0.len());
        let word;
        (word, self.0) = self.0.split_at(end);
        (end > 0).then_some(word)
    }

    fn parenthesized(&mut self) -> Option<&'a str> {
        let inside;
        (inside, self.0) = self.rest().strip_prefix('(')?.split_once(')')?;
        Some(inside.trim_ascii())
    }

    /// Unescapes up to the closing quote. A backslash precedes a byte, or three octal digits.
    fn rest_of_string(&mut self) -> Option<String> {
        let mut string = Vec::new();
        let mut rest = self.0.as_bytes();
        loop {
            let byte;
            (byte, rest) = match *rest {
                [b'"', ..] => break,
                [b'\\', a @ b'0'..=b'3', b @ b'0'..=b'7', c @ b'0'..=b'7', ref rest @ ..] => {
                    ((a - b'0') << 6 | (b - b'0') << 3 | (c - b'0'), rest)
                }
                [b'\\', byte, ref rest @ ..] | [byte, ref rest @ ..] => (byte, rest),
                [] => return None,
            };
            string.push(byte);
        }
        self.0 = &self.0[self.0.len() - rest.len() + 1..];
        String::from_utf8(string).ok()
    }
}
