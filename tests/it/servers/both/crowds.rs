//! More tests than a server has room for, and a server that goes away.

use std::time::Duration;

use super::*;

#[test]
fn a_small_server() {
    in_turn(
        &Server::start_with(None, &["--max-connections=30"]),
        &[
            |server| forty_at_once(&server.user("many")),
            |server| forty_at_once(&limited(server, "few")),
            waiting_for_a_turn_is_not_timed,
            |server| in_turn(server, alone::AT_THE_LIMIT),
            connections_stay_flat,
            tls_that_is_not_offered,
            a_restart_fails_one_test,
        ],
    );
}

/// A user with connections enough for one test at a time.
pub fn limited(server: &Server, name: &str) -> String {
    let url = server.user(name);
    server.sql(&LIMIT_USER.replace("{}", name));
    url
}

fn forty_at_once(url: &str) {
    let check: fn(&String) = |url| bank(url).run(async |race| contend(&race).await);
    together(&url.to_owned(), &[check; 40]);
}

fn waiting_for_a_turn_is_not_timed(server: &Server) {
    let (url, timeout) = (limited(server, "patient"), Duration::from_secs(3));
    let (waiter, (asks, has_asked)) = (std::cell::OnceCell::new(), std::sync::mpsc::channel());
    bank(&url).run(async |_| {
        let (test, asks) = (bank(&url).timeout(timeout), asks.clone());
        let waiter = waiter.get_or_init(|| {
            std::thread::spawn(move || (asks.send(()), test.try_run(async |_| ())).1)
        });
        has_asked.recv().unwrap();
        // The time itself is what is tested: more of it than the waiter's timeout allows.
        tokio::time::sleep(timeout + Duration::from_millis(500)).await;
        assert!(!waiter.is_finished());
    });
    waiter.into_inner().unwrap().join().unwrap().unwrap();
}

fn connections_stay_flat(server: &Server) {
    let url = server.user("steady");
    for n in 0..500 {
        bank(&url)
            .schema(format!("SELECT {}", n / 100))
            .run(async |race| match n % 25 {
                0 => contend(&race).await,
                _ => assert_eq!(
                    race.spawn("reader", async |db| text(&db, BALANCE).await)
                        .await,
                    "100"
                ),
            });
        if n % 50 == 49 {
            let open = server.sessions("steady").len();
            assert!(open <= 20, "{open} connections after {n} tests");
        }
    }
    wait_until("an idle process holds no connection", || {
        server.sessions("steady").is_empty()
    });
}

fn tls_that_is_not_offered(server: &Server) {
    server.user("plain");
    refused(
        &server.url_at("plain", "127.0.0.1", REQUIRE),
        &["the server does not offer it", "Turn TLS on"],
    );
    assert!(!works(&server.url_at("plain", "127.0.0.1", "")));
}

fn a_restart_fails_one_test(server: &Server) {
    let url = server.user("unlucky");
    // An application that shrugs errors off must not turn the restart into a pass.
    let verdict = bank(&url).try_run(async |race| {
        let holder = race.hold("holder", LOCK).await;
        let payer = race.spawn("payer", async |db| db.execute(DEPOSIT).await.is_ok());
        race.observer().blocked(&payer).by(&holder).await;
        server.restart(None, &[]);
        let _ = (holder.commit().await, payer.await);
    });
    fails_saying(
        verdict,
        &["the connection to the server was lost", "restarted"],
    );
    works(&url);
}
