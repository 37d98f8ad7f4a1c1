//! `guards(all)` finds the protections by itself, and names those that the test does not need.

use race_runtime::{Explore, Failure, Summary};

use super::*;

const CLAIMS: &str = "
    CREATE TABLE claims (id int, name int, other int);
    CREATE UNIQUE INDEX once ON claims (name);
    CREATE UNIQUE INDEX never_met ON claims (other)";

/// Two actors that each withdraw, and then send `more`. `#` is the actor's number.
fn verdict(more: &'static [&'static str]) -> Result<Summary, Failure> {
    let test = bank()
        .schema(CLAIMS)
        .explore(Explore::default().preemptions(1).schedules(1))
        .linearizable()
        .ignore("claims")
        .guard_all();
    test.try_run(async |race| {
        for name in ["1", "2"] {
            race.spawn(name, async move |db| {
                for sql in more {
                    let _ = db
                        .execute(AssertSqlSafe(spelt(sql).replace('#', name)))
                        .await;
                }
                withdraw(&db, LOCK_1, 70).await
            });
        }
    })
}

#[test]
fn it_passes_if_each_is_needed_and_says_which_they_were() {
    let summary = verdict(&[]).unwrap().to_string().replace('\n', " ");
    assert!(
        summary.contains(&format!("`FOR UPDATE` in `{LOCK_1}`")),
        "{summary}"
    );
}

#[test]
fn it_names_each_that_is_not_needed_and_no_other() {
    let failure = verdict(&[
        "SELECT n FROM log FOR UPDATE",
        "SELECT n FROM log FOR SHARE",
        "INSERT INTO claims VALUES (#, 7, #)",
    ]);
    let expected = format!(
        "the test does not need 3 protections that it met, and passes without each:
- `FOR UPDATE` in `SELECT n FROM log FOR UPDATE`
- `FOR SHARE` in `SELECT n FROM log FOR SHARE`
- `once` on table `{}claims`",
        if ENGINE == "postgres" { "public." } else { "" }
    );
    assert_eq!(failure.unwrap_err().message(), spelt(&expected));
}

#[test]
fn a_unique_rule_that_only_makes_a_statement_wait_is_met_too() {
    let claim = if ENGINE == "postgres" {
        "INSERT INTO claims SELECT 0, 7, NULL WHERE NOT EXISTS (SELECT 1 FROM claims) ON CONFLICT DO NOTHING"
    } else {
        "INSERT IGNORE INTO claims VALUES (0, 7, NULL)"
    };
    let summary = bank()
        .schema(CLAIMS)
        .explore(Explore::default())
        .guard_all()
        .try_run(async |race| {
            let [a, b] = ["a", "b"].map(|name| script(&race, name, &[claim]));
            tokio::try_join!(a, b).unwrap();
            assert_eq!(number(race.pool(), "SELECT count(*) FROM claims").await, 1);
        });
    let summary = summary.unwrap().to_string();
    assert!(
        summary.contains("`once`") && !summary.contains("never_met"),
        "{summary}"
    );
}

#[test]
fn lock_functions_and_isolation_levels_are_protections() {
    let verdict = bank().linearizable().guard_all().try_run(async |race| {
        for name in ["a", "b"] {
            script(
                &race,
                name,
                &[
                    LOCK,
                    super::super::reduction::BEGINS[1],
                    ADD_1,
                    "COMMIT",
                    UNLOCK,
                ],
            );
        }
    });
    fails_saying(
        verdict,
        &[&format!("- `{LOCK_FUNCTION}` in"), "- `SERIALIZABLE` in"],
    );
}

#[race_test(migrations = false, schema = BANK, guards(all))]
async fn it_works_in_an_order_that_is_written_by_hand(race: Race<Db>) {
    let holder = race.hold("holder", ADD_1).await;
    let reader = race.spawn("reader", async |db| number(&db, LOCK_1).await);
    race.observer().blocked(&reader).by(&holder).await;
}

#[test]
fn meeting_no_protection_is_an_error() {
    let verdict = bank()
        .guard_all()
        .try_run(async |race| script(&race, "a", &[ADD_1]).await);
    fails_saying(verdict, &["`guards(all)` found no protection"]);
}
