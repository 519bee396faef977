//! The webhook hears of every new approval, signed, whatever fails in between.

use std::sync::Arc;

use axum::http::{HeaderMap, StatusCode, Uri};
use base64::{Engine, prelude::BASE64_STANDARD};
use ring::hmac;
use serde_json::Value;
use tokio::sync::mpsc;

use crate::support::*;

const KEY: &[u8] = b"thirty-two bytes of signing key.";

struct Delivery {
    uri: Uri,
    headers: HeaderMap,
    body: String,
    answer: tokio::sync::oneshot::Sender<StatusCode>,
}

impl Delivery {
    /// Verifies the signature, answers, and gives the id and the body.
    fn answer(self, status: StatusCode) -> (String, Value) {
        let header = |name| self.headers[name].to_str().unwrap();
        let signed =
            format!("{}.{}.{}", header("webhook-id"), header("webhook-timestamp"), self.body);
        let signature = header("webhook-signature").strip_prefix("v1,").unwrap();
        let signature = BASE64_STANDARD.decode(signature).unwrap();
        hmac::verify(&hmac::Key::new(hmac::HMAC_SHA256, KEY), signed.as_bytes(), &signature)
            .expect("the signature is wrong");
        let now = std::time::UNIX_EPOCH.elapsed().unwrap().as_secs();
        assert!(now.abs_diff(header("webhook-timestamp").parse().unwrap()) < 300);
        assert_eq!(self.uri, "/hook/path-secret?key=query-secret");
        self.answer.send(status).ok();
        (header("webhook-id").to_owned(), serde_json::from_str(&self.body).unwrap())
    }
}

/// Holds each delivery until the test answers it.
struct Receiver {
    url: String,
    deliveries: mpsc::UnboundedReceiver<Delivery>,
    _task: Background,
}

impl Receiver {
    async fn start() -> Self {
        let (sender, deliveries) = mpsc::unbounded_channel();
        let sender = Arc::new(sender);
        let receive = async move |uri: Uri, headers: HeaderMap, body: String| {
            let (answer, answered) = tokio::sync::oneshot::channel();
            sender.send(Delivery { uri, headers, body, answer }).ok();
            (answered.await.unwrap_or(StatusCode::GONE), [("location", "/elsewhere")])
        };
        let (url, task) = serve_http(axum::Router::new().fallback(receive)).await;
        Self { url, deliveries, _task: task }
    }

    async fn next(&mut self) -> Delivery {
        within("a delivery", self.deliveries.recv()).await.unwrap()
    }
}

