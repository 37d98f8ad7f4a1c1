//! Keeping passwords out of a report, which CI may publish.

use std::collections::BTreeSet;
use std::ops::Range;

const HIDDEN: &str = "***";

/// What comes before a password in SQL, in a connection string and in `Debug` text.
const KEYWORDS: [&str; 2] = ["password", "identified"];
/// What may stand between that and the password's quote.
const FILLERS: [&str; 8] = ["=", ":", "(", "some", "by", "as", "e", "\\"];

/// The passwords that are known, which are hidden wherever they stand.
#[derive(Clone, Default)]
pub(crate) struct Secrets(Vec<String>);

impl Secrets {
    /// `password` is that of the server's user.
    pub fn new(password: &str) -> Self {
        let mut secrets = Self::default();
        secrets.add(password);
        secrets
    }

    fn add(&mut self, password: &str) {
        // One such as `postgres` is a word that the report has for other reasons.
        let is_word = password.len() <= 8 && password.chars().all(|c| c.is_ascii_lowercase());
        if password.len() > 4 && !is_word && !self.0.iter().any(|own| own == password) {
            self.0.push(password.into());
        }
    }

    /// Learns those that a statement sets, since the server's error may quote them.
    pub(super) fn learn_from(&mut self, sql: &str) {
        for place in places(sql) {
            self.add(&sql[place]);
        }
    }

    pub fn hide(&self, text: &str) -> String {
        let mut text = in_urls(text);
        for known in &self.0 {
            text = text.replace(known, HIDDEN);
        }
        for place in places(&text).into_iter().rev() {
            text.replace_range(place, HIDDEN);
        }
        text
    }
}

/// In order, and without overlaps.
fn places(text: &str) -> Vec<Range<usize>> {
    let lower = text.to_ascii_lowercase();
    let ends = KEYWORDS.iter().flat_map(|word| lower.match_indices(word));
    let mut places = Vec::<Range<usize>>::new();
    for end in BTreeSet::from_iter(ends.map(|(at, word)| at + word.len())) {
        if places.last().is_none_or(|last| last.end <= end) {
            places.extend(password_at(&lower, end));
        }
    }
    places
}

fn password_at(lower: &str, keyword_end: usize) -> Option<Range<usize>> {
    let at = |rest: &str| lower.len() - rest.len();
    let mut rest = &lower[keyword_end..];
    // In a connection string it has no quotes. `password=$1` is SQL.
    if let Some(bare) = rest
        .strip_prefix('=')
        .filter(|own| !own.starts_with(['$', '?', '\'', '"', ' ']))
    {
        let length = bare.find([' ', '&', '"', '\n', ';', ',', ')']);
        return Some(at(bare)..at(bare) + length.unwrap_or(bare.len()));
    }
    // The closing quote of a name, as in `SELECT "password" FROM "users"`, starts nothing.
    if rest.starts_with(['"', '\'', '\\']) {
        return None;
    }
    while let Some(next) = FILLERS
        .iter()
        .find_map(|own| rest.trim_start().strip_prefix(own))
    {
        rest = next;
    }
    let rest = rest.trim_start();
    let quote = rest
        .chars()
        .next()
        .filter(|own| matches!(own, '\'' | '"'))?;
    // Only `Debug` text has it in double quotes.
    if quote == '"' && !lower[keyword_end..].starts_with(':') {
        return None;
    }
    let inside = &rest[1..];
    let mut length = inside.find(quote).unwrap_or(inside.len());
    while inside[length..].starts_with("''") {
        let after = &inside[length + 2..];
        length += 2 + after.find(quote).unwrap_or(after.len());
    }
    Some(at(inside)..at(inside) + inside[..length].trim_end_matches('\\').len())
}

fn in_urls(text: &str) -> String {
    let hide = |(at, part): (usize, &str)| {
        let end = part.find(|c: char| c.is_whitespace() || c == '/');
        let authority = &part[..end.unwrap_or(part.len())];
        let is_advice = authority.starts_with("user:password@host");
        match (authority.find(':'), authority.rfind('@')) {
            (Some(colon), Some(host)) if at > 0 && colon < host && !is_advice => {
                format!("{}{HIDDEN}{}", &part[..=colon], &part[host..])
            }
            _ => part.into(),
        }
    };
    Vec::from_iter(text.split("://").enumerate().map(hide)).join("://")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_spelling_of_a_password_is_hidden() {
        for text in [
            "mysql://ann:secret@db/app",
            "host=db password=secret user=ann",
            "ALTER ROLE ann PASSWORD\n E'it''s secret'",
            "CREATE USER ann IDENTIFIED BY 'secret'",
            "CREATE USER ann IDENTIFIED WITH caching_sha2_password BY 'secret'",
            "SET PASSWORD = 'secret'",
            r#"Login { password: "secret" }"#,
            r#""Options { password: Some(\"secret\") }""#,
        ] {
            let hidden = Secrets::default().hide(text);
            assert!(
                hidden.contains(HIDDEN) && !hidden.contains("secret"),
                "{hidden}"
            );
        }
    }

    #[test]
    fn what_only_names_one_stays() {
        let secrets = Secrets::new("postgres");
        for text in [
            r#"SELECT "password" FROM "users" WHERE password=$1"#,
            r#"SELECT password AS "p" FROM users"#,
            "postgres://db:5432/app?user=a@b",
        ] {
            assert_eq!(secrets.hide(text), text);
        }
    }
}
