//! MySQL's decoders, on split and damaged bytes.

use super::codes::capability;
use super::greeting::MyGreeting;
use super::packet;
use super::values;
use super::wire::MyWire;
use crate::engine::fuzz;

fn packets(first: u8, payloads: &[&[u8]]) -> Vec<u8> {
    let mut bytes = Vec::new();
    payloads
        .iter()
        .zip(first..)
        .for_each(|(payload, sequence)| packet::put(&mut bytes, sequence, payload));
    bytes
}

#[test]
fn statements_and_replies() {
    for no_eof in [false, true] {
        let end: &[u8] = if no_eof {
            b"\xfe\0\0\x02\0\0\0"
        } else {
            b"\xfe\0\0\x02\0"
        };
        let columns = |count| {
            [
                vec![&b"\x03def"[..]; count],
                vec![end; usize::from(!no_eof)],
            ]
            .concat()
        };
        let wide = [&b"\xfc\x70\x17"[..], &[b'x'; 6000]].concat();
        let done = &b"\0\x03\0\x02\0\0\0"[..];
        let more = &b"\0\0\0\x0a\0\0\0"[..];
        let prepared = &b"\0\x01\0\0\0\x01\0\x02\0\0\0\0"[..];
        let talk = [
            [
                packets(0, &[b"\x03DO 0; SELECT a"]),
                packets(
                    1,
                    &[vec![more, b"\x01"], columns(1), vec![&wide, b"\xfb", end]].concat(),
                ),
            ],
            [
                packets(0, &[b"\x16SELECT ?, ?"]),
                packets(1, &[vec![prepared], columns(2), columns(1)].concat()),
            ],
            [
                packets(0, &[&[b"\x18\x01\0\0\0\0\0", &wide[..]].concat()]),
                Vec::new(),
            ],
            [
                packets(0, &[b"\x17\x01\0\0\0\0\x01\0\0\0\0\x01\xfc\0\x01\0\x07"]),
                packets(
                    1,
                    &[vec![&b"\x01"[..]], columns(1), vec![b"\0\0\x07", end]].concat(),
                ),
            ],
            [
                packets(0, &[b"\x17\x01\0\0\0\0\x01\0\0\0\0\0\x01a\x08"]),
                packets(1, &[b"\xff\xbd\x04#40001no"]),
            ],
            [
                packets(0, &[b"\x17\x01\0\0\0\x01\x01\0\0\0\x03\0"]),
                packets(
                    1,
                    &[
                        b"\x01",
                        b"\x03def",
                        if no_eof {
                            b"\xfe\0\0\x42\0\0\0"
                        } else {
                            b"\xfe\0\0\x42\0"
                        },
                    ],
                ),
            ],
            [
                packets(0, &[b"\x1c\x01\0\0\0\x09\0\0\0"]),
                packets(1, &[b"\0\0\x07", end]),
            ],
            [packets(0, &[b"\x19\x01\0\0\0"]), Vec::new()],
            [packets(0, &[b"\x03LOAD DATA"]), packets(1, &[b"\xfbfile"])],
            [packets(2, &[b"\x01\n", &wide, b""]), packets(5, &[done])],
        ];
        let events = [
            [
                "Step DO 0; SELECT a []",
                "= 2",
                "Preparation SELECT ?, ? []",
                "= ok",
                "Step SELECT ?, ? […, 7]",
            ],
            [
                "= 1",
                "Step SELECT ?, ? ['a', 8]",
                "= 40001",
                "Step SELECT ?, ? [NULL, NULL]",
                "= 0",
            ],
            [
                "Internal SELECT ?, ? []",
                "= 1",
                "Step LOAD DATA []",
                "= 3",
                "at rest",
            ],
        ];
        fuzz::wire(|| MyWire::new(no_eof), &talk, events.as_flattened());
    }
}

#[test]
fn logins() {
    let new = || MyGreeting::new("8.4.0", &mut Vec::new());
    let start = [
        &(capability::BASIC | capability::CONNECT_WITH_DB).to_le_bytes()[..],
        &[0, 0, 0, 1, 45],
        &[0; 23],
        b"ann\0\x02pwshop\0",
    ]
    .concat();
    let direct = packets(1, &[&[&start[..], b"caching_sha2_password\0"].concat()]);
    let switched = [
        packets(1, &[&[&start[..], b"mysql_native_password\0"].concat()]),
        packets(3, &[b"proof"]),
    ];
    for login in [direct, switched.concat()] {
        fuzz::greeting(new, &login, r#"ann shop [("0", "45")]"#);
    }
}

#[test]
fn parameters() {
    let cases: [(u32, &[u8], &str); 8] = [
        (1, b"\xff", "-1"),
        (0x8008, &[0xff; 8], "18446744073709551615"),
        (5, &1.5_f64.to_le_bytes(), "1.5"),
        (10, b"\x04\xa8\x07\x01\x02", "1960-01-02"),
        (11, b"\x08\x01\x01\0\0\0\x02\x03\x04", "-26:03:04"),
        (
            12,
            b"\x07\xd0\x07\x01\x02\x03\x04\x05",
            "2000-01-02 03:04:05",
        ),
        (252, b"\x02\0\xff", "0x00ff"),
        (253, b"", "…"),
    ];
    for (kind, value, shown) in cases {
        fuzz::params(
            values::of_params,
            &[&[1, 0], value].concat(),
            &[6, kind],
            &format!("NULL, {shown}"),
        );
    }
}
