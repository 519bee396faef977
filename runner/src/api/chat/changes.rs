//! What a client has yet to be told of a reply.

use std::collections::BTreeMap;

use super::transcript::{Call, Exchange};

/// How much of one reply a client has.
#[derive(Default)]
pub struct Shown {
    /// The steps that it has begun.
    steps: usize,
    /// While the text of the last of them is still arriving: its version, and how many bytes it has.
    text: Option<(u32, usize)>,
    /// By id, the `seq` of the state in which it has each call.
    calls: BTreeMap<String, u64>,
    /// Nothing changes any more in this many steps.
    settled: usize,
}

/// Steps are named by their index.
pub enum Change<'a> {
    StepBegan(usize),
    TextBegan(usize),
    Text(usize, &'a str),
    /// Void text is of an attempt that failed, and is no part of the conversation.
    TextEnded {
        step: usize,
        is_void: bool,
    },
    Call {
        step: usize,
        call: &'a Call,
        is_new: bool,
        is_in_last_step: bool,
    },
}

impl Shown {
    /// For a client that has this many whole steps, and these calls.
    pub fn holding(steps: usize, calls: BTreeMap<String, u64>) -> Self {
        Self { steps, calls, ..Self::default() }
    }

    /// Gives what is new, and takes it as shown.
    pub fn catch_up<'a>(&mut self, exchange: &'a Exchange) -> Vec<Change<'a>> {
        let mut changes = Vec::new();
        if exchange.steps.len() < self.steps {
            changes.extend(self.end_text(true));
        }
        for (index, step) in exchange.steps.iter().enumerate().skip(self.settled) {
            if index == self.steps {
                changes.push(Change::StepBegan(index));
                (self.steps, self.text) = (index + 1, Some((step.version, 0)));
            }
            let is_in_last_step = index + 1 == self.steps;
            if let Some((version, mut had)) = self.text.filter(|_| is_in_last_step) {
                if version != step.version {
                    changes.extend(self.end_text(true));
                    had = 0;
                }
                if let Some(piece) = step.text.get(had..).filter(|piece| !piece.is_empty()) {
                    changes.extend((had == 0).then_some(Change::TextBegan(index)));
                    changes.push(Change::Text(index, piece));
                }
                self.text = Some((step.version, had.max(step.text.len())));
                if step.attempt.is_none() {
                    changes.extend(self.end_text(false));
                }
            }
            for call in &step.calls {
                let had = self.calls.get(&call.id).copied();
                if had != Some(call.seq) {
                    self.calls.insert(call.id.clone(), call.seq);
                    let is_new = had.is_none();
                    changes.push(Change::Call { step: index, call, is_new, is_in_last_step });
                }
            }
            let is_last = index + 1 == exchange.steps.len();
            if index == self.settled && !is_last && step.calls.iter().all(Call::has_ended) {
                self.settled += 1;
            }
        }
        changes
    }

    pub fn end_text(&mut self, is_void: bool) -> Option<Change<'static>> {
        let (_, had) = self.text.take()?;
        (had > 0).then(|| Change::TextEnded { step: self.steps - 1, is_void })
    }
}
