//! Logging in to MySQL.

use std::sync::Arc;

use rsa::pkcs8::DecodePublicKey;
use rsa::{Oaep, PublicKey};
use sha1::Sha1;
use sha2::{Digest, Sha256};

use super::My;
use super::codes::{auth, capability, errno};
use super::flavor::Flavor;
use super::packet::{self, EOF, ERR, OK};
use crate::engine::fields::{Fields, text};
use crate::engine::link::ANSWER_TIMEOUT;
use crate::engine::{Address, Link, Profile, Socket, UserTimeouts};
use crate::error::{Error, Kind, Result};

pub(super) const SHA2: &str = "caching_sha2_password";
const NATIVE: &str = "mysql_native_password";
pub(super) const PROTOCOL_VERSION: u8 = 10;
/// Zeros before the user's name in a client's response.
pub(super) const RESERVED_BYTES: usize = 23;
const MAX_PACKET_SIZE: u32 = 1 << 30;

/// What a client chose at login that shapes its session.
#[derive(Clone, Copy)]
pub(super) struct LoginOptions {
    pub flags: u32,
    pub collation: u8,
}

impl LoginOptions {
    pub fn profile(self) -> Profile {
        vec![(self.flags.to_string(), self.collation.to_string())]
    }

    pub fn of(profile: &Profile) -> Self {
        let read = || {
            let (flags, collation) = profile.first()?;
            Some(Self {
                flags: flags.parse().ok()?,
                collation: collation.parse().ok()?,
            })
        };
        read().expect("every MySQL profile comes from `LoginOptions::profile`")
    }
}

struct Handshake {
    version: String,
    id: u32,
    nonce: Vec<u8>,
    flags: u16,
    plugin: String,
}

fn handshake(payload: &[u8]) -> Option<Handshake> {
    let mut fields = Fields(payload.strip_prefix(&[PROTOCOL_VERSION])?);
    let version = fields.string()?;
    let id = u32::from_le_bytes(fields.array()?);
    let start = &fields.bytes(9)?[..8];
    let flags = u16::from_le_bytes(fields.array()?);
    let _collation_status_and_reserved = fields.bytes(16)?;
    let nonce = [start, &fields.bytes(13)?[..12]].concat();
    Some(Handshake {
        version,
        id,
        nonce,
        flags,
        plugin: fields.string().unwrap_or(NATIVE.into()),
    })
}

/// The link's `login_info` is the server's version.
pub(super) fn login(address: &Address, database: &str, options: LoginOptions) -> Result<Link> {
    start_session(address, database, options).map_err(|error| explain(error, address))
}

fn start_session(address: &Address, database: &str, options: LoginOptions) -> Result<Link> {
    let wants_tls = address.wants_tls()?;
    let mut socket = address.dial()?;
    let not_mysql = || {
        Error::new("what answered is not a MySQL server").fix("Check the host and port in the URL.")
    };
    socket.need(packet::HEADER)?;
    if socket.inbox[2..4] != [0, 0] {
        return Err(not_mysql());
    }
    let Handshake {
        version,
        id,
        mut nonce,
        flags,
        mut plugin,
    } = handshake(&next(&mut socket)?.0).ok_or_else(not_mysql)?;
    Flavor::check(&version)?;
    let encrypt = wants_tls && u32::from(flags) & capability::SSL != 0;
    let mut flags = capability::BASIC | options.flags;
    if encrypt {
        flags |= capability::SSL;
    }
    if !database.is_empty() {
        flags |= capability::CONNECT_WITH_DB;
    }
    let mut response = flags.to_le_bytes().to_vec();
    response.extend(MAX_PACKET_SIZE.to_le_bytes());
    response.push(options.collation);
    response.extend([0; RESERVED_BYTES]);
    if encrypt {
        packet::put(&mut socket.outbox, 1, &response);
        socket.drain()?;
        socket = address.encrypt(socket)?;
    } else if address.socket.is_none() {
        address.accept_plain()?;
    }
    if plugin != NATIVE {
        plugin = SHA2.into();
    }
    let proof = scramble(&plugin, &address.password, &nonce);
    let database = if database.is_empty() {
        String::new()
    } else {
        format!("{database}\0")
    };
    response.extend(
        [
            address.user.as_bytes(),
            &[0, proof.len() as u8],
            &proof,
            database.as_bytes(),
            plugin.as_bytes(),
            &[0],
        ]
        .concat(),
    );
    packet::put(&mut socket.outbox, 1 + u8::from(encrypt), &response);

    let password = [address.password.as_bytes(), &[0]].concat();
    loop {
        let (payload, sequence) = next(&mut socket)?;
        let answer = match &payload[..] {
            [OK, ..] => break,
            [EOF, switch @ ..] => {
                let mut fields = Fields(switch);
                plugin = fields.string().unwrap_or_default();
                nonce = fields.0.strip_suffix(&[0]).unwrap_or(fields.0).into();
                if plugin != SHA2 && plugin != NATIVE {
                    return Err(
                        Error::new(format!("the login plugin {plugin} is not supported"))
                            .fix(other_plugin()),
                    );
                }
                scramble(&plugin, &address.password, &nonce)
            }
            [auth::MORE_DATA, auth::FAST_SUCCESS] => continue,
            // The server has not seen this password since it started, and needs it whole.
            [auth::MORE_DATA, auth::NEEDS_PASSWORD] if socket.is_confidential() => password.clone(),
            [auth::MORE_DATA, auth::NEEDS_PASSWORD] => vec![auth::REQUEST_PUBLIC_KEY],
            [auth::MORE_DATA, key @ ..] => encrypted(&text(key), &xor(&password, &nonce))?,
            _ => return Err(Error::protocol("an unknown step in the login")),
        };
        packet::put(&mut socket.outbox, sequence.wrapping_add(1), &answer);
    }
    socket.timeout = Some(ANSWER_TIMEOUT);
    Ok(Link {
        dialect: &My,
        address: Arc::new(address.clone()),
        socket,
        profile: options.profile(),
        id: id.into(),
        login_info: version.into(),
        user_timeouts: UserTimeouts::default(),
        unread: 0,
    })
}

