//! Seeded: a failure names the seed that repeats it.

use fastrand::Rng;

use super::*;
use crate::agent::model::json::Writer;

const SEEDS: u64 = 300;

fn sample(api: Api) -> String {
    match api {
        Api::Chat => {
            let details = json!([{ "type": "reasoning.text", "index": 0, "text": "Hm" }]);
            let deltas = [
                json!({ "reasoning": "Hm", "reasoning_details": details }),
                json!({ "content": "Grüße 🎼\n" }),
                chat::fragment(Some(0), "a", "f", "{\"n\":"),
                chat::fragment(Some(1), "b", "g", "{}"),
                chat::fragment(Some(0), "", "", "1}"),
            ];
            let usage = json!({ "prompt_tokens": 1, "completion_tokens": 2, "total_tokens": 3 });
            sse(&[json!({ "usage": usage })]) + &chat::stream(&deltas, "tool_calls")
        }
        Api::Anthropic => anthropic::rich_stream(),
        Api::Responses => responses::rich_stream(),
    }
}

pub fn split(rng: &mut Rng, bytes: impl Into<Bytes>) -> Vec<Bytes> {
    let (mut rest, mut chunks) = (bytes.into(), Vec::new());
    let longest = rng.choice([2, 16, 512]).unwrap();
    while !rest.is_empty() {
        chunks.push(rest.split_to(rng.usize(..=longest.min(rest.len()))));
    }
    chunks
}

#[tokio::test]
async fn any_split_of_the_bytes_gives_the_same_result() {
    for api in APIS {
        let sample = sample(api);
        let expected = decode_chunks(api, vec![sample.clone().into()]).await;
        assert!(expected.0.is_ok() && !expected.1.is_empty());
        for seed in 0..SEEDS {
            let mut rng = Rng::with_seed(seed);
            let start = rng.choice(["", "\u{feff}", ": comment\n\n", "\n"]).unwrap();
            let line_end = rng.choice(["\n", "\r\n", "\r"]).unwrap();
            let chunks = split(&mut rng, format!("{start}{sample}").replace('\n', line_end));
            assert_eq!(decode_chunks(api, chunks).await, expected, "{api:?}, seed {seed}");
        }
    }
}

/// Swaps one value somewhere inside for one of any type.
fn disturb(rng: &mut Rng, value: &mut Value) {
    let deeper = rng.u8(..5) > 0;
    let child = match value {
        Value::Object(fields) if deeper => rng.choice(fields.values_mut()),
        Value::Array(items) if deeper => rng.choice(items.iter_mut()),
        _ => None,
    };
    let odd =
        [json!(null), json!(u64::MAX), json!(-1), json!(""), json!("x"), json!([]), json!({})];
    match child {
        Some(child) => disturb(rng, child),
        None => *value = rng.choice(odd).unwrap(),
    }
}

fn damaged(rng: &mut Rng, sample: &str) -> Vec<u8> {
    let events = sample.lines().filter_map(|line| line.strip_prefix("data: ")?.parse().ok());
    let mut events: Vec<Value> = events.collect();
    for _ in 0..rng.usize(1..4) {
        let (one, other) = (rng.usize(..events.len()), rng.usize(..events.len()));
        match rng.u8(..4) {
            0 => events.swap(one, other),
            1 => events[one] = events[other].clone(),
            _ => disturb(rng, &mut events[one]),
        }
    }
    let mut bytes = sse(&events).into_bytes();
    if rng.u8(..4) == 0 {
        let at = rng.usize(..bytes.len());
        bytes[at] = rng.u8(..);
    }
    bytes
}

#[tokio::test]
async fn no_damage_panics_and_whatever_is_accepted_can_be_sent_back() {
    for api in APIS {
        let (sample, mut accepted) = (sample(api), 0);
        for seed in 0..SEEDS * 3 {
            let mut rng = Rng::with_seed(seed);
            let bytes = damaged(&mut rng, &sample);
            let Ok(mut turn) = decode_chunks(api, vec![bytes.into()]).await.0 else { continue };
            accepted += 1;
            for part in &mut turn.parts {
                if let Some(Kind::ToolCall(call)) = &mut part.kind {
                    call.raw_arguments = "{}".into();
                }
            }
            let sent = encode_with(api, &settings(), &[user("Go"), answered(OWN, turn.parts, "")]);
            assert!(sent.parse::<Value>().is_ok(), "{api:?}, seed {seed}: {sent}");
        }
        assert!((1..SEEDS * 3).contains(&accepted), "{api:?} accepted {accepted}");
    }
}

#[test]
fn any_text_survives_being_written_as_a_string() {
    let rare = ['"', '\\', '\n', '\0', '\u{1f}', '\u{7f}', 'é', '🎼'];
    let longest_forms = Writer::default().string(&"\0".repeat(40)).finish();
    assert_eq!(serde_json::from_slice::<String>(&longest_forms).unwrap(), "\0".repeat(40));
    for seed in 0..SEEDS {
        let mut rng = Rng::with_seed(seed);
        let (length, odds) = (rng.usize(..200), rng.u8(1..50));
        let letter = |_| if rng.u8(..odds) == 0 { rng.choice(rare).unwrap() } else { 'a' };
        let text: String = (0..length).map(letter).collect();
        let written = Writer::default().string(&text).finish();
        assert_eq!(serde_json::from_slice::<String>(&written).unwrap(), text, "seed {seed}");
    }
}
