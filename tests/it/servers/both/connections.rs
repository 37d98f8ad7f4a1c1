//! Logging in as people configure it, and being told why not.

use std::net::TcpListener;
use std::time::{Duration, Instant};

use super::*;

#[test]
fn logins() {
    let server = Server::start_with(Some("server"), &[]);
    let own: &[fn(&Server)] = &[
        passwords,
        no_right_to_create_databases,
        sockets_and_ipv6,
        proxy::one_that_makes_up_ids_is_accepted,
        tls_is_verified_as_the_url_asks,
        a_server_that_demands_tls,
    ];
    in_turn(
        &server,
        &[own, environment::CHECKS, LOGINS, &[other_tls_set_ups]].concat(),
    );
}

/// First, while MySQL has cached no password and so must be sent it under RSA.
fn passwords(server: &Server) {
    let url = server.user("app");
    refused(
        &url.replace(PASSWORD, &format!("{PASSWORD}x")),
        &["app", "Check the user and password"],
    );
    refused(
        &url.replace(&format!(":{PASSWORD}"), ""),
        &["app", "Check the user and password"],
    );
    // MySQL has several ways to refuse an unknown user, and picks one for each name.
    for n in 0..12 {
        refused(
            &server.url(&format!("nobody{n}")),
            &["Check the user and password"],
        );
    }
    assert!(!works(&url));

    let password = "p@ss:w/o?r#d %41+&='\"$é\u{a0}and longer than a nonce";
    server.user_with_password("special", password);
    server.sql(&MAY_CREATE.replace("{}", "special"));
    works(&server.url("special").replace(PASSWORD, &encoded(password)));
}

fn no_right_to_create_databases(server: &Server) {
    server.user_with_password("meek", PASSWORD);
    follow_advice(server, &server.url("meek"), "may not create databases");
}

fn sockets_and_ipv6(server: &Server) {
    server.user("near");
    works(&socket_url(server, &format!("near:{PASSWORD}"), HOME));
    works(&server.url_at("near", "localhost", NO_TLS));
    if has_ipv6() {
        assert!(!works(&server.url_at("near", "[::1]", NO_TLS)));
        assert!(works(&server.url_at("near", "[::1]", REQUIRE)));
    }
}

fn tls_is_verified_as_the_url_asks(server: &Server) {
    server.user("wary");
    let url = |host, mode, ca| {
        server.url_at(
            "wary",
            host,
            &format!("{mode}&ssl-ca={}", encoded(server.file(ca))),
        )
    };
    assert!(works(&server.url_at("wary", "127.0.0.1", REQUIRE)));
    assert!(works(&server.url_at("wary", "127.0.0.1", "")));
    assert!(works(&url("localhost", VERIFY_HOST, "ca.crt")));
    assert!(works(&url("127.0.0.1", VERIFY_CA, "ca.crt")));
    refused(
        &url("127.0.0.1", VERIFY_HOST, "ca.crt"),
        &["not valid for name", "Use the host name"],
    );
    refused(
        &url("localhost", VERIFY_CA, "other.crt"),
        &["UnknownIssuer", "its authority's file"],
    );
    refused(
        &server.url_at("wary", "localhost", VERIFY_HOST),
        &["UnknownIssuer"],
    );
    refused(
        &url("localhost", VERIFY_HOST, "missing.crt"),
        &["cannot read", "missing.crt"],
    );
    refused(
        &url("localhost", VERIFY_HOST, "ca.key"),
        &["ca.key is not the certificate"],
    );

    // Many TLS records each way, of which the socket shows only the first as waiting.
    bank(&url("localhost", VERIFY_HOST, "ca.crt")).run(async |race| {
        let large = "x".repeat(1 << 20);
        assert!(text(race.pool(), &format!("SELECT '{large}'")).await == large);
    });
}

fn a_server_that_demands_tls(server: &Server) {
    let (plain, _) = (server.user("secure"), server.user("holder"));
    server.sql(DEMAND_TLS);
    refused(&plain, &["If the server requires TLS"]);
    assert!(works(&server.url_at("secure", "127.0.0.1", "")));

    let [certificate, key] = ["client.crt", "client.key"].map(|file| encoded(server.file(file)));
    refused(
        &server.url_at("holder", "127.0.0.1", REQUIRE),
        &["Check the user"],
    );
    assert!(works(&server.url_at(
        "holder",
        "127.0.0.1",
        &format!("{REQUIRE}&ssl-cert={certificate}&ssl-key={key}")
    )));
}

/// Last, since it restarts the server.
fn other_tls_set_ups(server: &Server) {
    server.user("late");
    server.restart(Some("old"), &[]);
    assert!(works(&server.url_at("late", "127.0.0.1", REQUIRE)));
}

#[test]
fn a_bad_url_is_explained_and_not_shown() {
    let port = Port::reserve();
    let at = format!("127.0.0.1:{}", port.number);
    refused(
        &format!("{SCHEME}://app:{PASSWORD}@{at}/app"),
        &[&format!("cannot use {NAME} at {at}"), "Start the server"],
    );
    for url in [
        format!("app:{PASSWORD}@{at}"),
        format!("http://app:{PASSWORD}@{at}"),
        PASSWORD.into(),
    ] {
        refused(
            &url,
            &[&format!("is not a {NAME} URL"), "user:password@host"],
        );
    }
    let mut unreadable = vec![
        format!("app:{PASSWORD}@127.0.0.1:99999"),
        format!("app:{PASSWORD}@[::1/app"),
        format!("app:{PASSWORD}@{at}?sslmode=maybe"),
    ];
    // With a bare mark in the password, what comes before it reads as a host and a port.
    for mark in ["/", "?", "#", "?a="] {
        unreadable.extend([
            format!("app:{PASSWORD}{mark}x@{at}"),
            format!("{at}{mark}{PASSWORD}@{at}/app"),
        ]);
    }
    for rest in unreadable {
        refused(
            &format!("{SCHEME}://{rest}"),
            &["URL cannot be read", "percent-encoded"],
        );
    }
}

#[test]
fn a_server_that_never_answers_holds_up_parallel_tests_only_once() {
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let (url, start) = (
        format!(
            "{SCHEME}://app:{PASSWORD}@{}/app",
            silent.local_addr().unwrap()
        ),
        Instant::now(),
    );
    let check: fn(&String) = |url| {
        drop(refused(
            url,
            &["the server does not answer", "correct its URL"],
        ))
    };
    together(&url, &[check; 16]);
    assert!(
        start.elapsed() < Duration::from_secs(60),
        "took {:?}",
        start.elapsed()
    );
}

#[test]
fn missing_programs_come_with_the_install_command() {
    let project = project();
    let mut child = project.start("race", &[(BIN, project.path("").to_str().unwrap())]);
    child
        .fails()
        .saying(&[BIN, "which has no", "apt-get install", "brew install"]);
}
