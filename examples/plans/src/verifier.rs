//! Sending verification codes, and checking them.

use std::time::SystemTime;

use sqlx::MySqlPool;
use tokio::sync::Mutex;

use crate::code;

/// What the verifier needs from the process that it runs in.
pub trait Host {
    /// The current time.
    fn now(&self) -> SystemTime;
    /// Sends a text message.
    fn send(&self, text: Text) -> impl Future<Output = ()> + Send;
    /// A metric: a request has joined the queue for the text gateway.
    fn count_queued(&self);
}

/// A text message with a code in it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Text {
    /// Where it goes.
    pub phone: String,
    /// The code.
    pub code: u32,
}

/// What came of asking for a code.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Delivery {
    /// A text was sent.
    Sent,
    /// The user has had this window's code, or has no phone.
    Skipped,
}

/// Sends each user at most one code in a window. A deployment runs one of these.
pub struct Verifier<H> {
    db: MySqlPool,
    secret: Vec<u8>,
    host: H,
    /// Requests queue here and not on a row, so that a slow gateway ties up no connection.
    gateway: Mutex<()>,
}

impl<H: Host> Verifier<H> {
    /// A verifier whose codes are derived from `secret`.
    pub fn new(db: MySqlPool, secret: impl Into<Vec<u8>>, host: H) -> Self {
        Self {
            db,
            secret: secret.into(),
            host,
            gateway: Mutex::new(()),
        }
    }

    /// Texts the user their code, unless they have had it.
    pub async fn send_code(&self, user: i64) -> sqlx::Result<Delivery> {
        self.host.count_queued();
        let _turn = self.gateway.lock().await;

        let window = code::window(self.host.now());
        let phone: Option<Option<String>> = sqlx::query_scalar(
            "SELECT phone FROM users WHERE id = ? AND NOT last_code_window <=> ?",
        )
        .bind(user)
        .bind(window)
        .fetch_optional(&self.db)
        .await?;
        let Some(phone) = phone.flatten() else {
            return Ok(Delivery::Skipped);
        };
        self.host
            .send(Text {
                phone,
                code: code::derive(&self.secret, user, window),
            })
            .await;
        sqlx::query("UPDATE users SET last_code_window = ? WHERE id = ?")
            .bind(window)
            .bind(user)
            .execute(&self.db)
            .await?;
        Ok(Delivery::Sent)
    }

    /// Whether `code` is the user's code now.
    pub fn accepts(&self, user: i64, code: u32) -> bool {
        code == code::derive(&self.secret, user, code::window(self.host.now()))
    }
}
