//! Delivers the store's notices, signed as Standard Webhooks specifies.

use std::{collections::HashMap, sync::Arc, time::Duration};

use base64::{
    Engine, alphabet,
    engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig},
};
use fermata_common::{Host, StoreApi, Tasks, Time, digest};
use fermata_proto::{self as pb, event::Kind};
use futures::{FutureExt, StreamExt, stream::FuturesUnordered};
use reqwest::{Client, Url};
use ring::hmac;
use serde_json::json;
use tokio::{sync::OnceCell, time::sleep};
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::{live::ApprovalNews, proto_json};
use fermata_common::http_client::{self, explain};

const PARALLEL_DELIVERIES: usize = 16;
/// Finds retries, and the notices of runners that are gone.
const POLL_EVERY: Duration = Duration::from_secs(2);
const BASE64: GeneralPurpose = GeneralPurpose::new(
    &alphabet::STANDARD,
    GeneralPurposeConfig::new().with_decode_padding_mode(DecodePaddingMode::Indifferent),
);

/// Where events are announced. It has no `Debug`, since the URL too may be a secret.
#[derive(Clone, PartialEq, Eq)]
pub struct WebhookConfig {
    pub url: String,
    /// Signs each delivery.
    pub secret: String,
    pub timeout: Duration,
}

/// Which events leave a notice. By default, none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct WebhookEvents {
    pub approval_requested: bool,
    pub others: pb::NoticeKinds,
}

impl WebhookEvents {
    /// As the store takes them.
    pub(crate) fn notices(self) -> Option<pb::NoticeKinds> {
        Some(self.others).filter(|kinds| *kinds != pb::NoticeKinds::default())
    }
}

pub struct Webhook {
    pub store: Arc<dyn StoreApi>,
    pub host: Arc<dyn Host>,
    pub tasks: Tasks,
    pub news: Arc<ApprovalNews>,
}

impl Webhook {
    /// Takes notices until the guard is dropped.
    pub fn start(self, config: WebhookConfig) -> DropGuard {
        if !config.secret.trim().starts_with("whsec_") {
            tracing::warn!(
                "the webhook's secret does not start with whsec_, so its own bytes are the key, while \
                 Standard Webhooks libraries would decode it; to verify a delivery, give them whsec_ \
                 followed by the secret in base64"
            );
        }
        let receiver = Arc::new(Receiver { config, client: OnceCell::new() });
        let (stop, tasks) = (CancellationToken::new(), self.tasks.clone());
        tasks.spawn(stop.clone().run_until_cancelled_owned(self.empty_outbox(receiver)).map(drop));
        stop.drop_guard()
    }

    async fn empty_outbox(self, receiver: Arc<Receiver>) {
        let mut deliveries = FuturesUnordered::new();
        // By its id, the latest token of each notice on its way.
        let mut in_flight = HashMap::<String, Vec<u8>>::new();
        let mut delivered = Vec::new();
        loop {
            let request = pb::TakeNoticesRequest {
                delivered: delivered.clone(),
                limit: PARALLEL_DELIVERIES.saturating_sub(in_flight.len()) as u32,
            };
            // The link reports an outage of the store; the next round tries again.
            if let Ok(taken) = self.store.take_notices(request).await {
                delivered.clear();
                for mut notice in taken.notices {
                    let id = id_of(&notice);
                    // One that fell due again during a slow delivery only gets its new token.
                    if in_flight.insert(id.clone(), std::mem::take(&mut notice.token)).is_none() {
                        let (done, outcome) = tokio::sync::oneshot::channel();
                        let receiver = receiver.clone();
                        let now = self.host.now();
                        self.tasks.spawn(async move {
                            _ = done.send(receiver.deliver(&notice, now).await);
                        });
                        deliveries.push(outcome.map(|accepted| (id, accepted == Ok(true))));
                    }
                }
            }

            let mut ended = tokio::select! {
                Some(ended) = deliveries.next() => Some(ended),
                () = self.news.requested.notified() => None,
                () = sleep(POLL_EVERY) => None,
            };
            while let Some((id, accepted)) = ended {
                delivered.extend(in_flight.remove(&id).filter(|_| accepted));
                ended = deliveries.next().now_or_never().flatten();
            }
        }
    }
}

struct Receiver {
    config: WebhookConfig,
    client: OnceCell<Client>,
}

impl Receiver {
    /// Whether the receiver accepted it.
    async fn deliver(&self, notice: &pb::Notice, now: Time) -> bool {
        let (outcome, attempt) = (self.post(notice, now).await, notice.attempt);
        let approval = notice.approval.as_ref().map(|approval| &approval.id);
        let session = notice.event.as_ref().map(|event| &event.session_id);
        match &outcome {
            Ok(()) => tracing::debug!(approval, session, attempt, "delivered the webhook"),
            Err(error) => {
                tracing::warn!(approval, session, attempt, error, "the webhook was not delivered")
            }
        }
        outcome.is_ok()
    }