fn announcing_to(url: &str) -> Setup {
    let url = url.replace("://", "://hook:password-secret@") + "/hook/path-secret?key=query-secret";
    World::with([calls("refund", r#"{"order":123456789012345678901234567890}"#), says("Done.")])
        .config(&format!("webhook = {{ url = '{url}', secret_env = 'HOOK', timeout = '5m' }}"))
        .variable("HOOK", &format!("whsec_{}", BASE64_STANDARD.encode(KEY)))
}

#[tokio::test]
async fn a_new_approval_is_announced_although_the_receiver_fails_at_first() {
    let mut receiver = Receiver::start().await;
    let rules = "rules = [{ tool = 'refund', action = 'ask', summary = 'Refund {args.order}' }]";
    let world = announcing_to(&receiver.url).agent(rules).tenant("acme").start().await;
    let run = world.start_run_as(Credentials::default().in_tenant("acme"), message("Refund")).await;
    let approval = run.next_approval().await;

    let first = receiver.next().await;
    let basic = format!("Basic {}", BASE64_STANDARD.encode("hook:password-secret"));
    assert_eq!(first.headers["authorization"], basic);
    let (id, body) = first.answer(StatusCode::TEMPORARY_REDIRECT);
    assert_eq!((&id, &body["type"]), (&approval.id, &json!("approval.requested")));
    assert!(body["timestamp"].as_str().unwrap().ends_with('Z'));
    assert_eq!(body["data"]["tenant"], "acme");
    assert_eq!(body["data"]["summary"], "Refund 123456789012345678901234567890");
    assert_eq!(body["data"]["arguments_json"], r#"{"order":123456789012345678901234567890}"#);

    assert_eq!(receiver.next().await.answer(StatusCode::NO_CONTENT), (id, body));
    assert_contains(&world.log(), "redirects are not followed");
    world.check_history().await;
}

#[tokio::test]
async fn a_notice_outlives_its_runner_and_a_delivered_one_is_not_repeated() {
    let mut receiver = Receiver::start().await;
    let world = announcing_to(&receiver.url).start().await;
    world.send("Refund").await;
    receiver.next().await.answer(StatusCode::OK);
    let approval = world.send("Refund").await.next_approval().await;
    let _unanswered = receiver.next().await;
    // A whole round later, the first notice has surely been settled.
    world.send("Refund").await;
    let (third, _) = receiver.next().await.answer(StatusCode::BAD_GATEWAY);

    world.restart_runner().await;
    let mut again = Vec::new();
    for _ in 0..2 {
        again.push(receiver.next().await.answer(StatusCode::OK).0);
    }
    again.sort();
    assert_eq!(again, [approval.id.clone(), third]);
    world.check_history().await;
}

#[tokio::test]
async fn a_receiver_that_hangs_holds_up_no_run_no_other_delivery_and_no_shutdown() {
    let mut receiver = Receiver::start().await;
    let world = announcing_to(&receiver.url).start().await;
    let run = world.send("Refund").await;
    let _hanging = receiver.next().await;
    run.next_approval().await.approve().await;
    assert_eq!(run.answer().await, "Done.");

    let other = world.send("Refund").await.next_approval().await;
    assert_eq!(receiver.next().await.answer(StatusCode::OK).0, other.id);
    assert!(world.runner().stop().await.success());
}

#[tokio::test]
async fn neither_the_secret_nor_the_url_reaches_a_log() {
    let (receiver, closed) = (Receiver::start().await, Port::reserve());
    let answers_gone = receiver.url;
    drop(receiver.deliveries);
    for url in [answers_gone, closed.url()] {
        let world = announcing_to(&url).variable("RUST_LOG", "trace").start().await;
        world.send("Refund").await;
        world.runner().logged("the webhook was not delivered").await;
        let log = world.log();
        let encoded = [KEY, b"hook:password-secret"].map(|bytes| BASE64_STANDARD.encode(bytes));
        for secret in ["password-secret", "path-secret", "query-secret", &encoded[0], &encoded[1]] {
            assert!(!log.contains(secret), "the log holds {secret}");
        }
    }
}

#[tokio::test]
async fn a_malformed_secret_stops_the_runner_without_being_shown() {
    let port = Port::reserve();
    let world = announcing_to(&port.url()).variable("HOOK", "whsec_?hush?").prepare().await;
    let runner = world.spawn("runner", world.runner_command(&world.store_port().url()));
    assert!(!runner.logged("not base64").await.contains("hush"));
    assert!(!runner.exited().await.success());
}

const PLAIN_SECRET_WARNING: &str = "give them whsec_ followed by the secret in base64";

#[tokio::test]
async fn a_plain_secret_signs_as_it_is_and_is_warned_of() {
    let (mut receiver, plain) = (Receiver::start().await, str::from_utf8(KEY).unwrap());
    let world = announcing_to(&receiver.url).variable("HOOK", plain).start().await;
    world.runner().logged(PLAIN_SECRET_WARNING).await;
    world.send("Refund").await;
    receiver.next().await.answer(StatusCode::OK);
    assert!(!world.log().contains(plain));
    world.check_history().await;
}

#[tokio::test]
#[ignore = "needs python3 with standardwebhooks"]
async fn the_manuals_sample_and_the_standard_library_verify_either_kind_of_secret() {
    let manual = include_str!("../../docs/approvals.md");
    let sample = manual.split("```").find(|block| block.contains("def is_genuine")).unwrap();
    let script = sample.trim_start_matches("python").to_owned()
        + r#"
import json, sys, standardwebhooks
secret, for_library, headers, body = sys.argv[1], sys.argv[2], json.loads(sys.argv[3]), sys.argv[4].encode()
assert is_genuine(secret, headers, body) and not is_genuine(secret, headers, body + b" ")
print(standardwebhooks.Webhook(for_library).verify(body, headers)["type"])
"#;
    let standard = |key: &[u8]| format!("whsec_{}", BASE64_STANDARD.encode(key));
    for (secret, for_library) in [
        (standard(KEY), standard(KEY)),
        (standard(KEY).replace('=', ""), standard(KEY)),
        ("mot de passé\n".to_owned(), standard("mot de passé".as_bytes())),
        ("deadbeef".to_owned(), standard(b"deadbeef")),
    ] {
        let mut receiver = Receiver::start().await;
        let world = announcing_to(&receiver.url).variable("HOOK", &secret).start().await;
        world.send("Refund").await;
        let Delivery { headers, body, .. } = receiver.next().await;
        let headers = headers.iter().map(|(name, value)| (name.as_str(), value.to_str().unwrap()));
        let headers = headers.collect::<Value>().to_string();
        let mut python = std::process::Command::new("python3");
        python.args(["-c", &script, &secret, &for_library, &headers, &body]);
        assert_eq!(world.spawn("python", python).output().await, "approval.requested");
        assert_eq!(world.log().contains(PLAIN_SECRET_WARNING), !secret.starts_with("whsec_"));
        world.check_history().await;
    }
}

#[tokio::test]
async fn decisions_client_calls_and_ended_runs_are_announced_with_labels_once_a_reload_asks_for_them()
 {
    let mut receiver = Receiver::start().await;
    let client_tool = "tools.refund = false\ntools.pick = { description = 'Pick.', client = true }";
    let world = announcing_to(&receiver.url).config(client_tool).start().await;
    world.provider.rescript([calls("pick", "{}"), says("Done.")]);
    world.reload("webhook.events = ['approval.requested', 'approval.decided', 'client_call.requested', 'run.finished']").await;
    let labels = [("order".to_owned(), "7".to_owned())].into();
    let run = world.start_run(pb::StartRunRequest { labels, ..message("Go") }).await;
    let mut ids = std::collections::BTreeSet::new();
    let mut next = async || {
        let (id, body) = receiver.next().await.answer(StatusCode::OK);
        let data = &body["data"];
        assert_eq!(
            (&data["labels"], &data["tenant"]),
            (&json!({ "order": "7" }), &json!("default"))
        );
        assert_eq!(
            (&data["session_id"], &data["run_id"]),
            (&json!(run.session_id), &json!(run.id))
        );
        assert!(ids.insert(id) && body["timestamp"].is_string());
        (body["type"].as_str().unwrap().to_owned(), data.clone())
    };
    assert_eq!(next().await.0, "approval.requested");
    run.next_approval().await.approve().await;
    let both = std::collections::BTreeMap::from([next().await, next().await]);
    assert_eq!(both["approval.decided"]["state"], "APPROVAL_STATE_APPROVED");
    let call_id = both["client_call.requested"]["call_id"].as_str().unwrap();
    world.client().submit_tool_result(run.tool_result(call_id, "Red.")).await.unwrap();
    let (kind, end) = next().await;
    assert_eq!((kind.as_str(), &end["text"]), ("run.finished", &json!("Done.")));
    world.check_history().await;
}
