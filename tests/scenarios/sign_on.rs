//! JWTs as bearer tokens. `page_in_browser` has the code flow, against a real provider.

use std::sync::Arc;

use axum::{Json, Router, routing::get};
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD as BASE64};
use parking_lot::Mutex;
use ring::signature::{Ed25519KeyPair, KeyPair};
use serde_json::Value;
use tonic::Code;

use crate::support::*;

struct Issuer {
    url: String,
    /// Each number stands for one key.
    published: Arc<Mutex<Vec<u8>>>,
    task: Background,
}

fn key(number: u8) -> Ed25519KeyPair {
    Ed25519KeyPair::from_seed_unchecked(&[number; 32]).unwrap()
}

fn now() -> u64 {
    std::time::UNIX_EPOCH.elapsed().unwrap().as_secs()
}

impl Issuer {
    async fn start() -> Self {
        let (port, published) = (Port::reserve(), Arc::new(Mutex::new(vec![1])));
        let metadata = json!({ "issuer": port.url(), "jwks_uri": port.url() + "/keys" });
        let numbers = published.clone();
        let keys = async move || {
            let jwk = |number: &u8| {
                let x = BASE64.encode(key(*number).public_key());
                json!({ "kty": "OKP", "crv": "Ed25519", "kid": number.to_string(), "x": x })
            };
            Json(json!({ "keys": numbers.lock().iter().map(jwk).collect::<Vec<_>>() }))
        };
        let router = Router::new().route("/.well-known/openid-configuration", get(Json(metadata)));
        let (url, task) = serve_http_at(port.address, router.route("/keys", get(keys))).await;
        Self { url, published, task }
    }

    /// Of `ada` in finance, but for `claims`. It names the key `kid`, and is signed by `signer`.
    fn signed(&self, (kid, signer): (u8, u8), claims: Value) -> Credentials {
        let mut all = json!({
            "iss": self.url, "aud": "fermata", "sub": "ada", "exp": now() + 600, "groups": ["finance"],
        });
        all.as_object_mut().unwrap().extend(claims.as_object().unwrap().clone());
        let header = json!({ "alg": "EdDSA", "kid": kid.to_string() });
        let text = [header, all].map(|part| BASE64.encode(part.to_string())).join(".");
        let signature = BASE64.encode(key(signer).sign(text.as_bytes()));
        Credentials { token: Some(format!("{text}.{signature}")), tenant: None }
    }

    fn token(&self, claims: Value) -> Credentials {
        self.signed((1, 1), claims)
    }

    async fn world(&self) -> World {
        let rules = "rules = [{ tool = 'refund', action = 'ask', approvers = ['group:finance'], quorum = 2 }]";
        let table = format!(
            r#"[oidc]
            issuer = "{}"
            audience = "fermata"
            grants = [
                {{ group = "finance", roles = ["approver"] }},
                {{ group = "support", roles = ["approver"] }},
                {{ group = "auditors", tenant = "acme", roles = ["viewer"] }},
            ]
            "#,
            self.url
        );
        let setup = World::with([calls("refund", json!({ "order": 7 })), says("Done.")]);
        setup.agent(rules).sign_on(&table).start().await
    }
}

async fn read(world: &World, who: Credentials) -> Result<usize, tonic::Status> {
    let listed =
        world.runner().with(who).client().list_approvals(pb::ListApprovalsRequest::default()).await;
    Ok(listed?.into_inner().approvals.len())
}

#[tokio::test]
async fn groups_give_roles_and_approve_and_a_person_counts_once_under_any_name() {
    let issuer = Issuer::start().await;
    let world = issuer.world().await;
    let run = world.send("Go").await;
    let approval = run.next_approval().await;
    let vote = async |claims| {
        let mut client = world.runner().with(issuer.token(claims)).client();
        client
            .decide(approval.verdict(pb::Verdict::Approve))
            .await
            .map(|it| it.into_inner().approval.unwrap())
    };
    let posing = json!({ "sub": "group:finance", "groups": ["support"] });
    for outsider in [json!({ "groups": ["support"] }), posing] {
        refused(vote(outsider).await, Code::PermissionDenied, "NOT_AN_APPROVER");
    }
    for powerless in [json!(["auditors"]), json!([])] {
        refused(vote(json!({ "groups": powerless })).await, Code::PermissionDenied, "MISSING_ROLE");
    }
    assert_eq!(read(&world, issuer.token(json!({ "groups": ["auditors"] }))).await.unwrap(), 0);

    for email in ["ada@example.com", "lovelace@example.com"] {
        let after = vote(json!({ "email": email, "email_verified": true })).await.unwrap();
        assert_eq!(after.state(), pb::ApprovalState::Pending);
    }
    let settled = vote(json!({ "sub": "bo" })).await.unwrap();
    let first = &settled.decisions[0];
    assert_eq!((&*first.by, &first.subject), ("ada@example.com", &format!("{}#ada", issuer.url)));
    run.answer().await;
    world.check_history().await;
}

#[tokio::test]
async fn a_token_that_is_not_for_here_and_now_is_refused_with_the_cause() {
    let issuer = Issuer::start().await;
    let world = issuer.world().await;
    let good = issuer.token(json!({})).token.unwrap();
    let unsigned =
        format!("{}.{}.", BASE64.encode(r#"{"alg":"none"}"#), good.split('.').nth(1).unwrap());
    for (who, cause) in [
        (issuer.token(json!({ "aud": "another" })), "audience"),
        (issuer.token(json!({ "exp": now() - 5 })), "expired"),
        (issuer.token(json!({ "nbf": now() + 500 })), "not valid yet"),
        (issuer.token(json!({ "iss": "https://another.example" })), "another issuer"),
        (issuer.token(json!({ "exp": null })), "JWT"),
        (issuer.signed((1, 9), json!({})), "not signed by a key of the issuer"),
        (Credentials { token: Some(unsigned), tenant: None }, "no signed JWT"),
    ] {
        assert_contains(
            &refused(read(&world, who).await, Code::Unauthenticated, "UNAUTHENTICATED"),
            cause,
        );
    }
    assert!(!world.log().contains(good.rsplit('.').next().unwrap()));
}

#[tokio::test]
async fn keys_rotate_a_stream_ends_with_its_token_and_an_outage_signs_nobody_out() {
    let issuer = Issuer::start().await;
    let world = issuer.world().await;
    read(&world, issuer.token(json!({}))).await.unwrap();
    *issuer.published.lock() = vec![2];
    let renewed = issuer.signed((2, 2), json!({}));
    read(&world, renewed.clone()).await.unwrap();
    refused(read(&world, issuer.token(json!({}))).await, Code::Unauthenticated, "UNAUTHENTICATED");

    let mut client =
        world.runner().with(issuer.signed((2, 2), json!({ "exp": now() + 3 }))).client();
    let mut stream =
        client.watch_approvals(pb::WatchApprovalsRequest::default()).await.unwrap().into_inner();
    next(&mut stream).await;
    let end = within("the token's end", stream.message()).await;
    assert_contains(&refused(end, Code::Unauthenticated, "UNAUTHENTICATED"), "expired");

    issuer.task.abort();
    refused(
        read(&world, issuer.signed((3, 3), json!({}))).await,
        Code::Unavailable,
        "ISSUER_UNAVAILABLE",
    );
    read(&world, renewed).await.unwrap();
}
