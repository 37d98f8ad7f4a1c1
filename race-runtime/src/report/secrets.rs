//! Keeping passwords out of a report, which CI may publish.

const HIDDEN: &str = "***";

/// What comes before a password in SQL, in a connection string and in `Debug` text, and what ends it.
const LEADS: &[(&str, &[char])] = &[
    ("password '", &['\'']),
    ("identified by '", &['\'']),
    ("password: some(\"", &['"']),
    ("password: some(\\\"", &['\\']),
    ("password=", &[' ', '&', '"', '\n', ';', ',', ')']),
];

/// `known` is the server's own password.
pub(crate) fn hide_passwords(text: &str, known: &str) -> String {
    let mut text = in_urls(text);
    // A password such as `postgres` is a word that the report has for other reasons.
    if known.len() > 8 || known.len() > 4 && !known.chars().all(|c| c.is_ascii_lowercase()) {
        text = text.replace(known, HIDDEN);
    }
    for (lead, ends) in LEADS {
        text = after(&text, lead, ends);
    }
    text
}

fn after(text: &str, lead: &str, ends: &[char]) -> String {
    let mut hidden = String::new();
    let mut done = 0;
    for (at, _) in text.to_ascii_lowercase().match_indices(lead) {
        let start = at + lead.len();
        // `password=$1` is SQL, with a parameter.
        if start >= done && !(lead.ends_with('=') && text[start..].starts_with(['$', '?'])) {
            hidden += &text[done..start];
            hidden += HIDDEN;
            done = text[start..]
                .find(ends)
                .map_or(text.len(), |end| start + end);
        }
    }
    hidden + &text[done..]
}

fn in_urls(text: &str) -> String {
    let hide = |(at, part): (usize, &str)| {
        let end = part.find(|c: char| c.is_whitespace() || c == '/');
        let authority = &part[..end.unwrap_or(part.len())];
        match (authority.find(':'), authority.rfind('@')) {
            (Some(colon), Some(host)) if at > 0 && colon < host => {
                format!("{}{HIDDEN}{}", &part[..=colon], &part[host..])
            }
            _ => part.into(),
        }
    };
    Vec::from_iter(text.split("://").enumerate().map(hide)).join("://")
}
