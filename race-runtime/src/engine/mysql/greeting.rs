//! The proxy's side of a MySQL client's login.

use std::cell::Cell;
use std::sync::atomic::{AtomicU32, Ordering};

use sha2::{Digest, Sha256};

use super::codes::{auth, capability, errno, status};
use super::login::{LoginOptions, PROTOCOL_VERSION, RESERVED_BYTES, SHA2, scramble};
use super::packet::{self, EOF, HEADER};
use super::wire::MyWire;
use crate::engine::fields::Fields;
use crate::engine::socket::discard;
use crate::engine::{Greeting, Hello, Link, Wire};
use crate::error::{Error, Result};
use crate::harness::secret;

const MAX_LOGIN_BYTES: usize = 1 << 17;
const UTF8MB4_0900_AI_CI: u8 = 255;

const NO_COMPRESSION: &str = "a race test cannot see the statements of a connection that is \
                              compressed: turn compression off in the client's options or URL";

pub(super) struct MyGreeting {
    /// The server speaks first, so the client is told an id before it has a link.
    alias: u32,
    nonce: String,
    hello: Option<Hello>,
    proof: Vec<u8>,
    /// The proof that matched was a [`swapped_scramble`].
    swapped: Cell<bool>,
    sequence: u8,
}

/// sqlx up to 0.8 hashes the nonce first. A server then asks for the whole password, which needs
/// TLS or an RSA key.
fn swapped_scramble(password: &str, nonce: &[u8]) -> Vec<u8> {
    let once = Sha256::digest(password);
    let mask = Sha256::new()
        .chain_update(nonce)
        .chain_update(Sha256::digest(once))
        .finalize();
    once.iter().zip(mask).map(|(a, b)| a ^ b).collect()
}

impl MyGreeting {
    pub fn new(version: &str, to_client: &mut Vec<u8>) -> Self {
        static ALIASES: AtomicU32 = AtomicU32::new(2_000_000_000);
        let alias = ALIASES.fetch_add(1, Ordering::Relaxed);
        let nonce = secret(10);
        let capabilities =
            (capability::BASIC | capability::OPTIONAL | capability::CONNECT_WITH_DB).to_le_bytes();
        let (nonce_start, nonce_end) = nonce.as_bytes().split_at(8);

        let mut payload = vec![PROTOCOL_VERSION];
        payload.extend(version.as_bytes());
        payload.push(0);
        payload.extend(alias.to_le_bytes());
        payload.extend(nonce_start);
        payload.push(0);
        payload.extend(&capabilities[..2]);
        payload.push(UTF8MB4_0900_AI_CI);
        payload.extend(status::AUTOCOMMIT.to_le_bytes());
        payload.extend(&capabilities[2..]);
        payload.push(nonce.len() as u8 + 1);
        // Reserved.
        payload.extend([0; 10]);
        payload.extend(nonce_end);
        payload.push(0);
        payload.extend(SHA2.as_bytes());
        payload.push(0);
        packet::put(to_client, 0, &payload);
        Self {
            alias,
            nonce,
            hello: None,
            proof: Vec::new(),
            swapped: Cell::new(false),
            sequence: 1,
        }
    }

    /// Reads the client's response, and gives the plugin that it used.
    fn response(&mut self, payload: &[u8]) -> Option<String> {
        let mut fields = Fields(payload);
        let flags = u32::from_le_bytes(fields.array()?);
        let _max_packet_size: [u8; 4] = fields.array()?;
        let [collation] = fields.array()?;
        fields.bytes(RESERVED_BYTES)?;
        let user = fields.string()?;
        let length = if flags & capability::PLUGIN_AUTH_LENENC_DATA == 0 {
            fields.array::<1>()?[0].into()
        } else {
            packet::number(&mut fields)?
        };
        self.proof = fields.bytes(length.try_into().ok()?)?.into();
        let database = if flags & capability::CONNECT_WITH_DB == 0 {
            String::new()
        } else {
            fields.string()?
        };
        let profile = LoginOptions {
            flags: flags & capability::OPTIONAL,
            collation,
        }
        .profile();
        // Some clients compress even though the greeting did not offer it.
        self.hello = Some(match flags & capability::ANY_COMPRESSION {
            0 => Hello::Login {
                user,
                database,
                profile,
            },
            _ => Hello::Unsupported(NO_COMPRESSION),
        });
        Some(fields.string().unwrap_or_default())
    }
}

impl Greeting for MyGreeting {
    fn advance(
        &mut self,
        from_client: &mut Vec<u8>,
        to_client: &mut Vec<u8>,
    ) -> Result<Option<Hello>> {
        let Some((length, sequence)) = packet::peek(from_client) else {
            return Ok(None);
        };
        if length > MAX_LOGIN_BYTES {
            return Err(Error::protocol("a login packet has an impossible length"));
        }
        let Some(payload) = from_client.get(HEADER..HEADER + length).map(<[u8]>::to_vec) else {
            return Ok(None);
        };
        discard(from_client, HEADER + length);
        self.sequence = sequence.wrapping_add(1);
        if self.hello.is_some() {
            self.proof = payload;
        } else if self
            .response(&payload)
            .ok_or_else(|| Error::protocol("a malformed login"))?
            != SHA2
        {
            packet::put(
                to_client,
                self.sequence,
                &[&[EOF], SHA2.as_bytes(), &[0], self.nonce.as_bytes(), &[0]].concat(),
            );
            return self.advance(from_client, to_client);
        }
        Ok(self.hello.take())
    }

    fn knows(&self, password: &str) -> bool {
        let swapped = self.proof == swapped_scramble(password, self.nonce.as_bytes());
        self.swapped.set(self.swapped.get() || swapped);
        swapped || self.proof == scramble(SHA2, password, self.nonce.as_bytes())
    }

    fn refuse(&self, to_client: &mut Vec<u8>, why: &str) {
        packet::put_error(to_client, self.sequence, errno::ACCESS_DENIED, "28000", why);
    }

    fn accept(&self, to_client: &mut Vec<u8>, link: &Link) -> Box<dyn Wire> {
        let mut sequence = self.sequence;
        // Those versions of sqlx would stop at "the proof is good", and take the OK for their first
        // query's answer.
        if !self.swapped.get() {
            packet::put(to_client, sequence, &[auth::MORE_DATA, auth::FAST_SUCCESS]);
            sequence = sequence.wrapping_add(1);
        }
        packet::put_ok(to_client, sequence, status::AUTOCOMMIT);
        Box::new(MyWire::new(
            LoginOptions::of(&link.profile).flags & capability::DEPRECATE_EOF != 0,
        ))
    }

    fn alias(&self) -> Option<u64> {
        Some(self.alias.into())
    }
}
