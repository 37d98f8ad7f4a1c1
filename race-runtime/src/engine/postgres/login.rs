//! Logging in to PostgreSQL.

use std::sync::{Arc, Mutex};

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD as BASE64;
use hmac::{Hmac, KeyInit, Mac};
use md5::Md5;
use sha2::{Digest, Sha256};

use super::codes::{auth, backend, frontend, sqlstate};
use super::{Pg, message};
use crate::engine::fields::{Fields, text};
use crate::engine::link::ANSWER_TIMEOUT;
use crate::engine::{Address, Link, Profile, Socket, UserTimeouts, pooler};
use crate::error::{Error, Kind, Result};
use crate::harness::{lock, secret};

pub(super) const VERSION_3: u32 = 3 << 16;
pub(super) const SSL_REQUEST: u32 = 80877103;
const WILL_ENCRYPT: u8 = b'S';

pub(super) fn login(address: &Address, database: &str, profile: Profile) -> Result<Link> {
    start_session(address, database, profile).map_err(|error| explain(error, address))
}

fn start_session(address: &Address, database: &str, profile: Profile) -> Result<Link> {
    let encrypt = address.wants_tls()?;
    let mut socket = address.dial()?;
    if encrypt {
        message::put_untagged(&mut socket.outbox, &[&SSL_REQUEST.to_be_bytes()]);
        match socket.take(1)?[..] {
            [WILL_ENCRYPT] => socket = address.encrypt(socket)?,
            _ => address.accept_plain()?,
        }
    }
    let mut startup = format!("user\0{}\0database\0{database}\0", address.user);
    for (name, value) in &profile {
        startup += &format!("{name}\0{value}\0");
    }
    message::put_untagged(
        &mut socket.outbox,
        &[&VERSION_3.to_be_bytes(), startup.as_bytes(), b"\0"],
    );

    let mut login_info = Vec::new();
    loop {
        match next(&mut socket)? {
            (backend::AUTHENTICATION, body) => authenticate(&mut socket, address, &body)?,
            (backend::READY_FOR_QUERY, _) => break,
            (backend::NOTICE, _) => {}
            (tag, body) => message::put(&mut login_info, tag, &[&body]),
        }
    }
    socket.timeout = Some(ANSWER_TIMEOUT);
    let id = announced_id(&login_info).unwrap_or_default();
    Ok(Link {
        dialect: &Pg,
        address: Arc::new(address.clone()),
        socket,
        profile,
        id,
        login_info,
        user_timeouts: UserTimeouts::default(),
        unread: 0,
    })
}

/// The process id in the BackendKeyData of a link's `login_info`.
pub(super) fn announced_id(mut login_info: &[u8]) -> Option<u64> {
    loop {
        let (tag, size) = message::peek(login_info).ok()??;
        let whole = login_info.split_off(..size)?;
        if tag == backend::BACKEND_KEY_DATA {
            return Some(u32::from_be_bytes(Fields(&whole[message::HEADER..]).array()?).into());
        }
    }
}

fn next(socket: &mut Socket) -> Result<(u8, Vec<u8>)> {
    socket.need(message::HEADER)?;
    if !matches!(
        socket.inbox[..2],
        [
            backend::AUTHENTICATION
                | backend::PARAMETER_STATUS
                | backend::BACKEND_KEY_DATA
                | backend::READY_FOR_QUERY
                | backend::NOTICE
                | backend::ERROR,
            0
        ]
    ) {
        return Err(Error::new("what answered is not a PostgreSQL server")
            .fix("Check the host and port in the URL."));
    }
    match message::read(socket)? {
        (backend::ERROR, body) => Err(message::error(&body).into()),
        other => Ok(other),
    }
}

fn explain(error: Error, address: &Address) -> Error {
    let state = error.sql().map(|sql| sql.state.clone()).unwrap_or_default();
    match state.as_str() {
        sqlstate::TOO_MANY_CONNECTIONS => error.kind(Kind::Full),
        sqlstate::ADMIN_SHUTDOWN | sqlstate::CRASH_SHUTDOWN | sqlstate::CANNOT_CONNECT_NOW => {
            error.kind(Kind::Lost)
        }
        // In any mode, PgBouncer cannot give a client the settings that it asks for.
        sqlstate::PROTOCOL_VIOLATION if error.cause.contains("unsupported startup parameter") => {
            pooler::refusal()
        }
        sqlstate::INVALID_PASSWORD => error.fix("Check the user and password in the URL."),
        sqlstate::INVALID_AUTHORIZATION => error.fix(format!(
            "Check the user in the URL, and the server's pg_hba.conf.{}",
            address.tls_advice()
        )),
        sqlstate::INVALID_CATALOG_NAME => error.fix(
            "Name a database that exists in the URL, such as `postgres`. Nothing is written to it.",
        ),
        _ => error,
    }
}

