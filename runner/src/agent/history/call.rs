//! One tool call, and what the model must be told about it.

use fermata_proto::{self as pb, ApprovalState, Outcome};
use fermata_session::Seq;

use super::{chars, images::images_chars, plural, split_chars};
use crate::agent::{attachment::noun, prompt::READ_RESULT};

/// The most that the last line of a page from `read_result` takes.
pub const FOOTER_CHARS: usize = 64;
/// More than the lines that end a cut result. A result that is this little over its cap may be
/// shown whole, since cutting would not shorten it.
const ENDING_CHARS: usize = 1024;

pub struct PastCall {
    /// As the model made it or, after a reissue, as it took it up.
    pub asked: pb::ToolCall,
    pub provider_data_json: String,
    /// The entry that shows it.
    pub entry: usize,
    pub imported: bool,
    /// Where its latest approval stands.
    pub approval: ApprovalState,
    /// It asked a question, or its tool did.
    pub asked_user: bool,
    /// The arguments that a person put in place of the model's.
    pub edited: Option<String>,
    pub started: bool,
    /// Approved, and not sent since.
    pub due: bool,
    pub result: Option<StoredResult>,
}

pub struct StoredResult {
    pub outcome: Outcome,
    pub text: String,
    pub chars: usize,
    pub attachments: Vec<pb::Attachment>,
    /// What its images count as.
    pub image_chars: usize,
    /// Its event, unless it was imported.
    pub seq: Option<Seq>,
    /// Only the start of its text is here, and none of its images' data.
    pub is_shortened: bool,
    /// It is a sub-agent's, and begins with a count of denials and unknown outcomes.
    pub has_setbacks: bool,
}

impl StoredResult {
    pub fn new(outcome: Outcome, text: &str, attachments: &[pb::Attachment]) -> Self {
        Self {
            outcome: if outcome == Outcome::Unspecified { Outcome::Ok } else { outcome },
            text: text.to_owned(),
            chars: chars(text),
            attachments: attachments.to_vec(),
            image_chars: images_chars(attachments),
            seq: None,
            is_shortened: false,
            has_setbacks: false,
        }
    }

    /// For a result that will always be shown cut. Gives whether it left anything out.
    pub fn shorten(&mut self, cap: usize) -> bool {
        let kept = cap.saturating_add(ENDING_CHARS);
        let shortens = !self.is_shortened
            && self.seq.is_some()
            && (self.chars > kept || !self.attachments.is_empty());
        if shortens {
            self.text = split_chars(&self.text, kept).0.to_owned();
            self.attachments.iter_mut().for_each(|image| image.source = None);
            self.is_shortened = true;
        }
        shortens
    }
}

impl PastCall {
    pub fn new(asked: &pb::ToolCall, provider_data_json: &str, entry: usize) -> Self {
        Self {
            asked: asked.clone(),
            provider_data_json: provider_data_json.to_owned(),
            entry,
            imported: false,
            approval: ApprovalState::Unspecified,
            asked_user: false,
            edited: None,
            started: false,
            due: false,
            result: None,
        }
    }

    pub fn note_approval(&mut self, approval: &pb::Approval) {
        if approval.question.is_some() {
            self.asked_user = true;
            return;
        }
        self.approval = approval.state();
        self.started |= approval.may_have_run && self.approval == ApprovalState::Responded;
        self.due = self.approval == ApprovalState::Approved;
        if approval.arguments_json != self.arguments() && !approval.arguments_json.is_empty() {
            self.edited = Some(approval.arguments_json.clone());
        }
    }

    /// The arguments that ran, or would.
    pub fn arguments(&self) -> &str {
        self.edited.as_deref().unwrap_or(&self.asked.arguments_json)
    }

    /// For a call whose result is no refusal.
    pub fn is_answered_question(&self) -> bool {
        self.asked_user && !self.started
    }

    pub fn awaits_reissue(&self) -> bool {
        self.due && self.result.is_none()
    }

    /// What people and the runner did to the call. These lines go before its result and are never
    /// cut. They hold no text from outside.
    pub fn notes(&self) -> impl Iterator<Item = &'static str> {
        let outcome = self.result.as_ref().map(|result| result.outcome);
        let drifted = self.asked.reissued && !self.asked.raw_arguments.is_empty();
        let responded = self.approval == ApprovalState::Responded;
        let never_ran = matches!(
            outcome,
            Some(Outcome::Denied | Outcome::Expired | Outcome::Cancelled | Outcome::Superseded)
        );
        [
            (self.edited.is_some(), "[A person edited the arguments of this call.]"),
            (drifted, "[Your arguments differed from the approved ones, which were used instead.]"),
            (responded && !self.started, "[The tool did not run. A person supplied this result.]"),
            (responded && self.started, "[The tool did not reply. A person supplied this result.]"),
            // The runner's own outcomes come with a sentence that says so; a caller's may not.
            (self.imported && never_ran, "[This call did not run.]"),
            (
                self.imported && outcome == Some(Outcome::Unknown),
                "[This call may have taken effect. Do not repeat it.]",
            ),
        ]
        .into_iter()
        .filter_map(|(applies, note)| applies.then_some(note))
    }

    /// The start of the result's text and, if that is not all, the lines that end it.
    pub fn excerpt<'a>(&self, result: &'a StoredResult, cap: usize) -> (&'a str, Option<String>) {
        // Under a tiny cap, a page's footer may not fit. Cutting it would hide the next offset.
        let footer = if self.asked.tool == READ_RESULT { FOOTER_CHARS } else { 0 };
        if result.chars <= cap.saturating_add(footer) {
            return (&result.text, None);
        }
        let (id, omitted) = (&self.asked.call_id, result.chars - cap);
        let ending =
            format!("[{READ_RESULT}: call_id {id}, offset {cap}]\n[... {omitted} chars omitted]");
        (split_chars(&result.text, cap).0, Some(ending))
    }
}

pub fn images_left_out(images: &[pb::Attachment]) -> Option<String> {
    (!images.is_empty()).then(|| format!("[{} left out.]", plural(images.len(), noun(images))))
}
