//! Patterns, on outcomes that are made by hand.

use std::collections::BTreeSet;

use super::*;

/// Each row is its table and its cells, with `|` between them.
fn outcome<S: AsRef<str>>(rows: &[S]) -> Pattern {
    let item = |row: &S| {
        let mut cells = row.as_ref().split('|');
        Item {
            place: Place::Row(cells.next().unwrap().into()),
            cells: cells
                .map(|cell| (cell != "NULL").then(|| cell.into()))
                .collect(),
        }
    };
    let range = |nth| IdRange::new("", nth, 1, i64::MAX).unwrap();
    Pattern::new(Outcome {
        items: rows.iter().map(item).collect(),
        ranges: vec![range(0), range(1)],
        ..Outcome::default()
    })
}

fn fits(pattern: &Pattern, rows: &[&str]) -> bool {
    matches(pattern, &outcome(rows), &BTreeSet::new())
}

#[test]
fn ids_are_compared_by_what_they_refer_to() {
    let mut pattern = outcome(&[
        "order|1|ann",
        "order|2|bob",
        r#"line|1|{"order": 2, "count": 1}"#,
    ]);
    pattern.learn_ids(&outcome(&[
        "order|713000001|ann",
        "order|713000002|bob",
        r#"line|714000001|{"order": 713000002, "count": 1}"#,
    ]));
    let orders = ["order|7|ann", "order|1|bob"];
    let with = |line| fits(&pattern, &[orders[0], orders[1], line]);
    assert!(with(r#"line|3|{"order": 1, "count": 1}"#));
    assert!(!with(r#"line|3|{"order": 7, "count": 1}"#));
    assert!(!with(r#"line|3|{"order": 1, "count": 7}"#));
}

#[test]
fn only_what_changes_between_two_runs_is_noise() {
    let mut pattern = outcome(&["t|2027-01-04 10:59:59+00|a b|5", "u|2020-01-01 00:00:00"]);
    assert!(pattern.learn_noise(&outcome(&[
        "t|2027-01-04 11:00:00.5+00|c d e|5",
        "u|2020-01-01 00:00:00"
    ])));
    assert!(fits(
        &pattern,
        &["t|2027-01-05T09:00:00Z|f|5", "u|2020-01-01 00:00:00"]
    ));
    assert!(!fits(&pattern, &["t|NULL|f|5", "u|2020-01-01 00:00:00"]));
    assert!(!fits(
        &pattern,
        &["t|2027-01-05 09:00:00|f|6", "u|2020-01-01 00:00:00"]
    ));
    assert!(!fits(
        &pattern,
        &["t|2027-01-05 09:00:00|f|5", "u|2020-01-02 00:00:00"]
    ));
    assert!(!pattern.learn_noise(&outcome(&["t|NULL|a b|5", "u|2020-01-01 00:00:00"])));
}

/// Parents that look alike, each with two children, under random keys.
fn families(seed: u64, count: usize) -> Vec<String> {
    let mut random = fastrand::Rng::with_seed(seed);
    let mut key = || format!("k{:031x}", random.u128(..) >> 4);
    let family = |_| {
        let parent = key();
        [
            format!("parent|{parent}"),
            format!("child|{}|{parent}", key()),
            format!("child|{}|{parent}", key()),
        ]
    };
    (0..count).flat_map(family).collect()
}

#[test]
fn random_keys_are_compared_by_what_they_refer_to() {
    for (seed, count) in (0..20).zip([2, 3, 40].into_iter().cycle()) {
        let mut pattern = outcome(&families(3 * seed, count));
        assert!(pattern.learn_noise(&outcome(&families(3 * seed + 1, count))));
        let mut rows = families(3 * seed + 2, count);
        assert!(matches(&pattern, &outcome(&rows), &BTreeSet::new()));

        rows[4] = format!("child|k{:031x}|{}", 0, &rows[0]["parent|".len()..]);
        let found = outcome(&rows);
        assert!(!matches(&pattern, &found, &BTreeSet::new()));
        assert!(!differences(&pattern, &found, &BTreeSet::new()).is_empty());
    }
}

#[test]
fn any_text_is_its_atoms_in_a_row() {
    let mut random = fastrand::Rng::with_seed(1);
    let pieces = [
        "é",
        "1",
        "12:30",
        "2027-01-04",
        " ",
        "T",
        "\"",
        "-",
        "漢",
        "713000001",
        "{",
    ];
    for _ in 0..2000 {
        let text: String = (0..random.usize(..8))
            .map(|_| random.choice(pieces).unwrap())
            .collect();
        assert_eq!(atoms::split(Some(&text)).concat(), text);
        let rows = [format!("t|{text}")];
        let mut pattern = outcome(&rows);
        pattern.learn_ids(&outcome(&rows));
        assert!(pattern.learn_noise(&outcome(&[format!("t|{text}x")])));
    }
}
