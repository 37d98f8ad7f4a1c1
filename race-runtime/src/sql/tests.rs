use sqlparser::dialect::{Dialect, MySqlDialect, PostgreSqlDialect};
use sqlparser::tokenizer::{Token as Theirs, Tokenizer};

use super::*;

pub(crate) const DOLLARS: Syntax = Syntax {
    dollars: true,
    backslashes: false,
    backticks: false,
    hash_comments: false,
};
pub(crate) const BACKTICKS: Syntax = Syntax {
    dollars: false,
    backslashes: true,
    backticks: true,
    hash_comments: true,
};

/// Pieces that hold `bait` where it is not code, and pieces of plain code.
pub(crate) fn decoys(syntax: Syntax, bait: &str) -> Vec<String> {
    let shared = [
        "'~'",
        "'it''s ~'",
        "/* ~ */",
        "-- ~\n",
        "-- '\r\n",
        "(SELECT 1, (2))",
        "é世界",
        "t.n",
        "12",
        "a + b",
        "''",
    ];
    let own: &[_] = if syntax.dollars {
        &[
            "$$~$$",
            "$a$ $$ ~ ' $a$",
            "E'\\' ~'",
            "'\\'",
            "\"~\"",
            "\"a\"\"~\"",
            "/* /* ~ */ ~ */",
            "$1",
            "$12",
            "a$b",
        ]
    } else {
        &[
            "'\\' ~'",
            "\"~\\\"\"",
            "`~`",
            "`a``~`",
            "# ~\n",
            "?",
            "'\\\\'",
        ]
    };
    shared
        .iter()
        .chain(own)
        .map(|piece| piece.replace('~', bait))
        .collect()
}

pub(crate) fn jumble(random: &mut fastrand::Rng, pieces: &[String]) -> String {
    (0..random.usize(..8))
        .map(|_| format!(" {} ", random.choice(pieces).unwrap()))
        .collect()
}

#[test]
fn the_lexer_agrees_with_sqlparser() {
    let dialects: [(_, &dyn Dialect); 2] = [
        (DOLLARS, &PostgreSqlDialect {}),
        (BACKTICKS, &MySqlDialect {}),
    ];
    for (syntax, dialect) in dialects {
        let mut random = fastrand::Rng::with_seed(1);
        let pieces = decoys(syntax, "FOR UPDATE");
        for _ in 0..2000 {
            let sql = jumble(&mut random, &pieces);
            let kind = |token: Theirs| match token {
                Theirs::Whitespace(_) => None,
                Theirs::Word(word) => Some(if word.quote_style.is_some() {
                    Kind::Quoted
                } else {
                    Kind::Word
                }),
                Theirs::Number(..) => Some(Kind::Number),
                Theirs::Placeholder(_) => Some(Kind::Param),
                Theirs::LParen | Theirs::RParen | Theirs::Comma | Theirs::Period | Theirs::Plus => {
                    Some(Kind::Symbol)
                }
                _ => Some(Kind::Text),
            };
            let theirs: Vec<_> = Tokenizer::new(dialect, &sql)
                .tokenize()
                .unwrap()
                .into_iter()
                .filter_map(kind)
                .collect();
            assert_eq!(
                syntax.lex(&sql).map(|token| token.kind).collect::<Vec<_>>(),
                theirs,
                "{sql}"
            );
        }
    }
}

#[test]
fn no_text_makes_anything_panic() {
    let mut random = fastrand::Rng::with_seed(2);
    let pieces = [
        "'", "\"", "`", "$", "$a$", "\\", "/*", "*/", "/*!", "--", "#", "\n", "e", "é", "(", ")",
        ";", "f", ",", "1", ".", "CREATE ", " ",
    ];
    for _ in 0..20_000 {
        let sql: String = (0..random.usize(..10))
            .map(|_| random.choice(pieces).unwrap())
            .collect();
        for syntax in [DOLLARS, BACKTICKS] {
            let tokens = syntax.tokens(&sql);
            assert!(
                tokens.windows(2).all(|pair| pair[0].end() <= pair[1].start),
                "{sql}"
            );
            assert!(statements(&tokens).len() + calls(&tokens, &["f"]).len() <= 2 * tokens.len());
            assert!(
                tokens
                    .iter()
                    .all(|token| token.matches(token) || token.name().is_none())
            );
        }
    }
}

#[test]
fn a_pattern_matches_tokens_and_not_text() {
    let has = |sql, pattern| !find(&DOLLARS.tokens(sql), &DOLLARS.tokens(pattern)).is_empty();
    assert!(has(
        "update\r\n\"Accounts\"/**/set a=$1",
        "UPDATE accounts SET a = $1"
    ));
    assert!(!has("BEGIN ISOLATION LEVEL READ COMMITTED", "COMMIT"));
    assert!(!has("SELECT 'COMMIT' -- COMMIT", "COMMIT"));
    assert!(!has("SELECT 'A'", "SELECT 'a'"));
}

#[test]
fn a_routines_body_stays_one_statement() {
    let count = |sql| statements(&BACKTICKS.tokens(sql)).len();
    assert_eq!(
        count(
            "CREATE PROCEDURE p() BEGIN IF a THEN DO 1; END IF; CASE a WHEN 1 THEN DO 2; END CASE; \
             END; DO 3"
        ),
        2
    );
    assert_eq!(
        count(
            "CREATE TABLE t (begin int); CREATE VIEW v AS SELECT begin FROM t; BEGIN; \
             /*!40000 USE x */;;"
        ),
        4
    );
}

#[test]
fn a_shape_ignores_values() {
    assert_eq!(
        shape("INSERT INTO t VALUES (-1, 'a')", DOLLARS),
        shape("insert into t values(22,'b')", DOLLARS)
    );
    assert_ne!(
        shape("SELECT n FROM t", DOLLARS),
        shape("SELECT n FROM t FOR UPDATE", DOLLARS)
    );
}
