//! A proxy that gives each client a session of its own, and makes up the session's id.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::thread;

use super::*;

/// Its thread listens until the process ends.
pub struct Proxy {
    port: u16,
    server_port: u16,
}

impl Proxy {
    pub fn start(server: &Server) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let port = listener.local_addr().unwrap().port();
        let server_port = server.port.number;
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let server = TcpStream::connect(("127.0.0.1", server_port)).unwrap();
                forward(&client, &server, reveal_id);
                forward(&server, &client, disguise_id);
            }
        });
        Self { port, server_port }
    }

    /// The URL that leads through the proxy to where `direct` does.
    pub fn url(&self, direct: &str) -> String {
        direct.replace(&format!(":{}/", self.server_port), &format!(":{}/", self.port))
    }
}

/// Passes bytes on, and shows them to `edit` until that says it is done.
fn forward(from: &TcpStream, to: &TcpStream, edit: fn(&mut [u8]) -> bool) {
    let mut from = from.try_clone().unwrap();
    let mut to = to.try_clone().unwrap();
    to.set_nodelay(true).unwrap();
    thread::spawn(move || {
        let mut buffer = [0; 8192];
        let mut is_edited = false;
        while let Ok(count @ 1..) = from.read(&mut buffer) {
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
    bank(&url).stress(2).run(async |race| crash_a_blocked_actor(&race).await);
}
