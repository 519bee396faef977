use fermata_common::limits;
use fermata_runner::tools::Output;

use crate::support::*;

fn bench(mock: &Mock, keys: &str) -> Bench {
    Bench::new(&format!("[tools.t]\nurl = 'http://{}/t'\n{keys}", mock.address))
}

#[tokio::test]
async fn a_call_arrives_byte_for_byte_with_its_ids() {
    let mock = Mock::start(|_| respond(200, "", "done"));
    let bench = bench(&mock, "headers.X-Team = 'ops'\nheaders_env.Authorization = 'BEARER'");
    assert_eq!(ok(bench.call("t", EXACT).await), "done");

    let [request] = &mock.requests()[..] else { panic!("expected one request") };
    assert_eq!((&*request.method, &*request.body), ("POST", EXACT));
    for (name, value) in [
        ("content-type", "application/json"),
        ("idempotency-key", "call-1"),
        ("fermata-tenant", "acme"),
        ("fermata-session-id", "caf%C3%A9%20100%25"),
        ("fermata-run-id", "run-1"),
        ("fermata-call-id", "call-1"),
        ("fermata-context", r#"{ "who":"Zo\u00eb \ud83c\udfbb","id":18446744073709551617}"#),
        ("x-team", "ops"),
        ("authorization", "Bearer s3cret-t0ken"),
    ] {
        assert_eq!(request.headers[name], value);
    }
}

#[tokio::test]
async fn a_refused_connection_is_a_known_error_without_credentials() {
    let (_socket, address) = closed_port();
    let bench = Bench::new(&format!("tools.t.url = 'http://me:{SECRET}@{address}/?k={SECRET}'"));
    let text = error(bench.call("t", "{}").await);
    assert_has(&text, "did not run: could not connect");
    assert!(!text.contains(SECRET));
}

#[tokio::test]
async fn an_error_status_is_known_and_a_redirect_is_not_followed() {
    for status in [302, 307, 400, 429, 500, 503] {
        let mock = Mock::start(move |_| respond(status, "location: /elsewhere\r\n", "no stock"));
        let text = error(bench(&mock, "").call("t", "{}").await);
        assert!(
            text.starts_with(&format!("HTTP {status}")) && text.ends_with("no stock"),
            "{text}"
        );
        assert_eq!(mock.requests().len(), 1);
    }
}

#[tokio::test]
async fn a_call_without_a_whole_reply_is_unknown_and_never_sent_again() {
    let faults: [fn() -> Act; 6] = [
        || Act::SendAndClose(vec![]),
        || Act::SendAndClose(b"HTTP/1.1 200 OK\r\ncontent-length: 9\r\n\r\nhalf".into()),
        || Act::SendAndClose(b"not HTTP\r\n\r\n".into()),
        || respond(502, "", ""),
        || respond(524, "", ""),
        || respond(504, "", ""),
    ];
    for fault in faults {
        let mock =
            Mock::start(move |r| if r.body == "{}" { respond(200, "", "") } else { fault() });
        let bench = bench(&mock, "");
        // On a reused connection, clients are most tempted to try again.
        ok(bench.call("t", "{}").await);
        unknown(bench.call("t", EXACT).await);
        assert_eq!(mock.requests().len(), 2);
    }
}

#[tokio::test]
async fn a_timeout_is_unknown() {
    let mock = Mock::start(|_| Act::Stall);
    assert_eq!(unknown(bench(&mock, "timeout = '3s'").call("t", "{}").await), "no reply within 3s");
}

#[tokio::test]
async fn calls_share_connections() {
    let mock = Mock::start(|_| respond(200, "", "ok"));
    let bench = bench(&mock, "");
    for _ in 0..10 {
        ok(bench.call("t", "{}").await);
    }
    assert!(mock.requests().windows(2).any(|pair| pair[0].peer_port == pair[1].peer_port));
}

#[tokio::test]
async fn a_key_that_may_be_no_secret_is_scrubbed_only_if_it_is_long() {
    let mock = Mock::start(|_| respond(200, "", format!("PROD-123 {SECRET}")));
    let keys = format!("headers.X-Project-Key = 'PROD'\nheaders.X-Functions-Key = '{SECRET}'");
    assert_eq!(ok(bench(&mock, &keys).call("t", "{}").await), "PROD-123 [redacted]");
}

#[tokio::test]
async fn an_echoed_secret_is_scrubbed() {
    let mock =
        Mock::start(|r| respond(401, "", format!("{} {SECRET}", r.headers["authorization"])));
    let with_password = Bench::new(&format!("tools.t.url = 'http://me:{SECRET}@{}'", mock.address));
    for bench in [bench(&mock, "headers_env.Authorization = 'BEARER'"), with_password] {
        assert_eq!(
            error(bench.call("t", "{}").await),
            "HTTP 401 Unauthorized\n[redacted] [redacted]"
        );
    }
}

#[tokio::test]
async fn any_body_gives_a_usable_result() {
    let output = async |body: Vec<u8>| {
        let mock = Mock::start(move |_| respond(200, "content-type: image/png\r\n", &body));
        bench(&mock, "").call("t", "{}").await
    };
    let huge = ok(output("é".repeat(3 << 20).into()).await);
    assert!(huge.len() <= limits::RESULT_BYTES && huge.starts_with('é'));
    assert_has(&huge, "é\n[output cut here");
    assert_eq!(ok(output(b"caf\xe9".into()).await), "caf\u{fffd}");
    assert_eq!(ok(output([0, 0xff].repeat(500)).await), "[1000 bytes of binary data, left out]");
    assert_has(&ok(output([PNG, &vec![0; 3 << 20]].concat()).await), "an image, left out");
    let Output::Known { attachments, .. } = output(PNG.into()).await else { panic!("unknown") };
    assert_eq!(attachments[0].media_type, "image/png");
}

#[tokio::test]
async fn text_is_decoded_as_declared() {
    let cases: [(&str, &[u8], &str); 7] = [
        ("text/plain ; charset=latin1", b"caf\xe9", "café"),
        ("text/plain; charset=ISO-8859-1", b"caf\xe9", "café"),
        ("application/json;charset=\"Shift_JIS\"", b"\x93\xfa\x96\x7b", "日本"),
        ("text/html; Charset=windows-1251", b"\xe4\xe0", "да"),
        ("text/plain; charset=utf-16le", b"o\0k\0", "ok"),
        ("text/plain; charset=unheard-of", "é".as_bytes(), "é"),
        ("text/plain", b"a\0\xff", "a\u{fffd}\u{fffd}"),
    ];
    for (media_type, bytes, text) in cases {
        let header = format!("content-type: {media_type}\r\n");
        let mock = Mock::start(move |_| respond(200, &header, bytes.repeat(50)));
        assert_eq!(ok(bench(&mock, "").call("t", "{}").await), text.repeat(50), "{media_type}");
    }
}

#[tokio::test]
async fn a_redirect_that_only_adds_a_slash_is_followed() {
    let mock = Mock::start(|request| match &*request.path {
        "/t" => respond(307, "location: /t/\r\n", ""),
        _ => respond(200, "", &request.body),
    });
    assert_eq!(ok(bench(&mock, "").call("t", EXACT).await), EXACT);
    assert_eq!(mock.requests()[1].headers["idempotency-key"], "call-1");
}
