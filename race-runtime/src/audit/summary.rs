//! What the tests' records come to. Nothing here does I/O.

use std::collections::{BTreeMap, BTreeSet};

use maud::html;
use serde_json::{Value, json};

use super::Verdict;
use crate::report::{count, page, shorten};

const TITLE: &str = "Audit of locks";
const LISTS: [(Verdict, &str); 3] = [
    (Verdict::Needed, "needed by"),
    (Verdict::Unneeded, "met, but not needed, by"),
    (Verdict::Unclear, "could not be judged by"),
];

pub(super) struct Protection<'a> {
    guard: &'a str,
    kind: &'a str,
    site: &'a str,
    /// By the name of the list.
    tests: BTreeMap<&'a str, BTreeSet<&'a str>>,
}

impl Protection<'_> {
    fn tests(&self, verdict: Verdict) -> Vec<&str> {
        self.tests
            .get(verdict.list())
            .into_iter()
            .flatten()
            .copied()
            .collect()
    }

    fn is_needed(&self) -> bool {
        self.tests.contains_key(Verdict::Needed.list())
    }

    pub fn json(&self) -> Value {
        let mut own = json!({ "guard": self.guard, "kind": self.kind, "site": self.site });
        for verdict in [Verdict::Needed, Verdict::Unneeded, Verdict::Unclear] {
            own[verdict.list()] = self.tests(verdict).into();
        }
        own
    }

    fn markdown(&self) -> String {
        let mut text = format!(
            "- {} in {} {}\n",
            code(self.guard),
            self.kind,
            code(self.site)
        );
        for (verdict, label) in LISTS {
            let tests = Vec::from_iter(self.tests(verdict).into_iter().map(code));
            if !tests.is_empty() {
                text += &format!("  - {label} {}\n", tests.join(", "));
            }
        }
        text
    }
}

/// Those that no test needs come first.
pub(super) fn protections(records: &[Value]) -> Vec<Protection<'_>> {
    let mut all = BTreeMap::new();
    for record in records {
        let fields = ["guard", "kind", "key", "site", "list", "test"];
        let [guard, kind, key, site, list, test] =
            fields.map(|name| record[name].as_str().unwrap_or_default());
        let protection = all.entry((key, kind, guard)).or_insert(Protection {
            guard,
            kind,
            site,
            tests: BTreeMap::new(),
        });
        // Which test came first must not show.
        protection.site = protection.site.min(site);
        protection.tests.entry(list).or_default().insert(test);
    }
    let mut all = Vec::from_iter(all.into_values());
    all.sort_by_key(Protection::is_needed);
    all
}

/// On one line, in more backticks than it has in a row.
fn code(text: &str) -> String {
    let text = shorten(text, 2000);
    let longest = text.split(|c| c != '`').map(str::len).max().unwrap_or(0);
    let fence = "`".repeat(longest + 1);
    let gap = if longest > 0 { " " } else { "" };
    format!("{fence}{gap}{text}{gap}{fence}")
}

/// The opening sentences, and each section that has any protection.
fn outline<'a>(all: &'a [Protection<'a>]) -> (String, Vec<(&'static str, &'a [Protection<'a>])>) {
    let (unneeded, needed) = all.split_at(all.partition_point(|own| !own.is_needed()));
    let opening = format!(
        "The tests met {}. Each was removed in turn, and no test noticed for {} of them.",
        count(all.len() as u64, "protection"),
        unneeded.len()
    );
    let mut sections = vec![("Needed by no test", unneeded), ("Needed", needed)];
    sections.retain(|(_, own)| !own.is_empty());
    (opening, sections)
}

pub(super) fn markdown(all: &[Protection]) -> String {
    let (opening, sections) = outline(all);
    let mut text = format!("# {TITLE}\n\n{opening}\n");
    for (title, own) in sections {
        text += &format!("\n## {title}\n\n");
        text.extend(own.iter().map(Protection::markdown));
    }
    text
}

pub(super) fn page(all: &[Protection]) -> String {
    let (opening, sections) = outline(all);
    let content = html! {
        p { (opening) }
        @for (title, protections) in sections {
            h2 { (title) }
            table {
                tr { th { "protection" } th { "site" } @for (_, label) in LISTS { th { (label) } } }
                @for own in protections {
                    tr {
                        td.bad[!own.is_needed()] { code { (shorten(own.guard, 2000)) } }
                        td { (own.kind) " " code { (shorten(own.site, 2000)) } }
                        @for (verdict, _) in LISTS {
                            td { @for test in own.tests(verdict) { div { code { (shorten(test, 2000)) } } } }
                        }
                    }
                }
            }
        }
    };
    page::document(TITLE, content)
}
