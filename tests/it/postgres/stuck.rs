//! Waits that only PostgreSQL's clients have.

use futures::StreamExt;
use race_runtime::Explore;
use sqlx::postgres::{PgListener, PgPoolCopyExt};

use super::both::stuck::{is_stuck, patient};
use super::both::*;

#[test]
fn a_notification_that_came_before_its_listener() {
    let verdict = patient().explore(Explore::default()).try_run(async |race| {
        let listener = race.spawn("listener", async |db| {
            let mut listener = PgListener::connect_with(&db).await?;
            listener.listen("jobs").await?;
            listener.recv().await.map(drop)
        });
        tokio::try_join!(listener, script(&race, "notifier", &["NOTIFY jobs"])).map(drop)
    });
    is_stuck(
        verdict,
        &["`listener` is listening for a notification", "RACE_REPLAY="],
    );
}

#[test]
fn a_notification_is_waited_for_by_a_driver_with_a_task_of_its_own() {
    patient().run(async |race| {
        let actor = race.actor("listener");
        let url = actor.url();
        let listening = race.gate("listening");
        let own = listening.clone();
        let listener = actor.spawn(async move |_| {
            let (client, mut connection) = tokio_postgres::connect(&url, tokio_postgres::NoTls)
                .await
                .unwrap();
            let heard = tokio::spawn(async move {
                futures::stream::poll_fn(|cx| connection.poll_message(cx))
                    .next()
                    .await
            });
            client.batch_execute("LISTEN jobs").await.unwrap();
            own.open();
            heard.await.unwrap().is_some()
        });
        listening.opened_by(&listener).await;
        // The server tells the listener some time after it has answered this.
        run(race.pool(), "NOTIFY jobs").await;
        assert!(listener.await);
    });
}

#[test]
fn a_query_while_a_copy_is_open_is_no_hang() {
    bank().explore(Explore::all()).run(async |race| {
        let importer = race.spawn("importer", async |db| {
            let mut copy = db.copy_in_raw("COPY log FROM STDIN").await?;
            copy.send(
                format!(
                    "{}\n",
                    number(&db, "SELECT balance FROM accounts WHERE id = 1").await
                )
                .into_bytes(),
            )
            .await?;
            copy.finish().await
        });
        let payer = script(&race, "payer", &["UPDATE accounts SET balance = 0"]);
        assert_eq!(tokio::try_join!(importer, payer).unwrap().0, 1);
    });
}
