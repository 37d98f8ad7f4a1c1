//! A proxy that gives each client a session of its own, and makes up the session's id.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, OnceLock};
use std::thread;

use super::*;

/// Its thread listens until the process ends.
pub struct Proxy {
    port: u16,
    server_port: u16,
    frozen: Frozen,
}

/// Set once no more bytes pass, and again once some have been held back.
type Frozen = Arc<OnceLock<OnceLock<()>>>;

impl Proxy {
    pub fn start(server: &Server) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let port = listener.local_addr().unwrap().port();
        let server_port = server.port.number;
        let frozen = Frozen::default();
        let own = frozen.clone();
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let server = TcpStream::connect(("127.0.0.1", server_port)).unwrap();
                forward(&client, &server, reveal_id, own.clone());
                forward(&server, &client, disguise_id, own.clone());
            }
        });
        Self {
            port,
            server_port,
            frozen,
        }
    }

    /// From now on it takes what it is sent, and passes nothing on. Returns once it has taken
    /// something.
    pub fn freeze(&self) {
        let has_held_back = self.frozen.get_or_init(OnceLock::new);
        wait_until("something is sent to the frozen server", || {
            has_held_back.get().is_some()
        });
    }

    /// The URL that leads through the proxy to where `direct` does.
    pub fn url(&self, direct: &str) -> String {
        direct.replace(
            &format!(":{}/", self.server_port),
            &format!(":{}/", self.port),
        )
    }
}

/// Passes bytes on, and shows them to `edit` until that says it is done.
fn forward(from: &TcpStream, to: &TcpStream, edit: fn(&mut [u8]) -> bool, frozen: Frozen) {
    let mut from = from.try_clone().unwrap();
    let mut to = to.try_clone().unwrap();
    to.set_nodelay(true).unwrap();
    thread::spawn(move || {
        let mut buffer = [0; 8192];
        let mut is_edited = false;
        while let Ok(count @ 1..) = from.read(&mut buffer) {
            if let Some(has_held_back) = frozen.get() {
                has_held_back.get_or_init(|| ());
                continue;
            }
            is_edited = is_edited || edit(&mut buffer[..count]);
            if to.write_all(&buffer[..count]).is_err() {
                break;
            }
        }
        let _ = to.shutdown(Shutdown::Both);
    });
}

pub fn one_that_makes_up_ids_is_accepted(server: &Server) {
    let url = Proxy::start(server).url(&server.user("proxied"));
    works(&url);
    bank(&url)
        .stress(2)
        .run(async |race| crash_a_blocked_actor(&race).await);
}
