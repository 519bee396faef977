//! A tool's `preview` and `reconcile`: other tools, which only read. The runner calls them by itself,
//! so no rule is asked, and no model need know them.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use fermata_common::{
    digest,
    limits::{PREVIEW_BYTES, clip},
};
use fermata_proto as pb;
use fermata_session::{approval::Preview, plan::Found};
use indexmap::IndexMap;
use prost::Message;
use serde::Deserialize;
use serde_json::value::RawValue;
use similar::TextDiff;

use super::{Call, Output, Runs, Tool, ToolSource};
use crate::blocking;

/// After this, a diff settles for a longer answer.
const DIFF_TIME: Duration = Duration::from_millis(200);
/// Before each try at a `reconcile` that cannot be reached. Its server has often just been lost with the call.
const RECONCILE_PAUSES: [Duration; 3] =
    [Duration::ZERO, Duration::from_secs(1), Duration::from_secs(4)];

/// By the name of the tool that they serve.
pub(super) type CompanionsByTool = Arc<BTreeMap<String, Companions>>;

#[derive(Clone, Default)]
pub struct Companions {
    pub preview: Option<Companion>,
    pub reconcile: Option<Companion>,
}

#[derive(Clone)]
pub struct Companion {
    pub(super) name: String,
    /// It is the very tool that it serves, and only `with` keeps it from acting.
    pub(super) is_dry_run: bool,
    /// Arguments that take the place of the call's own.
    pub(super) with: IndexMap<String, Box<RawValue>>,
    /// It has the tool.
    pub source: Arc<dyn ToolSource>,
}

struct Failure {
    why: String,
    /// Its server cannot be reached, and normally comes back.
    is_outage: bool,
}

impl From<String> for Failure {
    fn from(why: String) -> Self {
        Self { why, is_outage: false }
    }
}

#[derive(Deserialize)]
struct Reconciliation<'a> {
    state: String,
    #[serde(borrow)]
    result: Option<&'a RawValue>,
}

impl Companion {
    /// Also gives whether it failed for an outage. `shown` has the preview that people saw before.
    pub(crate) async fn preview(
        &self,
        call: &Call,
        shown: Option<&pb::Approval>,
    ) -> (Preview, bool) {
        let (text, attachments) = match self.ask(call).await {
            Ok(answer) => answer,
            Err(Failure { why, is_outage }) => {
                return (Preview::failed(&self.name, &why), is_outage);
            }
        };
        let mut whole = text.clone().into_bytes();
        attachments.iter().for_each(|it| whole.extend(it.encode_to_vec()));
        let kept = clip(&text, PREVIEW_BYTES);
        let mut info = pb::PreviewInfo {
            tool: self.name.clone(),
            digest: digest(&whole),
            omitted_bytes: (whole.len() - kept.len()) as u64,
            ..Default::default()
        };
        if let Some(shown) = shown
            && let Some(earlier) = shown.preview_info.as_ref().filter(|it| it.digest != info.digest)
        {
            let before = if earlier.failed { "" } else { &shown.preview };
            info.changes = blocking::run(true, || changes(before, kept));
        }
        (Preview { text: kept.to_owned(), info }, false)
    }

    pub(crate) async fn reconcile(&self, call: &Call) -> Found {
        let mut why = String::new();
        for pause in RECONCILE_PAUSES {
            tokio::time::sleep(pause).await;
            match self.ask(call).await {
                Ok((text, _)) => match read_finding(&text) {
                    Some(found) => return found,
                    None => why = format!("it answered {:?}", clip(&text, 500)),
                },
                Err(failure) if failure.is_outage => {
                    why = failure.why;
                    continue;
                }
                Err(failure) => why = failure.why,
            }
            break;
        }
        Found::Unknown(format!("The tool {} could not tell what became of it: {why}", self.name))
    }

