//! Feeds a codec its bytes in random pieces, whole and damaged.

use fastrand::Rng;

use super::{Greeting, Hello, Next, Pipes, Wire};

const SEEDS: u64 = 400;

/// What the client sends, and what the server then answers.
pub(super) type Exchange = [Vec<u8>; 2];

#[derive(Default, PartialEq, Debug)]
struct Trace {
    events: Vec<String>,
    to_client: Vec<u8>,
    to_server: Vec<u8>,
}

/// Seed 0 leaves the bytes in one piece.
fn pieces(mut bytes: &[u8], seed: u64) -> impl Iterator<Item = &[u8]> {
    let mut random = Rng::with_seed(seed);
    std::iter::from_fn(move || {
        let max_size = [1, 7, 5000][random.usize(..3)];
        let size = if seed == 0 {
            bytes.len()
        } else {
            random.usize(1..=max_size).min(bytes.len())
        };
        bytes.split_off(..size).filter(|piece| !piece.is_empty())
    })
}

fn damage(bytes: &mut Vec<u8>, random: &mut Rng) {
    for _ in 0..random.usize(1..4) {
        // Most of the structure is near the start.
        let near = [12, 60, usize::MAX][random.usize(..3)].min(bytes.len());
        let at = random.usize(..near.max(1));
        match random.u8(..5) {
            _ if bytes.is_empty() => {}
            0 => bytes.truncate(at),
            1 => bytes.insert(at, random.u8(..)),
            2 => bytes[at] = random.u8(..),
            _ => bytes[at] = [0, 1, 4, 0x7f, 0xfb, 0xfc, 0xfe, 0xff][random.usize(..8)],
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Commits {
    Own,
    Deferred,
}

fn pump(
    wire: &mut dyn Wire,
    pipes: &mut Pipes,
    events: &mut Vec<String>,
    commits: Commits,
) -> crate::error::Result<()> {
    if !pipes.from_server.is_empty()
        && let Some(reply) = wire.replies(pipes)?
    {
        if reply.is_uncommitted {
            wire.commit(pipes);
        }
        let error = reply.error.map(|error| error.state);
        events.push(format!(
            "= {}",
            error
                .or(reply.changed.or(reply.rows).map(|n| n.to_string()))
                .unwrap_or("ok".into())
        ));
    }
    while let Next::Request(request) = wire.advance(pipes)? {
        events.push(format!(
            "{:?} {} [{}]",
            request.role,
            request.sql,
            request.params.show().join(", ")
        ));
        if commits == Commits::Deferred {
            wire.defer_commit(pipes, super::Verb::Write);
        }
        wire.release(pipes, &request, None);
    }
    Ok(())
}

fn play(wire: impl Wire, talk: &[Exchange], seed: u64) -> Trace {
    play_with(wire, talk, seed, Commits::Own)
}

fn play_with(mut wire: impl Wire, talk: &[Exchange], seed: u64, commits: Commits) -> Trace {
    let mut trace = Trace::default();
    let mut inboxes = [Vec::new(), Vec::new()];
    let mut fed = 0;
    for (side, bytes) in talk.iter().flat_map(|exchange| exchange.iter().enumerate()) {
        for piece in pieces(bytes, seed) {
            inboxes[side].extend_from_slice(piece);
            fed += piece.len();
            let [from_client, from_server] = &mut inboxes;
            let Trace {
                events,
                to_client,
                to_server,
            } = &mut trace;
            let result = pump(
                &mut wire,
                &mut Pipes {
                    from_client,
                    to_client,
                    from_server,
                    to_server,
                },
                events,
                commits,
            );
            let room =
                [from_client, to_client, from_server, to_server].map(|buffer| buffer.capacity());
            assert!(
                room.iter().all(|room| *room <= 8 * fed + 64),
                "{room:?} bytes are kept for {fed}"
            );
            if let Err(error) = result {
                trace.events.push(error.cause);
                return trace;
            }
        }
    }
    if wire.status().at_rest {
        trace.events.push("at rest".into());
    }
    trace
}

/// Requires `talk` to pass unchanged and give `events` however it is split, and no damage to it to
/// cause a panic.
pub(super) fn wire<W: Wire>(new: impl Fn() -> W, talk: &[Exchange], events: &[&str]) {
    let [to_server, to_client] = [0, 1].map(|side| {
        talk.iter()
            .flat_map(|exchange| exchange[side].clone())
            .collect()
    });
    let expected = Trace {
        events: events.iter().map(ToString::to_string).collect(),
        to_client,
        to_server,
    };
    assert_eq!(play(new(), talk, 0).events, events);
    for seed in 0..SEEDS {
        assert_eq!(play(new(), talk, seed), expected, "seed {seed}");
        let mut damaged = talk.to_vec();
        let mut random = Rng::with_seed(seed);
        let at = random.usize(..talk.len());
        let side = random.usize(..2);
        damage(&mut damaged[at][side], &mut random);
        play(new(), &damaged, seed);
        play_with(new(), &damaged, seed, Commits::Deferred);
        // Answers that nobody asked for have no one meaning, so compare only up to the damaged
        // request.
        if side == 0 {
            damaged.truncate(at + 1);
            damaged[at][1].clear();
            assert_eq!(
                play(new(), &damaged, seed),
                play(new(), &damaged, 0),
                "seed {seed}"
            );
        }
    }
}

fn greet(mut greeting: impl Greeting, bytes: &[u8], seed: u64) -> (String, usize) {
    let mut from_client = Vec::new();
    let mut to_client = Vec::new();
    let outcome = pieces(bytes, seed).find_map(|piece| {
        from_client.extend_from_slice(piece);
        let hello = greeting
            .advance(&mut from_client, &mut to_client)
            .transpose();
        assert!(from_client.capacity() + to_client.capacity() <= 8 * bytes.len() + 256);
        Some(match hello? {
            Ok(Hello::Login {
                user,
                database,
                profile,
            }) => format!("{user} {database} {profile:?}"),
            Ok(Hello::Cancel { id, .. }) => format!("cancel {id}"),
            Ok(Hello::Unsupported(why)) => why.into(),
            Err(error) => error.cause,
        })
    });
    (outcome.unwrap_or_default(), to_client.len())
}

/// Requires `login` to give `hello`, and any damaged form of it to give one result however it is
/// split.
pub(super) fn greeting<G: Greeting>(new: impl Fn() -> G, login: &[u8], hello: &str) {
    for seed in 0..SEEDS {
        assert_eq!(greet(new(), login, seed).0, hello, "seed {seed}");
        let mut damaged = login.to_vec();
        damage(&mut damaged, &mut Rng::with_seed(seed));
        assert_eq!(
            greet(new(), &damaged, seed),
            greet(new(), &damaged, 0),
            "seed {seed}"
        );
    }
}

/// Requires `bytes` to show as `shown`, and any damaged form of them to show as a text of bounded
/// size.
pub(super) fn params(
    decode: fn(&[u8], &[u32]) -> Vec<String>,
    bytes: &[u8],
    types: &[u32],
    shown: &str,
) {
    assert_eq!(decode(bytes, types).join(", "), shown);
    for seed in 0..SEEDS {
        let mut damaged = bytes.to_vec();
        damage(&mut damaged, &mut Rng::with_seed(seed));
        assert!(
            decode(&damaged, types).concat().len() <= 1000 + 100 * bytes.len(),
            "seed {seed}"
        );
    }
}

#[test]
fn any_bytes_survive_being_text() {
    for seed in 0..SEEDS {
        let mut bytes = "SELECT 'żółć 🦀'".as_bytes().to_vec();
        damage(&mut bytes, &mut Rng::with_seed(seed));
        assert_eq!(super::wire::bytes_of(&super::wire::text_of(&bytes)), bytes);
    }
}
