//! Token counts, as Chat Completions and Responses servers report them.

use fermata_proto as pb;
use serde::Deserialize;
use serde_json::value::RawValue;

/// Gateways mix up the names of the two APIs, so both are read for either.
#[derive(Deserialize)]
struct Report {
    prompt_tokens: Option<u64>,
    input_tokens: Option<u64>,
    completion_tokens: Option<u64>,
    output_tokens: Option<u64>,
    total_tokens: Option<u64>,
    prompt_tokens_details: Option<Details>,
    input_tokens_details: Option<Details>,
    completion_tokens_details: Option<Details>,
    output_tokens_details: Option<Details>,
    /// DeepSeek's name for cached tokens.
    prompt_cache_hit_tokens: Option<u64>,
    /// Moonshot's.
    cached_tokens: Option<u64>,
    /// llama.cpp's `timings`: input that was not cached, input that was, and output.
    prompt_n: Option<u64>,
    cache_n: Option<u64>,
    predicted_n: Option<u64>,
}

#[derive(Default, Deserialize)]
struct Details {
    cached_tokens: Option<u64>,
    cache_write_tokens: Option<u64>,
    reasoning_tokens: Option<u64>,
}

/// Takes in one report. One that cannot be read does not void the answer.
pub(super) fn count(report: Option<&RawValue>, usage: &mut pb::Usage) {
    let Some(Ok(report)) = report.map(|raw| serde_json::from_str::<Report>(raw.get())) else {
        return;
    };
    let timed = report.prompt_n.map(|fresh| fresh.saturating_add(report.cache_n.unwrap_or(0)));
    let input = report.prompt_tokens.or(report.input_tokens).or(timed);
    let visible = report.completion_tokens.or(report.output_tokens).or(report.predicted_n);
    let visible = visible.unwrap_or(0);
    // Gemini and xAI count reasoning in the total only.
    let hidden = (report.total_tokens.zip(input))
        .map_or(0, |(total, input)| total.saturating_sub(input).saturating_sub(visible));
    let read = report.prompt_tokens_details.or(report.input_tokens_details).unwrap_or_default();
    let written = report.completion_tokens_details.or(report.output_tokens_details);
    let cached =
        [read.cached_tokens, report.prompt_cache_hit_tokens, report.cached_tokens, report.cache_n];
    update(&mut usage.input_tokens, input);
    update(&mut usage.output_tokens, Some(visible + hidden));
    update(&mut usage.cached_input_tokens, cached.into_iter().max().flatten());
    update(&mut usage.cache_write_tokens, read.cache_write_tokens);
    update(
        &mut usage.reasoning_tokens,
        written.and_then(|it| it.reasoning_tokens).or(Some(hidden)),
    );
}

/// Each figure is a running total. A later report may leave it out, or put a zero in its place.
pub(super) fn update(total: &mut u64, figure: Option<u64>) {
    *total = figure.filter(|figure| *figure > 0).unwrap_or(*total);
}
