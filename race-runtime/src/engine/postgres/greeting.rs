//! The proxy's side of a PostgreSQL client's login.

use super::codes::{auth, backend, sqlstate, transaction};
use super::login::{SSL_REQUEST, VERSION_3};
use super::message;
use super::wire::PgWire;
use crate::engine::fields::Fields;
use crate::engine::socket::discard;
use crate::engine::{Greeting, Hello, Link, Profile, Wire};
use crate::error::{Error, Result};

const CANCEL_REQUEST: u32 = 80877102;
const GSS_REQUEST: u32 = 80877104;
const NO_ENCRYPTION: u8 = b'N';
/// The server's own limit on a start-up message.
const MAX_LOGIN_BYTES: usize = 10_000;

#[derive(Default)]
pub(super) struct PgGreeting {
    startup: Option<Profile>,
    password: Vec<u8>,
}

impl PgGreeting {
    fn start(&mut self, packet: &[u8], to_client: &mut Vec<u8>) -> Result<Option<Hello>> {
        let mut fields = Fields(&packet[4..]);
        match fields.array().map_or(0, u32::from_be_bytes) {
            SSL_REQUEST | GSS_REQUEST => to_client.push(NO_ENCRYPTION),
            CANCEL_REQUEST => {
                let id = fields.array().map_or(0, u32::from_be_bytes).into();
                return Ok(Some(Hello::Cancel {
                    id,
                    request: packet.into(),
                }));
            }
            version if version >> 16 == 3 => {
                let pairs = std::iter::from_fn(|| Some((fields.string()?, fields.string()?)));
                let (extensions, startup): (Profile, Profile) =
                    pairs.partition(|(name, _)| name.starts_with("_pq_."));
                if version != VERSION_3 || !extensions.is_empty() {
                    let names: String = extensions
                        .iter()
                        .map(|(name, _)| format!("{name}\0"))
                        .collect();
                    let count = (extensions.len() as u32).to_be_bytes();
                    message::put(
                        to_client,
                        backend::NEGOTIATE_VERSION,
                        &[&VERSION_3.to_be_bytes(), &count, names.as_bytes()],
                    );
                }
                // The password in the clear: it is good for one run, on this machine.
                message::put(
                    to_client,
                    backend::AUTHENTICATION,
                    &[&auth::CLEARTEXT_PASSWORD.to_be_bytes()],
                );
                self.startup = Some(startup);
            }
            _ => return Err(Error::protocol("an unknown protocol version")),
        }
        Ok(None)
    }
}

impl Greeting for PgGreeting {
    fn advance(
        &mut self,
        from_client: &mut Vec<u8>,
        to_client: &mut Vec<u8>,
    ) -> Result<Option<Hello>> {
        loop {
            let tag = usize::from(self.startup.is_some());
            let Some(length) = Fields(from_client.get(tag..).unwrap_or_default()).array() else {
                return Ok(None);
            };
            let size = tag + u32::from_be_bytes(length) as usize;
            if !(tag + 4..=MAX_LOGIN_BYTES).contains(&size) {
                return Err(Error::protocol("a login message has an impossible length"));
            }
            let Some(packet) = from_client.get(..size).map(<[u8]>::to_vec) else {
                return Ok(None);
            };
            discard(from_client, size);
            if let Some(mut profile) = self.startup.take() {
                self.password = Fields(&packet[message::HEADER..])
                    .zero_ended()
                    .unwrap_or_default()
                    .into();
                let mut take = |wanted| {
                    profile
                        .extract_if(.., |(name, _)| name == wanted)
                        .last()
                        .unwrap_or_default()
                        .1
                };
                let user = take("user");
                let database = take("database");
                return Ok(Some(Hello::Login {
                    user,
                    database,
                    profile,
                }));
            }
            if let Some(cancel) = self.start(&packet, to_client)? {
                return Ok(Some(cancel));
            }
        }
    }

    fn knows(&self, password: &str) -> bool {
        self.password == password.as_bytes()
    }

    fn refuse(&self, to_client: &mut Vec<u8>, why: &str) {
        message::put_error(to_client, "FATAL", sqlstate::INVALID_PASSWORD, why);
    }

    fn accept(&self, to_client: &mut Vec<u8>, link: &Link) -> Box<dyn Wire> {
        message::put(
            to_client,
            backend::AUTHENTICATION,
            &[&auth::OK.to_be_bytes()],
        );
        to_client.extend_from_slice(&link.login_info);
        message::put(to_client, backend::READY_FOR_QUERY, &[&[transaction::IDLE]]);
        Box::<PgWire>::default()
    }
}