    async fn ask(&self, call: &Call) -> Result<(String, Vec<pb::Attachment>), Failure> {
        let tools = self.source.for_calls(std::slice::from_ref(&self.name)).await;
        let tools = tools.map_err(|why| Failure { why, is_outage: true })?;
        let Some(tool @ Tool { runs: Runs::Here(executor), .. }) = tools.get(&self.name) else {
            return Err(format!("its server lists no tool {:?}", self.name).into());
        };
        let arguments_json = self.arguments(tool, &call.arguments_json)?;
        match executor.execute(&Call { arguments_json, ..call.clone() }).await {
            Output::Known { text, attachments, is_error: false } => Ok((text, attachments)),
            Output::Known { text: why, .. } | Output::Unknown { why } => Err(why.into()),
            Output::NotSent { why } => {
                let is_outage = tool.is_remote() || why.starts_with(Output::SHORT_OF_ROOM);
                Err(Failure { why, is_outage })
            }
        }
    }

    /// The call's own, digit for digit, less those that `tool` would refuse, and then `with`.
    fn arguments(&self, tool: &Tool, arguments_json: &str) -> Result<String, String> {
        let schema = tool.schema();
        let listed = schema["properties"].as_object();
        let is_listed = |key: &str| listed.is_some_and(|listed| listed.contains_key(key));
        // A tool that ignores a misspelt `dryRun` would do the real thing.
        if let Some(key) = self.with.keys().find(|key| self.is_dry_run && !is_listed(key)) {
            return Err(format!(
                "`with` sets {key:?}, which is not in the schema of {}",
                tool.name
            ));
        }
        let is_closed = schema["additionalProperties"] == false;
        if self.with.is_empty() && !is_closed {
            return Ok(arguments_json.to_owned());
        }
        let mut members: IndexMap<String, &RawValue> =
            serde_json::from_str(arguments_json).map_err(|error| error.to_string())?;
        // Some JSON readers ignore case.
        let is_replaced = |key: &str| self.with.keys().any(|it| it.eq_ignore_ascii_case(key));
        members.retain(|key, _| !is_replaced(key) && (!is_closed || is_listed(key)));
        members.extend(self.with.iter().map(|(key, value)| (key.clone(), &**value)));
        serde_json::to_string(&members).map_err(|error| error.to_string())
    }
}

fn changes(before: &str, now: &str) -> String {
    let diff = TextDiff::configure().timeout(DIFF_TIME).diff_lines(before, now);
    match diff.unified_diff().context_radius(2).missing_newline_hint(false).to_string() {
        none if none.is_empty() => "The change is in the part that is not shown.".to_owned(),
        diff => clip(&diff, PREVIEW_BYTES).to_owned(),
    }
}

/// A result that is no string is taken as its JSON.
fn read_finding(text: &str) -> Option<Found> {
    let Reconciliation { state, result } = serde_json::from_str(text).ok()?;
    match (state.as_str(), result.map(RawValue::get)) {
        _ if !text.trim_start().starts_with('{') => None,
        ("done", Some(json)) => {
            Some(Found::Done(serde_json::from_str(json).unwrap_or_else(|_| json.to_owned())))
        }
        ("done", None) => Some(Found::Done("The call took effect. Its result was lost.".into())),
        ("not_done", _) => Some(Found::NotDone),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_two_states_say_anything() {
        let done = |result: &str| Some(Found::Done(result.to_owned()));
        assert_eq!(read_finding(r#"{"state": "done", "result": "a\nb"}"#), done("a\nb"));
        let long = r#"{"id":90071992547409930001}"#;
        assert_eq!(read_finding(&format!(r#"{{"state":"done","result":{long}}}"#)), done(long));
        assert_eq!(read_finding(" {\"state\": \"not_done\"}\r\n"), Some(Found::NotDone));
        for other in [
            "",
            "not_done",
            r#"["not_done", null]"#,
            r#"{"state": "pending"}"#,
            r#"{"state": "NOT_DONE"}"#,
            r#"{"state": "done", "state": "not_done"}"#,
            r#"{"state": "not_done"} or so"#,
        ] {
            assert_eq!(read_finding(other), None, "{other}");
        }
    }
}
