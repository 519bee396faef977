//! One attempt at a step, and the prompt that it is sent with.

use std::sync::Arc;

use fermata_proto as pb;
use fermata_session::{Run, Seq, Time};

use crate::agent::{
    Agent, cure,
    history::{self, Transcript},
    prompt::{Prompt, ToolSpec},
};

#[derive(Clone, Debug)]
pub struct ModelCall {
    pub step: u32,
    pub attempt: u32,
    /// The last event that the prompt covers.
    pub prompt_seq: Seq,
    pub prompt_chars: usize,
    /// No smaller window would shorten the prompt.
    pub minimal: bool,
    /// How many of the conversation's first entries have left the window.
    pub dropped: usize,
    pub prompt: Arc<Prompt>,
    pub cures: Vec<pb::Cure>,
    pub prompt_digest: String,
    pub began: Time,
}

impl ModelCall {
    pub fn new(
        agent: &Agent,
        run: &Run,
        transcript: &mut Transcript,
        mut tools: Vec<Arc<ToolSpec>>,
        mut cures: Vec<pb::Cure>,
        prompt_seq: Seq,
        began: Time,
    ) -> Self {
        let rendered = transcript.render(cure::window(agent, &cures));
        tools.extend(rendered.anything_cut.then(history::read_result_spec));
        let mut prompt = Prompt { system: rendered.system, messages: rendered.messages, tools };
        let was_sent = |digest: &str| transcript.was_sent(digest);
        let prompt_digest =
            cure::apply(&mut prompt, &mut cures, agent.model_for(run).0.name(), was_sent);
        Self {
            step: run.step.saturating_add(1),
            attempt: run.retry.as_ref().map_or(0, |retry| retry.spent).saturating_add(1),
            prompt_seq,
            prompt_chars: rendered.chars,
            minimal: rendered.minimal,
            dropped: rendered.dropped,
            prompt: Arc::new(prompt),
            cures,
            prompt_digest,
            began,
        }
    }
}