    /// The error is for the log, so it holds neither the URL nor the reply, which may echo it.
    async fn post(&self, notice: &pb::Notice, now: Time) -> Result<(), String> {
        let (id, body) = (id_of(notice), body_of(notice).map_err(|error| error.message)?);
        let seconds = now.millis() / 1000;
        let signature = sign(&signing_key(&self.config.secret)?, &id, seconds, &body);
        let client = self.client.get_or_try_init(|| self.build_client()).await?;
        let request = (client.post(&self.config.url))
            .header("content-type", "application/json")
            .header("webhook-id", id)
            .header("webhook-timestamp", seconds)
            .header("webhook-signature", signature);
        match request.body(body).send().await.map_err(explain)?.status() {
            status if status.is_success() => Ok(()),
            status if status.is_redirection() => {
                Err(format!("HTTP {status}; redirects are not followed"))
            }
            status => Err(format!("HTTP {status}")),
        }
    }

    async fn build_client(&self) -> Result<Client, String> {
        let url = Url::parse(&self.config.url).map_err(|error| error.to_string())?;
        http_client::build(&url, |builder| builder.timeout(self.config.timeout)).await
    }
}

/// The same in each delivery of one notice.
fn id_of(notice: &pb::Notice) -> String {
    if let Some(approval) = &notice.approval {
        return approval.id.clone();
    }
    let place =
        notice.event.as_ref().map(|it| (&notice.tenant, &it.session_id, &it.run_id, it.seq));
    format!("evt_{}", &digest(json!(place).to_string().as_bytes())[..32])
}

fn body_of(notice: &pb::Notice) -> fermata_common::Result<String> {
    let (kind, timestamp, mut data) = match (&notice.approval, &notice.event) {
        (Some(approval), _) => {
            let data = proto_json::to_value(approval)?;
            ("approval.requested", data["requested_at"].clone(), data)
        }
        (None, Some(event)) => {
            let mut whole = proto_json::to_value(event)?;
            let (kind, mut data) = match event.kind {
                Some(Kind::ApprovalDecided(_)) => {
                    ("approval.decided", whole["approval_decided"]["approval"].take())
                }
                Some(Kind::ToolCallStarted(_)) => {
                    ("client_call.requested", whole["tool_call_started"].take())
                }
                Some(Kind::RunFinished(_)) => ("run.finished", whole["run_finished"].take()),
                _ => {
                    return Err(fermata_common::Error::invalid(
                        "this runner does not know the event",
                    ));
                }
            };
            data["tenant"] = json!(notice.tenant);
            for key in ["session_id", "run_id", "seq"] {
                data[key] = whole[key].take();
            }
            (kind, whole["time"].take(), data)
        }
        (None, None) => return Err(fermata_common::Error::missing("the notice's event")),
    };
    data["labels"] = json!(notice.labels);
    Ok(json!({ "type": kind, "timestamp": timestamp, "data": data }).to_string())
}

/// The bytes behind `whsec_` and base64. Any other secret is its own key.
pub(crate) fn signing_key(secret: &str) -> Result<hmac::Key, &'static str> {
    let secret = secret.trim();
    let bytes = match secret.strip_prefix("whsec_") {
        Some(encoded) => (BASE64.decode(encoded).ok().filter(|bytes| !bytes.is_empty()))
            .ok_or("the secret starts with whsec_, but the rest of it is not base64")?,
        None => secret.into(),
    };
    Ok(hmac::Key::new(hmac::HMAC_SHA256, &bytes))
}

fn sign(key: &hmac::Key, id: &str, seconds: u64, body: &str) -> String {
    format!("v1,{}", BASE64.encode(hmac::sign(key, format!("{id}.{seconds}.{body}").as_bytes())))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn signature(secret: &str) -> Result<String, &'static str> {
        let (id, body) = ("msg_p5jXN8AQM9LWM0D4loKWxJek", r#"{"test": 2432232314}"#);
        signing_key(secret).map(|key| sign(&key, id, 1_614_265_330, body))
    }

    #[test]
    fn the_signature_matches_the_published_vector() {
        assert_eq!(
            signature(concat!("whsec_", "MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw")).unwrap(),
            "v1,g0hM9SsE+OTPJTGt/tmIKtSyZlE3uFJELVlNIOLJ1OE="
        );
    }

    #[test]
    fn a_secret_is_plain_text_or_base64_with_any_padding() {
        for same in ["whsec_aHVzaA==", "whsec_aHVzaA", "hush\r\n"] {
            assert_eq!(signature(same).unwrap(), signature("hush").unwrap());
        }
        assert!(signature("whsec_").is_err() && signature("whsec_not base64").is_err());
    }
}
