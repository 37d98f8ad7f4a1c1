//! Taking a protection out of SQL text: the rules that both engines share.

use std::ops::Range;

use crate::sql::{self, Edits, Syntax, Token};

/// Finds each use of a protection in some tokens.
pub(crate) type Rule = Box<dyn Fn(&[Token]) -> Vec<Cut> + Send + Sync>;

/// One use of a protection, and the edits that take it out.
pub(crate) struct Cut {
    /// The index of the token that names the protection.
    pub at: usize,
    pub edits: Edits,
}

impl Cut {
    pub fn replacing(tokens: &[Token], range: Range<usize>, with: &str) -> Self {
        let mut edits = Edits::default();
        edits.replace(&tokens[range.clone()], with);
        Self {
            at: range.start,
            edits,
        }
    }
}

/// `sql` after the cuts, or `None` if there is none.
pub fn apply(sql: &str, cuts: Vec<Cut>) -> Option<String> {
    let mut edits = Edits::default();
    for cut in cuts {
        edits.append(cut.edits);
    }
    edits.apply(sql)
}

pub fn replacement(syntax: Syntax, from: &str, to: &str) -> Rule {
    let from = from.to_owned();
    let to = to.to_owned();
    Box::new(move |tokens| {
        sql::find(tokens, &syntax.tokens(&from))
            .into_iter()
            .map(|found| Cut::replacing(tokens, found, &to))
            .collect()
    })
}

pub fn row_lock(syntax: Syntax, clause: &'static str) -> Rule {
    Box::new(move |tokens| {
        let mut cuts = Vec::new();
        for found in sql::find(tokens, &syntax.tokens(clause)) {
            let end = after_lock_options(tokens, found.end);
            // `CREATE POLICY .. FOR UPDATE USING ..` locks nothing.
            if !tokens
                .get(end)
                .is_some_and(|next| next.is_any(&["USING", "TO", "WITH"]))
            {
                cuts.push(Cut::replacing(tokens, found.start..end, ""));
            }
        }
        cuts
    })
}

/// The end of the `OF`, `NOWAIT` and `SKIP LOCKED` of a locking clause whose own words end at
/// `from`.
pub fn after_lock_options(tokens: &[Token], from: usize) -> usize {
    let mut end = from;
    if sql::reads(tokens, end, &["OF"]) {
        end += 2;
        while tokens
            .get(end)
            .is_some_and(|token| token.is_any(&[",", "."]))
        {
            end += 2;
        }
    }
    for option in [&["NOWAIT"][..], &["SKIP", "LOCKED"]] {
        if sql::reads(tokens, end, option) {
            end += option.len();
        }
    }
    end.min(tokens.len())
}

/// Replaces each LOCK statement with `nothing`.
pub fn table_lock(nothing: &'static str) -> Rule {
    Box::new(move |tokens| {
        let mut cuts = Vec::new();
        for at in 0..tokens.len() {
            let starts = at == 0 || tokens[at - 1].is_any(&[";", "BEGIN", "THEN", "ELSE", "LOOP"]);
            let has_table = tokens.get(at + 1).is_some_and(|next| {
                next.name().is_some() && !next.is_any(&["END", "ELSE", "WHEN"])
            });
            if starts && tokens[at].is("LOCK") && has_table {
                cuts.push(Cut::replacing(
                    tokens,
                    at..sql::seek(tokens, at, |token| token.is(";")),
                    nothing,
                ));
            }
        }
        cuts
    })
}

/// Lowers `level` to READ COMMITTED, which the engine's settings spell as `setting`.
pub fn isolation(syntax: Syntax, level: &'static str, setting: &'static str) -> Rule {
    Box::new(move |tokens| {
        let mut cuts = Vec::new();
        for found in sql::find(tokens, &syntax.tokens(level)) {
            if found.start > 0 && tokens[found.start - 1].is("LEVEL") {
                cuts.push(Cut::replacing(tokens, found, "READ COMMITTED"));
            }
        }
        for at in level_values(tokens) {
            if spells_level(&tokens[at], level) {
                cuts.push(Cut::replacing(tokens, at..at + 1, setting));
            }
        }
        cuts
    })
}

/// Where each value starts that is given to an isolation setting.
pub fn level_values(tokens: &[Token]) -> Vec<usize> {
    let mut values = Vec::new();
    for name in (0..tokens.len()).filter(|at| is_level_setting(&tokens[*at])) {
        let operator = if sql::reads(tokens, name + 1, &[":", "="]) {
            name + 2
        } else {
            name + 1
        };
        if operator + 1 < tokens.len() && tokens[operator].is_any(&["=", "TO", ","]) {
            values.push(operator + 1);
        }
    }
    values
}

pub fn is_level_setting(token: &Token) -> bool {
    let name = token.text.to_ascii_lowercase();
    name.contains("transaction_isolation") || name.contains("tx_isolation")
}

/// Whether this one token is `level`, as a setting's value.
pub fn spells_level(token: &Token, level: &str) -> bool {
    token
        .text
        .trim_matches(['\'', '"'])
        .replace('-', " ")
        .eq_ignore_ascii_case(level)
}
