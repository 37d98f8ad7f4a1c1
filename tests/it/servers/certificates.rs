//! A private authority, and the certificates that it signs.

use std::path::Path;
use std::process::Command;

use super::process::{hand_over, run_to_end};

/// Writes `<name>.crt` and `<name>.key` for `ca`, `server`, `client`, `old` (X.509 version 1) and
/// `other` (a second authority). The server's is for `localhost` alone, and the client's for the
/// user `holder`.
pub fn issue(dir: &Path) {
    let openssl = |line: String| {
        run_to_end(
            Command::new("openssl")
                .current_dir(dir)
                .args(line.split(' ')),
        )
    };
    let request = |name: &str, subject: &str, rest: &str| {
        let key =
            "-newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -pkeyopt ec_param_enc:named_curve";
        openssl(format!(
            "req -new {key} -nodes -keyout {name}.key -subj /CN={subject} {rest}"
        ));
    };
    for name in ["ca", "other"] {
        request(name, name, &format!("-x509 -days 2 -out {name}.crt"));
    }
    std::fs::write(dir.join("names"), "subjectAltName=DNS:localhost").unwrap();
    for (name, subject, extensions) in [
        ("server", "localhost", " -extfile names"),
        ("client", "holder", " -extfile names"),
        ("old", "localhost", ""),
    ] {
        request(name, subject, "-out request");
        openssl(format!(
            "x509 -req -in request -CA ca.crt -CAkey ca.key -CAcreateserial -days 2 -out \
             {name}.crt{extensions}"
        ));
    }
    for file in ["ca.crt", "server.crt", "server.key", "old.crt", "old.key"] {
        hand_over(&dir.join(file));
    }
}
