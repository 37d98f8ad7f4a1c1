//! PostgreSQL's decoders, on split and damaged bytes.

use super::greeting::PgGreeting;
use super::wire::PgWire;
use super::{message, values};
use crate::engine::fuzz;

fn messages(all: &[(u8, &[u8])]) -> Vec<u8> {
    let mut bytes = Vec::new();
    all.iter()
        .for_each(|(tag, body)| message::put(&mut bytes, *tag, &[body]));
    bytes
}

fn sized(value: &[u8]) -> Vec<u8> {
    [&(value.len() as u32).to_be_bytes(), value].concat()
}

#[test]
fn statements_and_replies() {
    let sync = (b'S', &b""[..]);
    let idle = (b'Z', &b"I"[..]);
    let open = (b'Z', &b"T"[..]);
    let run = (b'E', &[0; 5][..]);
    let bound = (b'2', &b""[..]);
    let bind = [
        b"\0a\0\0\x01\0\x01\0\x01",
        &sized(&[0, 0, 0, 7])[..],
        b"\0\0",
    ]
    .concat();
    let wide = [&[0, 1], &sized(&[b'x'; 6000])[..]].concat();
    let talk = [
        [
            messages(&[(b'Q', b"BEGIN\0")]),
            messages(&[(b'C', b"BEGIN\0"), open]),
        ],
        [
            messages(&[(b'P', b"a\0SELECT $1\0\0\0"), (b'D', b"Sa\0"), sync]),
            messages(&[
                (b'1', b""),
                (b't', b"\0\x01\0\0\0\x17"),
                (b'T', b"\0\0"),
                open,
            ]),
        ],
        [
            messages(&[(b'P', b"b\0COPY t FROM STDIN\0\0\0"), sync]),
            messages(&[(b'1', b""), open]),
        ],
        [
            messages(&[(b'B', &bind), run, sync]),
            messages(&[
                bound,
                (b'D', &wide),
                (b'N', b"Mnote\0\0"),
                (b'D', b"\0\0"),
                (b'C', b"SELECT 2\0"),
                open,
            ]),
        ],
        [
            messages(&[(b'B', b"\0b\0\0\0\0\0\0\0"), run, sync]),
            messages(&[bound, (b'G', b"\0\0\0")]),
        ],
        [
            messages(&[(b'd', &wide), (b'c', b""), sync]),
            messages(&[(b'C', b"COPY 1\0"), open]),
        ],
        [
            messages(&[(b'B', &bind), run, sync]),
            messages(&[(b'E', b"C40001\0Mno\0\0"), (b'Z', b"E")]),
        ],
        [
            messages(&[(b'Q', b"ROLLBACK\0")]),
            messages(&[(b'C', b"ROLLBACK\0"), idle]),
        ],
        [
            messages(&[(b'F', b"\0\0\x03\xbe\0\0\0\0\0\0")]),
            messages(&[(b'V', &sized(b"0")), idle]),
        ],
    ];
    let events = [
        [
            "Step BEGIN []",
            "= ok",
            "Step SELECT $1 []",
            "Preparation COPY t FROM STDIN []",
        ],
        [
            "Continuation SELECT $1 [7]",
            "= 2",
            "Step COPY t FROM STDIN []",
            "= 1",
        ],
        ["Step SELECT $1 [7]", "= 40001", "Step ROLLBACK []", "= ok"],
    ];
    fuzz::wire(
        PgWire::default,
        &talk,
        &[
            events.as_flattened(),
            &["Step FUNCTION CALL lo_tell []", "= ok", "at rest"],
        ]
        .concat(),
    );
}

#[test]
fn logins() {
    let mut login = Vec::new();
    let mut cancel = Vec::new();
    message::put_untagged(&mut login, &[&super::login::SSL_REQUEST.to_be_bytes()]);
    message::put_untagged(
        &mut login,
        &[
            &[0, 3, 0, 2],
            b"user\0ann\0_pq_.x\0y\0database\0shop\0TimeZone\0UTC\0\0",
        ],
    );
    message::put(&mut login, b'p', &[b"secret\0"]);
    fuzz::greeting(
        PgGreeting::default,
        &login,
        r#"ann shop [("TimeZone", "UTC")]"#,
    );
    message::put_untagged(
        &mut cancel,
        &[&80877102_u32.to_be_bytes(), &[0, 0, 0, 9, 1, 2, 3, 4]],
    );
    fuzz::greeting(PgGreeting::default, &cancel, "cancel 9");
}

#[test]
fn parameters() {
    let words = |words: &[i16]| {
        words
            .iter()
            .flat_map(|word| word.to_be_bytes())
            .collect::<Vec<_>>()
    };
    let cases = [
        (16, vec![1], "true"),
        (17, b"ab".into(), "0x6162"),
        (20, (-5_i64).to_be_bytes().into(), "-5"),
        (25, "żółć".into(), "'żółć'"),
        (701, 1.5_f64.to_be_bytes().into(), "1.5"),
        (1082, (-14_610_i32).to_be_bytes().into(), "1960-01-01"),
        (1083, 3_723_000_000_i64.to_be_bytes().into(), "01:02:03"),
        (
            1184,
            (-1_i64).to_be_bytes().into(),
            "1999-12-31T23:59:59.999999Z",
        ),
        (1114, i64::MAX.to_be_bytes().into(), "infinity"),
        (
            1186,
            words(&[0, 0, 0, 1000, 0, 2, 0, 0]),
            "2 days 00:00:00.001",
        ),
        (869, vec![2, 24, 0, 4, 10, 0, 0, 1], "10.0.0.1/24"),
        (3904, vec![18, 0, 0, 0, 4, 0, 0, 0, 7], "[7,)"),
        (1700, words(&[3, 1, 0x4000, 2, 1, 2345, 6700]), "-12345.67"),
        (1700, words(&[1, -2, 0, 5, 5000]), "0.00005"),
        (1700, words(&[1, 1, 0, 0, 2]), "20000"),
        (2950, vec![0xab; 16], "abababab-abab-abab-abab-abababababab"),
        (3802, b"\x01{}".into(), "'{}'"),
        (
            1005,
            words(&[0, 1, 0, 1, 0, 21, 0, 2, 0, 1, 0, 2, 9, -1, -1]),
            "{9,NULL}",
        ),
    ];
    for (oid, value, shown) in cases {
        fuzz::params(
            values::of_params,
            &[&[0, 1, 0, 1, 0, 1], &sized(&value)[..]].concat(),
            &[oid],
            shown,
        );
    }
    fuzz::params(
        values::of_params,
        &[&[0, 0, 0, 3], &sized(b"7")[..], &[0xff; 4]].concat(),
        &[23; 3],
        "'7', NULL, …",
    );
}
