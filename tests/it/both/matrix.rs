//! Each way to connect, crossed with each thing that code does between two statements.

use std::io::{BufRead, BufReader, Write};
use std::net::{SocketAddr, TcpListener};
use std::sync::{Arc, LazyLock};

use futures::FutureExt;
use race_runtime::{Explore, Task};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::{Mutex, Notify};
use tokio::time::{sleep, timeout};

use super::*;

#[derive(Clone, Copy)]
enum Way {
    OwnPool,
    SharedPool,
    UrlWithSqlx,
    UrlWithOtherDriver,
}

#[derive(Clone, Copy, PartialEq)]
enum Between {
    Nothing,
    LongSleep,
    SpawnBlocking,
    SlowHttp,
    Mutex,
    NestedSpawn,
    BoundedRetry,
    LookUps,
}

fn of_pool(pool: Pool) -> Client {
    Arc::new(move |sql| {
        let pool = pool.clone();
        async move {
            sqlx::query_scalar(AssertSqlSafe(sql))
                .fetch_optional(&pool)
                .await
                .unwrap()
        }
        .boxed()
    })
}

/// A server on a thread of its own, which takes its time.
static SLOW_SERVER: LazyLock<SocketAddr> = LazyLock::new(|| {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            std::thread::spawn(move || {
                BufReader::new(&stream)
                    .lines()
                    .map_while(Result::ok)
                    .find(String::is_empty);
                std::thread::sleep(Duration::from_millis(15));
                let _ = stream.write_all(b"HTTP/1.1 204 No Content\r\n\r\n");
            });
        }
    });
    address
});

pub async fn call_slow_server() {
    let mut stream = tokio::net::TcpStream::connect(*SLOW_SERVER).await.unwrap();
    stream.write_all(b"GET / HTTP/1.1\r\n\r\n").await.unwrap();
    let mut response = String::new();
    stream.read_to_string(&mut response).await.unwrap();
    assert!(response.contains("204"));
}

async fn look_up(client: &Client, n: u32) -> Option<i64> {
    client(format!("SELECT n FROM log WHERE n = {n}")).await
}

#[derive(Default)]
struct Shared {
    mutex: Mutex<()>,
    /// Lets the second request start, late in the first one's look-ups. From their start it would
    /// have 20,000 orders.
    late: Notify,
}

async fn do_between(between: Between, client: &Client, shared: &Shared) {
    match between {
        Between::Nothing => {}
        Between::LongSleep => sleep(Duration::from_secs(3600)).await,
        Between::SpawnBlocking => {
            tokio::task::spawn_blocking(|| std::thread::sleep(Duration::from_millis(5)))
                .await
                .unwrap();
        }
        Between::SlowHttp => timeout(Duration::from_secs(20), call_slow_server())
            .await
            .unwrap(),
        Between::Mutex => {
            let _guard = shared.mutex.lock().await;
            look_up(client, 1).await;
        }
        Between::NestedSpawn => {
            let client = client.clone();
            let inner = async move {
                sleep(Duration::from_secs(30)).await;
                look_up(&client, 1).await
            };
            tokio::spawn(async { tokio::spawn(inner).await })
                .await
                .unwrap()
                .unwrap();
        }
        Between::BoundedRetry => {
            for attempt in 0..2 {
                if look_up(client, 1).await.is_none() {
                    sleep(Duration::from_secs(30 << attempt)).await;
                }
            }
        }
        Between::LookUps => {
            for n in 0..200 {
                if n == 198 {
                    shared.late.notify_one();
                }
                look_up(client, n).await;
            }
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Code {
    LosesUpdates,
    Fixed,
}

#[derive(Clone, Copy)]
struct Cell {
    way: Way,
    between: Between,
    code: Code,
}

fn request(race: &Race<Db>, name: &str, cell: Cell, shared: &Arc<Shared>) -> Task<()> {
    let actor = race.actor(name);
    let shared_pool = race.pool().clone();
    let url = matches!(cell.way, Way::UrlWithSqlx | Way::UrlWithOtherDriver).then(|| actor.url());
    let shared = shared.clone();
    actor.spawn(async move |own_pool| {
        let client = match cell.way {
            Way::OwnPool => of_pool(own_pool),
            Way::SharedPool => of_pool(shared_pool),
            Way::UrlWithSqlx => of_pool(Pool::connect(&url.unwrap()).await.unwrap()),
            Way::UrlWithOtherDriver => other_driver(&url.unwrap()).await,
        };
        let balance = client(READ_1.into()).await.unwrap();
        do_between(cell.between, &client, &shared).await;
        let write = match cell.code {
            Code::LosesUpdates => {
                format!("UPDATE accounts SET balance = {} WHERE id = 1", balance + 1)
            }
            Code::Fixed => ADD_1.into(),
        };
        client(write).await;
    })
}

/// The verdict, with its label, its count of runs and its token.
fn explore(cell: Cell) -> Result<String, String> {
    let verdict = bank().explore(Explore::all()).try_run(async |race| {
        let shared = Arc::<Shared>::default();
        let first = request(&race, "first", cell, &shared);
        let mut rival = cell;
        if cell.between == Between::LookUps {
            shared.late.notified().await;
        }
        if matches!(cell.between, Between::LookUps | Between::BoundedRetry) {
            rival.between = Between::Nothing;
        }
        tokio::join!(first, request(&race, "second", rival, &shared));
        assert_eq!(number(race.pool(), READ_1).await, 102, "an update was lost");
    });
    match verdict {
        Ok(summary) => Ok(summary.to_string()),
        Err(failure) => Err(format!(
            "{} in run {}, as {:?}",
            failure.message(),
            failure.runs(),
            failure.replay()
        )),
    }
}

fn check(way: Way, between: Between) {
    let buggy = Cell {
        way,
        between,
        code: Code::LosesUpdates,
    };
    let found = explore(buggy).expect_err("the lost update was not found");
    assert!(found.contains("an update was lost"), "{found}");
    assert_eq!(explore(buggy), Err(found));

    // The orders, the windows at answers, and one run where reduction is given up.
    let runs = match between {
        Between::Mutex => 36 + 6 + 1,
        Between::NestedSpawn => 8 + 6,
        Between::BoundedRetry => 8 + 6,
        Between::LookUps => 28 + 5 + 1,
        _ => 6 + 4,
    };
    let passed = explore(Cell {
        code: Code::Fixed,
        ..buggy
    })
    .unwrap();
    assert!(
        passed.starts_with(&format!(
            "Explored every order of the actors' statements, in {runs} runs."
        )),
        "{passed}"
    );
}

macro_rules! cells {
    ($($row:ident: $between:ident,)*) => {$(
        mod $row {
            use super::{Between, Way, check};

            #[test]
            fn own_pool() {
                check(Way::OwnPool, Between::$between);
            }

            #[test]
            fn shared_pool() {
                check(Way::SharedPool, Between::$between);
            }

            #[test]
            fn url_with_sqlx() {
                check(Way::UrlWithSqlx, Between::$between);
            }

            #[test]
            fn url_with_other_driver() {
                check(Way::UrlWithOtherDriver, Between::$between);
            }
        }
    )*};
}

cells! {
    nothing: Nothing,
    long_sleep: LongSleep,
    spawn_blocking: SpawnBlocking,
    slow_http: SlowHttp,
    mutex: Mutex,
    nested_spawn: NestedSpawn,
    bounded_retry: BoundedRetry,
    look_ups: LookUps,
}
