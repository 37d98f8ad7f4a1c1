use super::text::width;
use super::*;
use crate::ids::ActorId;
use crate::timeline::{Action, Column, Params, Reply};

fn story(actors: &[&str], events: usize, sql: &str) -> Story {
    let mut story = Story {
        cast: Cast(actors.iter().map(ToString::to_string).collect()),
        ..Story::default()
    };
    for n in 0..events {
        let params = Params {
            decode: Some(|bytes, _| vec![String::from_utf8_lossy(bytes).into()]),
            bytes: sql.into(),
            ..Params::default()
        };
        let event = story.timeline.statement(
            Column::of(ActorId::new(n % actors.len())),
            &sql.into(),
            params,
            None,
        );
        if let Some(Action::Statement { reply, .. }) = story.timeline.action(event) {
            *reply = Some(Reply {
                rows: Some(n as u64),
                ..Reply::default()
            });
        }
    }
    story
}

#[test]
fn a_long_run_loses_its_middle_and_keeps_its_numbers() {
    let table = table(&story(&["a", "b"], 5000, "TABLE t"), 120);
    assert_eq!(table.lines().count(), 62);
    assert!(
        table.contains("⋮ 4940 more events") && table.contains("\n 5000 "),
        "{table}"
    );
}

#[test]
fn many_actors_get_a_row_each() {
    insta::assert_snapshot!(table(
        &story(&["a", "b", "c", "d", "the fifth"], 6, "TABLE t"),
        60
    ));
}

#[test]
fn hostile_text_stays_text() {
    let text = "\x1b[2J世界\u{202e}\r\0";
    let fault = Fault::expectation(format!("`{text}` failed")).advise(text);
    insta::assert_snapshot!(render(&fault, &story(&[text, "b"], 2, text), &[], 120));
}

#[test]
fn every_report_fits_its_width() {
    let mut random = fastrand::Rng::with_seed(4);
    let pieces = [
        "a",
        "word ",
        "世界",
        "\n",
        "\t",
        "\x1b",
        "é",
        "e\u{301}",
        "❤\u{fe0f}",
        "xxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxx",
    ];
    for _ in 0..200 {
        let actors = random.usize(1..8);
        let events = random.usize(..12);
        let mut text = || {
            (0..random.usize(..60))
                .map(|_| random.choice(pieces).unwrap())
                .collect::<String>()
        };
        let names: Vec<_> = (0..actors).map(|_| text()).collect();
        let story = Story {
            standing: vec![Standing::AtGate {
                actor: ActorId::BODY,
                gate: text().into(),
            }],
            ..story(
                &names.iter().map(String::as_str).collect::<Vec<_>>(),
                events,
                &text(),
            )
        };
        let fault = Fault {
            place: Some("tests/a.rs:1".into()),
            ..Fault::expectation(text()).advise(text())
        };
        let columns = random.usize(60..200);
        let report = render(&fault, &story, &[], columns);
        assert!(
            report
                .lines()
                .all(|line| width(line) <= columns && !line.contains(char::is_control)),
            "{report}"
        );
    }
}