fn authenticate(socket: &mut Socket, address: &Address, body: &[u8]) -> Result<()> {
    let mut fields = Fields(body);
    let md5 =
        |a: &[u8], b: &[u8]| hex::encode(Md5::new().chain_update(a).chain_update(b).finalize());
    let answer = match fields.array().map(u32::from_be_bytes) {
        Some(auth::OK) => return Ok(()),
        Some(auth::CLEARTEXT_PASSWORD) => address.password.clone(),
        Some(auth::MD5_PASSWORD) => {
            format!(
                "md5{}",
                md5(
                    md5(address.password.as_bytes(), address.user.as_bytes()).as_bytes(),
                    fields.0
                )
            )
        }
        Some(auth::SASL) => return scram(socket, &address.password),
        _ => {
            return Err(
                Error::new("the server asks for a kind of login that is not supported").fix(
                    "Allow scram-sha-256, md5, password, cert, peer or trust for this user in \
                     pg_hba.conf.",
                ),
            );
        }
    };
    message::put(
        &mut socket.outbox,
        frontend::PASSWORD,
        &[answer.as_bytes(), b"\0"],
    );
    Ok(())
}

/// SCRAM-SHA-256. Libraries derive the key for each login, which is most of a debug build's cost;
/// this keeps it.
fn scram(socket: &mut Socket, password: &str) -> Result<()> {
    let nonce = secret(12);
    let first = format!("n=,r={nonce}");
    let length = (first.len() as u32 + 3).to_be_bytes();
    message::put(
        &mut socket.outbox,
        frontend::PASSWORD,
        &[b"SCRAM-SHA-256\0", &length, b"n,,", first.as_bytes()],
    );

    let challenge = text(next(socket)?.1.get(4..).unwrap_or_default());
    let field = |name| {
        challenge
            .split(',')
            .find_map(|part| part.strip_prefix(name))
    };
    let parse = || {
        let rounds = field("i=")?
            .parse()
            .ok()
            .filter(|rounds| *rounds <= 1 << 20)?;
        Some((
            field("r=").filter(|both| both.starts_with(&nonce))?,
            BASE64.decode(field("s=")?).ok()?,
            rounds,
        ))
    };
    let (nonces, salt, rounds) =
        parse().ok_or_else(|| Error::protocol("a malformed SCRAM challenge"))?;
    let key = salted(password, salt, rounds);
    let last = format!("c=biws,r={nonces}");
    let exchange = format!("{first},{challenge},{last}");
    let client_key = hmac(&key, b"Client Key");
    let proof = xor(
        client_key,
        hmac(&Sha256::digest(client_key), exchange.as_bytes()),
    );
    message::put(
        &mut socket.outbox,
        frontend::PASSWORD,
        &[format!("{last},p={}", BASE64.encode(proof)).as_bytes()],
    );

    let signature = format!(
        "v={}",
        BASE64.encode(hmac(&hmac(&key, b"Server Key"), exchange.as_bytes()))
    );
    if next(socket)?.1.get(4..) != Some(signature.as_bytes()) {
        return Err(Error::protocol(
            "the server does not know the password that it accepted",
        ));
    }
    Ok(())
}

fn salted(password: &str, salt: Vec<u8>, rounds: u32) -> [u8; 32] {
    #[derive(PartialEq)]
    struct Inputs {
        password: String,
        salt: Vec<u8>,
        rounds: u32,
    }
    static KEYS: Mutex<Vec<(Inputs, [u8; 32])>> = Mutex::new(Vec::new());
    let password = stringprep::saslprep(password)
        .unwrap_or(password.into())
        .into_owned();
    let inputs = Inputs {
        password,
        salt,
        rounds,
    };
    let mut keys = lock(&KEYS);
    if let Some((_, key)) = keys.iter().find(|(known, _)| *known == inputs) {
        return *key;
    }
    let keyed = keyed(inputs.password.as_bytes());
    let mut round: [u8; 32] = keyed
        .clone()
        .chain_update(&inputs.salt)
        .chain_update([0, 0, 0, 1])
        .finalize()
        .into_bytes()
        .into();
    let mut key = round;
    for _ in 1..rounds {
        round = keyed
            .clone()
            .chain_update(round)
            .finalize()
            .into_bytes()
            .into();
        key = xor(key, round);
    }
    keys.push((inputs, key));
    key
}

fn keyed(key: &[u8]) -> Hmac<Sha256> {
    Hmac::new_from_slice(key).expect("HMAC takes a key of any length")
}

fn hmac(key: &[u8], data: &[u8]) -> [u8; 32] {
    keyed(key).chain_update(data).finalize().into_bytes().into()
}

fn xor(a: [u8; 32], b: [u8; 32]) -> [u8; 32] {
    std::array::from_fn(|at| a[at] ^ b[at])
}
