//! Keeps track of what has been shown of a model's turn. Deltas may be lost, repeated after a
//! reconnection, voided by a new attempt, or arrive after the stored turn.

use fermata_proto::{self as pb, delta::Content};

#[derive(Clone, Copy, PartialEq)]
pub enum Strand {
    Text,
    Reasoning,
}

/// What to show next.
pub struct News<'a> {
    /// What was shown of this turn no longer counts.
    pub voids: bool,
    pub strand: Strand,
    pub text: &'a str,
}

#[derive(Default)]
pub struct Streamed {
    run_id: String,
    step: u32,
    attempt: u32,
    settled: bool,
    text: String,
    reasoning: String,
}

impl Streamed {
    pub fn add<'a>(&mut self, delta: &'a pb::Delta) -> Option<News<'a>> {
        self.turn_to(&delta.run_id, delta.step);
        if self.settled || delta.step < self.step || delta.attempt < self.attempt {
            return None;
        }
        let mut voids = false;
        if delta.attempt > self.attempt {
            voids = !self.text.is_empty() || !self.reasoning.is_empty();
            self.attempt = delta.attempt;
            self.text.clear();
            self.reasoning.clear();
        }
        let (strand, shown, piece) = match &delta.content {
            Some(Content::Text(piece)) => (Strand::Text, &mut self.text, piece.as_str()),
            Some(Content::Reasoning(piece)) => (Strand::Reasoning, &mut self.reasoning, &**piece),
            None => (Strand::Text, &mut self.text, ""),
        };
        // After a gap nothing fits, until the stored turn fills it.
        let known = (shown.len() as u64).checked_sub(delta.offset);
        let text = known.and_then(|known| piece.get(known as usize..)).unwrap_or_default();
        shown.push_str(text);
        Some(News { voids, strand, text })
    }

    /// Takes the stored turn's whole text.
    pub fn settle<'a>(&mut self, run_id: &str, step: u32, text: &'a str) -> News<'a> {
        self.turn_to(run_id, step);
        if step < self.step {
            return News { voids: false, strand: Strand::Text, text };
        }
        self.settled = true;
        let rest = text.strip_prefix(&self.text);
        News { voids: rest.is_none(), strand: Strand::Text, text: rest.unwrap_or(text) }
    }

    fn turn_to(&mut self, run_id: &str, step: u32) {
        if run_id != self.run_id || step > self.step {
            *self = Self { run_id: run_id.into(), step, ..Self::default() };
        }
    }
}
