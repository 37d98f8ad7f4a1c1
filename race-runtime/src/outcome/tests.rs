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

fn learnt(first: &[&str], again: &[&str]) -> Pattern {
    let mut pattern = outcome(first);
    let layout = Layout {
        columns: Vec::new(),
        key: vec![0],
    };
    pattern.outcome.layouts.insert("keyed".into(), layout);
    assert!(pattern.learn_noise(&outcome(again)));
    pattern
}

#[test]
fn rows_under_random_keys_are_told_apart_by_their_times_and_words() {
    let pattern = learnt(
        &["t|aaaaaaaaaaaa|10:00:00", "t|bbbbbbbbbbbb|11:00:00"],
        &["t|cccccccccccc|11:00:00", "t|dddddddddddd|10:00:00"],
    );
    let with = |row| fits(&pattern, &[row, "t|ffffffffffff|10:00:00"]);
    assert!(with("t|eeeeeeeeeeee|11:00:00"));
    assert!(!with("t|eeeeeeeeeeee|10:00:00"));
}

#[test]
fn values_that_only_change_places_still_count() {
    let pattern = learnt(&["t|[100, 200, 5]"], &["t|[200, 100, 5]"]);
    assert!(fits(&pattern, &["t|[5, 200, 100]"]));
    assert!(!fits(&pattern, &["t|[100, 230, 5]"]));
}

#[test]
fn maps_are_sorted_and_nothing_else_is() {
    for (debug, sorted) in [
        ("Ok({2: [9, 1], 1: {7, 3}})", "Ok({1: {3, 7}, 2: [9, 1]})"),
        ("A { z: 1, b: {} }", "A { z: 1, b: {} }"),
        (r#"{"é\", {b, a}", "a"}"#, r#"{"a", "é\", {b, a}"}"#),
        ("{b, a} ']'", "{b, a} ']'"),
    ] {
        assert_eq!(sort_maps(debug), sorted);
    }
}

#[test]
fn the_rest_of_a_word_with_an_id_counts_and_a_hash_of_an_id_does_not() {
    let mut pattern = outcome(&["order|1|ann|000001|aaaaaaaaaaaa", "out|/v2/orders/1/ship"]);
    pattern.learn_ids(&outcome(&[
        "order|713000001|ann|713000|bbbbbbbbbbbb",
        "out|/v2/orders/713000001/ship",
    ]));
    let with = |path| fits(&pattern, &["order|2|ann|000002|cccccccccccc", path]);
    assert!(with("out|/v2/orders/2/ship"));
    assert!(!with("out|/v2/orders/2/hold"));
    assert!(!with("out|/v2/orders/1/ship"));
}

#[test]
fn a_random_number_that_is_a_key_is_compared_by_what_it_refers_to() {
    let pattern = learnt(
        &["keyed|111111|a", "keyed|222222|b", "line|111111"],
        &["keyed|444444|a", "keyed|333333|b", "line|444444"],
    );
    let with = |line| fits(&pattern, &["keyed|555555|a", "keyed|666666|b", line]);
    assert!(with("line|555555") && !with("line|666666"));
}

#[test]
fn a_time_in_a_blob_does_not_hide_the_rest() {
    let blob = |count: u8, time: u16| format!("t|\\x{count:02x}{}{time:04x}", "ab".repeat(40));
    let pattern = learnt(&[&blob(2, 0x0102)], &[&blob(2, 0x0304)]);
    assert!(fits(&pattern, &[&blob(2, 0x0506)]) && !fits(&pattern, &[&blob(1, 0x0506)]));
}
