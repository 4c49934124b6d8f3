//! The little of GStreamer's syntax for caps and structures that is needed without GStreamer.

/// One `name=value` of caps, as written.
#[derive(Clone, Copy)]
pub struct Field<'a> {
    /// What stands before the equals sign.
    pub name: &'a str,
    /// All of it.
    pub text: &'a str,
}

impl<'a> Field<'a> {
    /// The value without its type and quotes. It may still have backslashes.
    pub fn value(self) -> &'a str {
        let value = self.text.split_once('=').map_or("", |(_, value)| value.trim());
        let untyped = value.strip_prefix('(').and_then(|typed| typed.split_once(')'));
        untyped.map_or(value, |(_, value)| value.trim()).trim_matches('"')
    }

    /// The value as a positive fraction.
    pub fn fraction(self) -> Option<[u32; 2]> {
        let (above, below) = self.value().split_once('/').unwrap_or((self.value(), "1"));
        let positive = |text: &str| text.trim().parse().ok().filter(|number| *number > 0);
        Some([positive(above)?, positive(below)?])
    }
}

/// The media type of the first structure.
pub(crate) fn name(caps: &str) -> &str {
    caps.split([',', ';']).next().unwrap_or_default().trim()
}

/// The value of one field of the first structure.
pub(crate) fn value<'a>(caps: &'a str, name: &str) -> Option<&'a str> {
    fields(caps).find(|field| field.name == name).map(Field::value)
}

/// Any text as a quoted string.
pub(crate) fn quote(text: &str) -> String {
    let escaped = text.bytes().map(|byte| match byte {
        b'"' | b'\\' => format!("\\{}", char::from(byte)),
        b' '..=b'~' => char::from(byte).into(),
        _ => format!("\\{byte:03o}"),
    });
    format!("\"{}\"", escaped.collect::<String>())
}

/// The fields of the first structure. A comma within quotes or brackets does not end one.
pub fn fields(caps: &str) -> impl Iterator<Item = Field<'_>> {
    let mut rest = caps;
    let parts = std::iter::from_fn(move || {
        let (mut depth, mut is_quoted, mut is_escaped) = (0, false, false);
        let end = rest.bytes().position(|byte| {
            match byte {
                _ if is_escaped => is_escaped = false,
                b'\\' => is_escaped = true,
                b'"' => is_quoted = !is_quoted,
                _ if is_quoted => {}
                b'(' | b'[' | b'{' | b'<' => depth += 1,
                b')' | b']' | b'}' | b'>' => depth -= 1,
                b',' | b';' => return depth <= 0,
                _ => {}
            }
            false
        });
        let (part, after) =
            Some(rest).filter(|it| !it.is_empty())?.split_at(end.unwrap_or(rest.len()));
        rest = after.strip_prefix(',').unwrap_or("");
        Some(part.trim())
    });
    parts.filter_map(|text| Some(Field { name: text.split_once('=')?.0.trim(), text }))
}
