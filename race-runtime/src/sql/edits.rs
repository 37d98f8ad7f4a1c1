//! Changing SQL text by its tokens.

use std::ops::Range;

use super::lexer::Token;

/// Changes to one text, in any order.
#[derive(Default)]
pub(crate) struct Edits(Vec<(Range<usize>, String)>);

impl Edits {
    /// Replaces `tokens`, and whatever stands between them.
    pub fn replace(&mut self, tokens: &[Token], with: &str) {
        if let (Some(first), Some(last)) = (tokens.first(), tokens.last()) {
            // The spaces keep the new text from joining its neighbours.
            self.0.push((first.start..last.end(), format!(" {with} ")));
        }
    }

    pub fn insert(&mut self, at: usize, text: impl Into<String>) {
        self.0.push((at..at, text.into()));
    }

    pub fn append(&mut self, other: Self) {
        self.0.extend(other.0);
    }

    /// The edited text, or `None` if there was no edit. An edit inside a replaced range is dropped
    /// with it.
    pub fn apply(mut self, sql: &str) -> Option<String> {
        if self.0.is_empty() {
            return None;
        }
        self.0.sort_by_key(|(range, _)| (range.start, range.end));
        let mut edited = String::new();
        let mut done = 0;
        for (range, text) in &self.0 {
            if range.start >= done {
                edited += &sql[done..range.start];
                edited += text;
                done = range.end;
            }
        }
        Some(edited + &sql[done..])
    }
}
