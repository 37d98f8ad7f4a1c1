//! What a test process reads from its variables, `.env` and `sqlx.toml`.

use super::*;

pub const CHECKS: &[fn(&Server)] = &[
    dotenv,
    which_url_wins,
    timeout,
    trace,
    backtrace,
    doubt,
    deadlock,
    jobs,
    audit,
    keep,
    replay,
    sqlx_toml,
];

fn dotenv(server: &Server) {
    let (project, url, other) = (project(), server.user("dotenv"), server.url("nobody"));
    let passes = |content: &[u8]| {
        project.write("../.env", content);
        assert_eq!(project.start("race", &[]).passes().says("user"), "dotenv");
    };
    passes(format!("DATABASE_URL={url}").as_bytes());
    passes(format!("\u{feff}DATABASE_URL=\"{url}\"\r\nOTHER=1\r\n").as_bytes());
    passes(format!("# A comment\r\n\r\nexport DATABASE_URL='{url}' # Another\r\n").as_bytes());
    passes(
        format!(
            "SECRET={PASSWORD}\r\nDATABASE_URL={}\r\n",
            url.replace(PASSWORD, "${SECRET}")
        )
        .as_bytes(),
    );
    passes(format!("DATABASE_URL={url}\nDATABASE_URL={other}\n").as_bytes());
    passes(&[b"# caf\xe9\nAPP_NAME=My App\nDATABASE_URL=", url.as_bytes()].concat());

    let utf16: Vec<u8> = format!("DATABASE_URL={url}")
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    for (content, why) in [
        (
            format!("A=1\nDATABASE_URL=\"{url}\n").into_bytes(),
            "DATABASE_URL on line 2",
        ),
        (
            format!("A=it's\n\nDATABASE_URL={url}\n").into_bytes(),
            "DATABASE_URL on line 3",
        ),
        (utf16, "not UTF-8"),
    ] {
        project.write("../.env", content);
        assert!(
            !project
                .start("race", &[])
                .fails()
                .saying(&[".env", why])
                .contains(PASSWORD)
        );
    }
}

fn which_url_wins(server: &Server) {
    let (project, url, other) = (project(), server.user("winner"), server.url("nobody"));
    project.write(".env", format!("DATABASE_URL={other}"));
    for environment in [
        &[("DATABASE_URL", &*url)][..],
        &[("DATABASE_URL", &other), (URL, &url)],
    ] {
        assert_eq!(
            project.start("race", environment).passes().says("user"),
            "winner"
        );
    }
    let misspelt = url.replacen("://", "x://", 1);
    project
        .start("race", &[("DATABASE_URL", &misspelt)])
        .fails()
        .saying(&["DATABASE_URL is not a"]);
}

fn timeout(server: &Server) {
    let (project, url) = (project(), server.user("hasty"));
    let start = |value| project.start("hang", &[(URL, &url), ("RACE_TIMEOUT", value)]);
    start("200ms").fails().saying(&["timed out after 200ms"]);
    for value in ["60", "soon", "0s", "-1s"] {
        start(value)
            .fails()
            .saying(&[&format!("RACE_TIMEOUT is `{value}`"), "RACE_TIMEOUT=60s"]);
    }
    project
        .start(
            "race",
            &[(URL, &url), ("RACE_TIMEOUT", "500000000000years")],
        )
        .passes();
}

fn trace(server: &Server) {
    let (project, url) = (project(), server.user("traced"));
    let start = |value| project.start("race", &[(URL, &url), ("RACE_TRACE", value)]);
    start("1")
        .passes()
        .saying(&["run 1 of it::child passed", "alice", "UPDATE"]);
    assert!(!start("0").passes().output().contains("alice"));
}

fn backtrace(server: &Server) {
    let project = project();
    let url = server.user("panicky");
    let start = |value| project.start("panic", &[(URL, &url), ("RUST_BACKTRACE", value)]);
    start("1")
        .fails()
        .saying(&["`job` panicked: no luck", "give_up_deep_down"]);
    assert!(!start("0").fails().output().contains("give_up_deep_down"));
}

fn doubt(server: &Server) {
    let project = project();
    let mut child = project.start("doubt", &[(URL, &server.user("doubtful"))]);
    let line = child.passes().says("race-test: it::child");
    assert_eq!(
        line,
        "passed, but may have missed orders: a task was cancelled while it waited for a stub's \
         answer"
    );
}

fn deadlock(server: &Server) {
    let project = project();
    let mut child = project.start("crossed", &[(URL, &server.user("crossed"))]);
    let said = "race-test: it::child: passed, but in some order a statement deadlocked";
    child.passes().saying(&[said]);
}

fn jobs(server: &Server) {
    let (project, url) = (project(), server.user("crew"));
    let start = |value| project.start("jobs", &[(URL, &url), ("RACE_JOBS", value)]);
    assert_eq!(start("1").passes().says("threads"), "1");
    assert_ne!(start("2").passes().says("threads"), "1");
    for value in ["0", "many", "257"] {
        start(value).fails().saying(&["RACE_JOBS", value]);
    }
}