fn next(socket: &mut Socket) -> Result<(Vec<u8>, u8)> {
    match packet::read(socket)? {
        (payload, _) if payload.first() == Some(&ERR) => Err(packet::error(&payload).into()),
        other => Ok(other),
    }
}

fn explain(error: Error, address: &Address) -> Error {
    match error.sql().map_or(0, |sql| sql.number) {
        errno::CON_COUNT | errno::TOO_MANY_USER_CONNECTIONS | errno::USER_LIMIT_REACHED => {
            error.kind(Kind::Full)
        }
        errno::SERVER_SHUTDOWN => error.kind(Kind::Lost),
        // An account with REQUIRE SSL is refused in the same words as a wrong password.
        errno::ACCESS_DENIED | errno::SECURE_TRANSPORT_REQUIRED => error.fix(format!(
            "Check the user and password in the URL.{}",
            address.tls_advice()
        )),
        errno::HOST_NOT_PRIVILEGED => {
            error.fix("Use an account that may log in from this machine, such as 'user'@'%'.")
        }
        errno::PLUGIN_IS_NOT_LOADED => error.fix(other_plugin()),
        errno::MUST_CHANGE_PASSWORD_LOGIN | errno::ACCOUNT_HAS_BEEN_LOCKED => {
            error.fix("Unlock the account, or renew its password, with ALTER USER.")
        }
        _ => error,
    }
}

/// For a user that it does not know, the server pretends to use a plugin picked at random.
fn other_plugin() -> String {
    format!(
        "Check the user and password in the URL. The account must exist, \
         and be IDENTIFIED WITH {SHA2}."
    )
}

pub(super) fn scramble(plugin: &str, password: &str, nonce: &[u8]) -> Vec<u8> {
    if password.is_empty() {
        Vec::new()
    } else if plugin == NATIVE {
        let once = Sha1::digest(password);
        xor(
            &once,
            &Sha1::new()
                .chain_update(nonce)
                .chain_update(Sha1::digest(once))
                .finalize(),
        )
    } else {
        let once = Sha256::digest(password);
        xor(
            &once,
            &Sha256::new()
                .chain_update(Sha256::digest(once))
                .chain_update(nonce)
                .finalize(),
        )
    }
}

fn xor(bytes: &[u8], mask: &[u8]) -> Vec<u8> {
    bytes
        .iter()
        .zip(mask.iter().cycle())
        .map(|(a, b)| a ^ b)
        .collect()
}

fn encrypted(pem: &str, secret: &[u8]) -> Result<Vec<u8>> {
    let key = PublicKey::from_public_key_pem(pem)
        .map_err(|_| Error::protocol("an unreadable public key"))?;
    let sealed = key.encrypt(&mut rand::rng(), Oaep::<Sha1>::new(), secret);
    sealed.map_err(|error| Error::new(format!("cannot encrypt the password: {error}")))
}
