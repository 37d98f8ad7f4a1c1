//! Keeping the path of the server's socket from drivers, which would connect there and so get past
//! the proxy.

use crate::engine::mysql::{SYNTAX, identifier};
use crate::sql::{self, Edits};

const SPELLINGS: [&[&str]; 2] = [&["@", "@", "socket"], &["@", "@", "global", ".", "socket"]];

/// A driver's set-up query with an empty path in place of `@@socket`, if it asks for that.
pub(super) fn hide(sql: &str) -> Option<String> {
    let tokens = SYNTAX.tokens(sql);
    let mut edits = Edits::default();
    for start in 1..tokens.len() {
        let Some(spelling) = SPELLINGS
            .iter()
            .find(|spelling| sql::reads(&tokens, start, spelling))
        else {
            continue;
        };
        let end = start + spelling.len();
        // Drivers find the column by its name, which is its text.
        let names_column = tokens[start - 1].is_any(&["SELECT", ","])
            && sql::clause(&tokens[..start]).is_some_and(|keyword| keyword.is("SELECT"))
            && tokens
                .get(end)
                .is_none_or(|next| next.is_any(&[",", ";", "LIMIT"]));
        let name = identifier(&sql[tokens[start].start..tokens[end - 1].end()]);
        let empty = if names_column {
            format!("'' AS {name}")
        } else {
            "''".into()
        };
        edits.replace(&tokens[start..end], &empty);
    }
    edits.apply(sql)
}
