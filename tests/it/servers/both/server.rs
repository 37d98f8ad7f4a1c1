//! A server as a project would have one: on TCP, with passwords.

use std::sync::Mutex;

use sqlx::Connection;
use tempfile::TempDir;

use super::*;
use crate::servers::certificates;

pub const PASSWORD: &str = "hunter2hunter2";

pub struct Server {
    /// First, so that it stops before its folder goes.
    process: Mutex<Option<Process>>,
    pub dir: TempDir,
    pub port: Port,
}

impl Server {
    pub fn start() -> Self {
        Self::start_with(None, &[])
    }

    pub fn start_with(certificate: Option<&str>, options: &[&str]) -> Self {
        let server = Self {
            process: Mutex::default(),
            dir: scratch(),
            port: Port::reserve(),
        };
        hand_over(server.dir.path());
        install(server.dir.path());
        if certificate.is_some() {
            certificates::issue(server.dir.path());
        }
        server.restart(certificate, options);
        server
    }

    pub fn restart(&self, certificate: Option<&str>, options: &[&str]) {
        drop(self.process.lock().unwrap().take());
        let mut process = Process::start(
            launch(self.dir.path(), self.port.number, certificate).args(options),
            STOP,
        );
        process.alive_until("the server answers", |_| {
            self.try_sql(HOME, "SELECT 1").is_ok()
        });
        *self.process.lock().unwrap() = Some(process);
    }

    pub fn file(&self, name: &str) -> String {
        self.dir.path().join(name).to_str().unwrap().into()
    }

    /// Runs `sql` as the administrator, and gives its first column.
    #[track_caller]
    pub fn sql(&self, sql: &str) -> Vec<String> {
        self.sql_in(HOME, sql)
    }

    #[track_caller]
    pub fn sql_in(&self, database: &str, sql: &str) -> Vec<String> {
        self.try_sql(database, sql).unwrap()
    }

    fn try_sql(&self, database: &str, sql: &str) -> sqlx::Result<Vec<String>> {
        let ask = || async {
            let mut connection =
                <Db as sqlx::Database>::Connection::connect(&admin_url(self, database)).await?;
            let rows = connection.fetch_all(AssertSqlSafe(sql)).await?;
            connection.close().await?;
            Ok(rows.iter().map(|row| row.get_unchecked(0)).collect())
        };
        // On a thread of its own, so that a test's body can call this too.
        let runtime = || {
            tokio::runtime::Builder::new_current_thread()
                .enable_all()
                .build()
                .unwrap()
        };
        std::thread::scope(|scope| scope.spawn(|| runtime().block_on(ask())).join().unwrap())
    }

    /// Creates a user with the least rights that race tests need, and gives its URL. Users share no
    /// databases.
    pub fn user(&self, name: &str) -> String {
        self.user_with_password(name, PASSWORD);
        self.sql(&MAY_CREATE.replace("{}", name));
        self.url(name)
    }

    /// Creates a user who may not create databases.
    pub fn user_with_password(&self, name: &str, password: &str) {
        self.sql(
            &CREATE_USER
                .replace("{}", name)
                .replace("{password}", &password.replace('\'', "''")),
        );
    }

    pub fn url(&self, user: &str) -> String {
        self.url_at(user, "127.0.0.1", NO_TLS)
    }

    pub fn url_at(&self, user: &str, host: &str, query: &str) -> String {
        format!(
            "{SCHEME}://{user}:{PASSWORD}@{host}:{}/{HOME}?{query}",
            self.port.number
        )
    }

    /// What each connection of `user` is running.
    pub fn sessions(&self, user: &str) -> Vec<String> {
        self.sql(&SESSIONS.replace("{}", user))
    }

    pub fn is_sleeping(&self, user: &str) -> bool {
        self.sessions(user)
            .iter()
            .any(|statement| statement.contains(SLEEP))
    }

    /// The databases of the user that has `one`.
    pub fn databases_like(&self, one: &str) -> Vec<String> {
        let prefix: String = one.split_inclusive('_').take(2).collect();
        self.sql(DATABASES)
            .into_iter()
            .filter(|name| name.starts_with(&prefix))
            .collect()
    }
}
