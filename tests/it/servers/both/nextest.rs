//! Under nextest, each test's process leaves its connections to the next.

use super::*;

pub fn connections_pass_from_process_to_process(server: &Server) {
    let (project, url) = (project(), server.user("heir"));
    project.write("migrations/1_log.sql", "CREATE TABLE log (n int)");
    let start = |url: &str, query: &str| {
        project.start("ask", &[(URL, url), ("NEXTEST", "1"), ("QUERY", query)])
    };
    let ask = |query: &str| start(&url, query).passes().says("answer");

    // They are kept for a moment only, which a busy machine can miss.
    let write_and_see = format!(
        "INSERT INTO log VALUES (1); SELECT concat(({CONNECTION_ID}), ' ', count(*)) FROM log"
    );
    let mut last = String::new();
    wait_until("a process has the connection of the one before", || {
        let answer = ask(&write_and_see);
        assert!(answer.ends_with(" 1"), "{answer}");
        std::mem::replace(&mut last, answer.clone()) == answer
    });
    start(&url.replace(PASSWORD, "wrong"), "SELECT 1")
        .fails()
        .saying(&["Check the user and password"]);
    for _ in 0..2 {
        assert_eq!(
            ask("CREATE TABLE more AS SELECT 7 AS n; SELECT n FROM more"),
            "7"
        );
    }
    ask(&write_and_see);
    wait_until("nothing is left", || {
        server.sessions("heir").is_empty() && project.leftovers().is_empty()
    });
}
