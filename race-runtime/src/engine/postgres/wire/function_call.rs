//! The text that stands for a FunctionCall message, which names its function by oid.

/// The functions that drivers call this way. Their oids are the same in every version.
const LARGE_OBJECTS: &[(u32, &str)] = &[
    (715, "lo_create"),
    (952, "lo_open"),
    (953, "lo_close"),
    (954, "loread"),
    (955, "lowrite"),
    (956, "lo_lseek"),
    (957, "lo_creat"),
    (958, "lo_tell"),
    (964, "lo_unlink"),
    (1004, "lo_truncate"),
    (3170, "lo_lseek64"),
    (3171, "lo_tell64"),
    (3172, "lo_truncate64"),
];

pub(super) fn text(oid: u32) -> String {
    match LARGE_OBJECTS.iter().find(|(known, _)| *known == oid) {
        Some((_, name)) => format!("FUNCTION CALL {name}"),
        None => format!("FUNCTION CALL {oid}"),
    }
}
