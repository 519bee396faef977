//! The text of one model call so far. Deltas are cut from it for each reader, at that reader's pace.

use fermata_common::limits;
use fermata_proto::{self as pb, delta::Content};

use crate::agent::model::Channel;

#[derive(Debug, Default)]
pub struct LiveTurn {
    pub run_id: String,
    pub step: u32,
    pub attempt: u32,
    /// The last event before the call.
    pub after_seq: u64,
    pub text: String,
    reasoning: String,
}

/// How much of a turn one reader has had.
#[derive(Clone, Copy, Debug, Default)]
pub struct Mark {
    after_seq: u64,
    attempt: u32,
    text: usize,
    reasoning: usize,
}

impl LiveTurn {
    pub fn new(run_id: &str, step: u32, attempt: u32, after_seq: u64) -> Self {
        Self { run_id: run_id.to_owned(), step, attempt, after_seq, ..Self::default() }
    }

    pub fn bytes(&self) -> usize {
        self.text.len() + self.reasoning.len()
    }

    pub fn end(&self) -> Mark {
        Mark {
            after_seq: self.after_seq,
            attempt: self.attempt,
            text: self.text.len(),
            reasoning: self.reasoning.len(),
        }
    }

    pub fn add(&mut self, channel: Channel, piece: &str) {
        if self.bytes() + piece.len() <= limits::TURN_BYTES {
            self.channel(channel).push_str(piece);
        }
    }

    /// Takes what is new in a delta from another runner. False if text before it is missing.
    pub fn merge(&mut self, delta: &pb::Delta) -> bool {
        let (channel, piece) = match &delta.content {
            Some(Content::Text(piece)) => (Channel::Text, piece),
            Some(Content::Reasoning(piece)) => (Channel::Reasoning, piece),
            None => return true,
        };
        let Some(known) = (self.channel(channel).len() as u64).checked_sub(delta.offset) else {
            return false;
        };
        self.add(channel, piece.get(known as usize..).unwrap_or_default());
        true
    }

    /// The next delta after `mark`, of at most `max_bytes`. A mark from another turn starts over.
    pub fn delta_after(&self, mark: &mut Mark, max_bytes: usize) -> Option<pb::Delta> {
        if (mark.after_seq, mark.attempt) != (self.after_seq, self.attempt) {
            *mark = Mark { text: 0, reasoning: 0, ..self.end() };
        }
        let (whole, had, content): (_, _, fn(String) -> Content) =
            match mark.reasoning < self.reasoning.len() {
                true => (&self.reasoning, &mut mark.reasoning, Content::Reasoning),
                false => (&self.text, &mut mark.text, Content::Text),
            };
        let piece = limits::clip(whole.get(*had..).filter(|rest| !rest.is_empty())?, max_bytes);
        let offset = *had as u64;
        *had += piece.len();
        Some(pb::Delta {
            run_id: self.run_id.clone(),
            step: self.step,
            attempt: self.attempt,
            offset,
            content: Some(content(piece.to_owned())),
        })
    }

    fn channel(&mut self, channel: Channel) -> &mut String {
        match channel {
            Channel::Text => &mut self.text,
            Channel::Reasoning => &mut self.reasoning,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn relayed_pieces_join_up_although_they_overlap_and_gaps_are_noticed() {
        let (mut source, mut copy) = (LiveTurn::new("run", 1, 1, 1), LiveTurn::new("run", 1, 1, 1));
        source.add(Channel::Reasoning, "hm");
        source.add(Channel::Text, "naïve 日本語");
        let pieces = |size| {
            let mut mark = Mark::default();
            std::iter::from_fn(|| source.delta_after(&mut mark, size)).collect::<Vec<_>>()
        };
        assert!(!copy.merge(&pieces(4)[2]));
        assert!(pieces(4)[..2].iter().chain(&pieces(7)).all(|delta| copy.merge(delta)));
        assert_eq!((copy.reasoning.as_str(), copy.text.as_str()), ("hm", "naïve 日本語"));
    }
}
