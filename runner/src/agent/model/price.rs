//! What a model's tokens cost: as its table says, or else as the bundled price list does.

use std::{
    sync::OnceLock,
    time::{Duration, UNIX_EPOCH},
};

use fermata_common::Time;
use fermata_proto as pb;
use genai_prices::{PriceRequest, Usage, UsageKey};
use serde::Deserialize;

use crate::blocking;

/// In dollars for a million tokens, which is also millionths of a dollar for one.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Rates {
    input: f64,
    output: f64,
    /// These two are `input` unless given.
    cached_input: Option<f64>,
    cache_write: Option<f64>,
}

impl Rates {
    pub fn check(&self) -> Result<(), String> {
        let mut rates =
            [self.input, self.output].into_iter().chain(self.cached_input).chain(self.cache_write);
        match rates.all(|rate| (0.0..=1e9).contains(&rate)) {
            true => Ok(()),
            false => Err("a price is in dollars for a million tokens, from 0 to a billion".into()),
        }
    }
}

pub(super) enum Price {
    Given(Rates),
    Listed {
        model: String,
        url: String,
        /// Whether the list has it at that URL's provider, or else by its name alone. The list is
        /// read only once someone asks, since that takes a moment.
        by_url: OnceLock<Option<bool>>,
    },
}

impl Price {
    pub fn listed(model: &str, url: &str) -> Self {
        Self::Listed { model: model.into(), url: url.into(), by_url: OnceLock::new() }
    }

    /// Has the list read by one task while the others wait, where each would otherwise block a thread.
    pub async fn look_up(&self) {
        static READING: tokio::sync::Mutex<()> = tokio::sync::Mutex::const_new(());
        if matches!(self, Self::Listed { by_url, .. } if by_url.get().is_none()) {
            let _turn = READING.lock().await;
            self.cost_micros(&pb::Usage::default(), Time::from_millis(0));
        }
    }

    pub fn cost_micros(&self, usage: &pb::Usage, now: Time) -> Option<u64> {
        // An estimate is mostly prompt. The list refuses parts that are larger than their whole.
        let input = usage.input_tokens.saturating_add(usage.estimated_tokens) as f64;
        let read = input.min(usage.cached_input_tokens as f64);
        let written = (input - read).min(usage.cache_write_tokens as f64);
        let output = usage.output_tokens as f64;
        let micros = match self {
            Self::Given(rates) => {
                (input - read - written) * rates.input
                    + read * rates.cached_input.unwrap_or(rates.input)
                    + written * rates.cache_write.unwrap_or(rates.input)
                    + output * rates.output
            }
            Self::Listed { model, url, by_url } => {
                let usage = Usage::from([
                    (UsageKey::INPUT_TOKENS, input),
                    (UsageKey::CACHE_READ_TOKENS, read),
                    (UsageKey::CACHE_WRITE_TOKENS, written),
                    (UsageKey::OUTPUT_TOKENS, output),
                ]);
                let dollars = |by_url: bool| {
                    let time = UNIX_EPOCH + Duration::from_millis(now.millis());
                    let request = PriceRequest::new(model, &usage).with_timestamp(time);
                    let request = if by_url { request.with_provider_api_url(url) } else { request };
                    genai_prices::calculate(&request).ok().map(|price| price.total_price)
                };
                let find = || [true, false].into_iter().find(|by_url| dollars(*by_url).is_some());
                let by_url = blocking::run(by_url.get().is_none(), || *by_url.get_or_init(find))?;
                dollars(by_url)? * 1e6
            }
        };
        // A paid call never counts as free, or a cap would never be reached.
        Some(if micros > 0.0 { (micros.round() as u64).max(1) } else { 0 })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cached_tokens_cost_less_by_a_given_price_and_by_the_list() {
        let usage = pb::Usage {
            input_tokens: 1000,
            cached_input_tokens: 400,
            output_tokens: 100,
            ..Default::default()
        };
        let cost = |price: Price| price.cost_micros(&usage, Time::from_millis(1_780_000_000_000));
        let given = |input, output, cached_input| {
            Price::Given(Rates { input, output, cached_input, cache_write: None })
        };
        assert_eq!(cost(given(3.0, 15.0, Some(0.3))), Some(1800 + 120 + 1500));
        assert_eq!(cost(given(3.0, 15.0, None)), Some(4500));
        assert_eq!(cost(given(0.0, 0.0, None)), Some(0));
        assert_eq!(cost(given(1e-6, 0.0, None)), Some(1));
        assert_eq!(
            cost(Price::listed("claude-sonnet-4-5", "https://api.anthropic.com/v1/messages")),
            Some(3420)
        );
        assert_eq!(cost(Price::listed("gpt-4o", "http://127.0.0.1:1/v1")), Some(1500 + 500 + 1000));
        assert_eq!(cost(Price::listed("my-own", "https://api.openai.com/v1")), None);
    }
}
