//! Fitting users' text into a report, where it must stay text.

use std::fmt::{self, Debug, Write};

use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

/// A longer message loses its middle.
const MAX_LINES: usize = 60;
const MAX_BYTES: usize = 20_000;

pub(super) fn width(text: &str) -> usize {
    text.width()
}

/// `text` with whatever would move the cursor or turn the text round shown as an escape.
pub(super) fn escape(text: &str) -> String {
    let mut escaped = String::new();
    for c in text.chars() {
        match c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}') {
            true => escaped.extend(c.escape_default()),
            false => escaped.push(c),
        }
    }
    escaped
}

/// The byte at which `text` outgrows `columns`.
fn fitting(text: &str, columns: usize) -> usize {
    let mut used = 0;
    let overflows = |(_, c): &(usize, char)| {
        // A variation selector widens the character before it.
        used += if *c == '\u{fe0f}' {
            1
        } else {
            c.width().unwrap_or(0)
        };
        used > columns
    };
    text.char_indices()
        .find(overflows)
        .map_or(text.len(), |(at, _)| at)
}

/// `text`, already escaped, in at most `columns`.
pub(super) fn cut(text: &str, columns: usize) -> String {
    if fitting(text, columns) == text.len() {
        text.into()
    } else {
        format!("{}…", &text[..fitting(text, columns.saturating_sub(1))])
    }
}

/// The same with the middle left out: a statement's end says which rows it is about.
pub(super) fn cut_middle(text: &str, columns: usize) -> String {
    let too_many = width(text).saturating_sub(columns);
    if too_many == 0 {
        return text.into();
    }
    let start = fitting(text, columns / 2);
    let end = start + fitting(&text[start..], too_many + 4);
    format!(
        "{} … {}",
        text[..start].trim_end(),
        text[end..].trim_start()
    )
}

/// `text`, escaped and on one line.
pub(super) fn one_line(text: &str) -> String {
    escape(&text.split_ascii_whitespace().collect::<Vec<_>>().join(" "))
}

/// `text` on one line of at most `columns`.
pub(crate) fn shorten(text: &str, columns: usize) -> String {
    let start = &text[..text.floor_char_boundary(16 * columns + 1000)];
    cut(&one_line(start), columns)
}

/// The lines of `text`, broken at spaces where they are too wide. There is at least one.
pub(super) fn wrap(text: &str, columns: usize) -> Vec<String> {
    let mut lines = Vec::new();
    for line in text[..text.floor_char_boundary(MAX_BYTES)]
        .trim_end()
        .split('\n')
    {
        let line = escape(line.trim_end_matches('\r'));
        let mut rest = line.as_str();
        while fitting(rest, columns) < rest.len() {
            let end = fitting(rest, columns);
            let end = rest[..end]
                .rfind(' ')
                .filter(|space| *space > end / 3)
                .unwrap_or(end);
            lines.push(rest[..end].to_owned());
            rest = rest[end..].trim_start();
        }
        lines.push(rest.to_owned());
    }
    if lines.len() > MAX_LINES {
        let left_out = lines.len() - MAX_LINES;
        lines.splice(
            MAX_LINES / 2..MAX_LINES / 2 + left_out,
            [format!("… {}", count(left_out as u64, "more line"))],
        );
    }
    lines
}

/// The start of a value's `Debug` text, without formatting all of a huge one.
pub(crate) fn bounded_debug(value: &dyn Debug, bytes: usize) -> String {
    struct Bounded(String, usize);
    impl Write for Bounded {
        fn write_str(&mut self, text: &str) -> fmt::Result {
            let room = text.floor_char_boundary(self.1.saturating_sub(self.0.len()));
            self.0.push_str(&text[..room]);
            if room < text.len() {
                Err(fmt::Error)
            } else {
                Ok(())
            }
        }
    }
    let mut text = Bounded(String::new(), bytes);
    if write!(text, "{value:?}").is_err() {
        text.0 + "…"
    } else {
        text.0
    }
}

/// The text of an error, up to the frames that anyhow adds under `RUST_BACKTRACE`.
pub(crate) fn without_backtrace(error: &str) -> &str {
    error
        .split_once("\n\nStack backtrace:")
        .map_or(error, |(start, _)| start)
}

pub(crate) fn count(n: u64, thing: &str) -> String {
    format!("{n} {thing}{}", if n == 1 { "" } else { "s" })
}

/// "1st", "2nd" and so on.
pub(crate) fn ordinal(n: u64) -> String {
    let suffix = match (n % 100, n % 10) {
        (11..=13, _) => "th",
        (_, 1) => "st",
        (_, 2) => "nd",
        (_, 3) => "rd",
        _ => "th",
    };
    format!("{n}{suffix}")
}

/// "`a`, `b` and `c`".
pub(crate) fn names<'a>(names: impl IntoIterator<Item = &'a str>) -> String {
    let mut quoted: Vec<_> = names.into_iter().map(|name| format!("`{name}`")).collect();
    let last = quoted.pop().unwrap_or_default();
    if quoted.is_empty() {
        last
    } else {
        format!("{} and {last}", quoted.join(", "))
    }
}
