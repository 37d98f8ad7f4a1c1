//! One text for a map or a set, whichever order its `Debug` has taken.

/// A bracket that is open, with the entries that have ended in it.
struct Open {
    is_map: bool,
    entries: Vec<String>,
    text: String,
}

impl Open {
    fn new(is_map: bool) -> Self {
        Self {
            is_map,
            entries: Vec::new(),
            text: String::new(),
        }
    }

    fn close(mut self) -> String {
        self.entries.push(self.text);
        self.entries.sort();
        self.entries.join(", ")
    }
}

/// The length of the string literal at the front.
fn quoted_length(text: &str) -> usize {
    let mut is_escaped = false;
    let is_end = |&(_, byte): &(usize, u8)| {
        let is_end = byte == b'"' && !is_escaped;
        is_escaped = byte == b'\\' && !is_escaped;
        is_end
    };
    let mut bytes = text.bytes().enumerate().skip(1);
    bytes.find(is_end).map_or(text.len(), |(at, _)| at + 1)
}

/// Sorts the entries of each `{a, b}`. A struct has a space after its brace, and is left alone. So is
/// all of a text whose brackets do not pair off.
pub(crate) fn sort_maps(debug: &str) -> String {
    sorted(debug).unwrap_or_else(|| debug.into())
}

fn sorted(debug: &str) -> Option<String> {
    let mut outer = Vec::new();
    let mut open = Open::new(false);
    let mut rest = debug;
    while let Some(first) = rest.chars().next() {
        let ends_entry = open.is_map && rest.starts_with(", ");
        let length = match first {
            '"' => quoted_length(rest),
            _ if ends_entry => 2,
            _ => first.len_utf8(),
        };
        let (piece, after) = rest.split_at(length);
        rest = after;
        match first {
            _ if ends_entry => open.entries.push(std::mem::take(&mut open.text)),
            '(' | '[' | '{' => {
                open.text += piece;
                let inner = Open::new(first == '{' && !rest.starts_with(' '));
                outer.push(std::mem::replace(&mut open, inner));
            }
            ')' | ']' | '}' => {
                let inner = std::mem::replace(&mut open, outer.pop()?);
                open.text += &inner.close();
                open.text += piece;
            }
            _ => open.text += piece,
        }
    }
    outer.is_empty().then_some(open.text)
}