fn audit(server: &Server) {
    let (project, url) = (project(), server.user("auditor"));
    let start = |part, folder| {
        let folder = project.path(folder).display().to_string();
        let variables = [
            (URL, &*url),
            ("RACE_AUDIT", "1"),
            ("RACE_REPORT_DIR", &folder),
        ];
        project.start(part, &variables)
    };
    let read = |name: &str| std::fs::read_to_string(project.path("audit").join(name)).unwrap();
    let stale =
        r#"{"records": [{"test": "gone", "binary": "/no/such/test", "list": "needed_by"}]}"#;
    project.write("audit/audit.json", stale);

    for mut child in [start("needs", "audit"), start("spare", "audit")] {
        child.passes();
    }
    let expected = format!(
        "# Audit of locks

The tests met 2 protections. Each was removed in turn, and no test noticed for 1 of them.

## Needed by no test

- `FOR SHARE` in statement `` SELECT '`<b>' FROM log FOR SHARE ``
  - met, but not needed, by `needs`, `spare`

## Needed

- `FOR UPDATE` in statement `{LOCK}`
  - needed by `needs`
  - met, but not needed, by `spare`
"
    );
    assert_eq!(read("audit.md"), expected);
    let json = read("audit.json");
    assert!(
        json.contains("\"needed_by\": []") && !json.contains("gone"),
        "{json}"
    );

    project.write("file", "");
    start("needs", "file/audit")
        .passes()
        .saying(&["is left out of the audit: cannot write in"]);
}

fn keep(server: &Server) {
    let (project, url) = (project(), server.user("keeper"));
    let mut failed = project.start("fail", &[(URL, &url), ("RACE_KEEP", "1")]);
    let kept = failed.fails().says("database");
    let output = failed.saying(&["kept for an hour"]);
    assert!(
        output
            .split_once("kept for an hour")
            .unwrap()
            .1
            .contains(&kept)
            && !output.contains(PASSWORD),
        "{output}"
    );
    assert_ne!(
        project
            .start("race", &[(URL, &url)])
            .passes()
            .says("database"),
        kept
    );
    assert_eq!(server.sql_in(&kept, "SELECT n FROM log"), ["42"]);
}

fn replay(server: &Server) {
    let (project, url) = (project(), server.user("replayer"));
    let output = project
        .start("explore", &[(URL, &url)])
        .fails()
        .saying(&["RACE_REPLAY="]);
    let token = output
        .split_once("RACE_REPLAY=")
        .unwrap()
        .1
        .split(' ')
        .next()
        .unwrap();
    let start = |token| {
        project.start(
            "explore",
            &[(URL, &url), ("RACE_REPLAY", token), ("RACE_TRACE", "1")],
        )
    };
    let again = start(token).fails().saying(&["left: \"100\"", token]);
    assert!(!again.contains("of it::child passed"), "{again}");
    start("nonsense").fails().saying(&["is not a replay token"]);
}

fn sqlx_toml(server: &Server) {
    let (project, url) = (project(), server.user("configured"));
    let start = |query: &str| project.start("ask", &[(URL, &url), ("QUERY", query)]);
    let config = "[common]\r\ndatabase-url-var = 'UNUSED'\r\n[migrate]\r\nmigrations-dir = 'db/my \
         steps'\r\n\
                  table-name = 'versions'\r\nignored-chars = [' ', \
                  \"\\r\"]\r\nunrecognized-sql-files = 'ignore'\r\n\
                  [migrate.defaults]\r\nmigration-type = 'simple'\r\n";
    project.write("sqlx.toml", config);
    start("SELECT 1")
        .fails()
        .saying(&["cannot read the migrations in", "my steps"]);

    project.write("migrations/1_unused.sql", "not SQL");
    project.write("db/my steps/notes.sql", "not SQL");
    let checksums = ["a b", "ab"].map(|word| {
        project.write(
            "db/my steps/1_words.sql",
            format!("CREATE TABLE words AS SELECT '{word}' AS word"),
        );
        let answer = start(&format!(
            "SELECT concat(word, '/', {CHECKSUM}) FROM words, versions"
        ))
        .passes()
        .says("answer");
        answer
            .strip_prefix(word)
            .expect("the database is from the other file")
            .to_owned()
    });
    assert_eq!(checksums[0], checksums[1]);

    for (content, why) in [
        ("\n[migrate", "line 2"),
        ("migrate = 1", "line 1: `migrate` must be a table"),
        (
            "[migrate]\ntable-name = 3",
            "line 2: `table-name` must be a string",
        ),
        (
            "[migrate]\ncreate-schemas = 'app'",
            "must be a list of strings",
        ),
        (
            "[migrate]\nignored-chars = ['ab']",
            "must be a list of single characters",
        ),
    ] {
        project.write("sqlx.toml", content);
        start("SELECT 1").fails().saying(&["sqlx.toml", why]);
    }
}
