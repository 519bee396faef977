//! A session's log, one event a line. The columns are fixed, since more lines may follow.

use fermata_proto::{self as pb, event::Kind};

use super::{Look, Tone, arguments, escape, words};

pub fn headings(look: Look) -> String {
    look.paint(Tone::Strong, &columns("SEQ", "TIME", "ACTOR", "KIND", "DETAIL")) + "\n"
}

pub fn row(look: Look, event: &pb::Event) -> String {
    let (kind, detail) = describe(event.kind.as_ref());
    let (seq, time) = (event.seq.to_string(), words::time(event.time));
    let row = columns(&seq, &time, &event.actor, kind, &words::start_of(&detail, 200));
    let row = escape::line(row.trim_end_matches(' '));
    format!("{}\n", console::truncate_str(&row, look.width.unwrap_or(usize::MAX), "…"))
}

fn columns(seq: &str, time: &str, actor: &str, kind: &str, detail: &str) -> String {
    format!("{seq:>4}  {time:<20}  {actor:<9}  {kind:<18}  {detail}")
}

fn describe(kind: Option<&Kind>) -> (&'static str, String) {
    let approval = |approval: &Option<pb::Approval>| {
        let describe = |it: &pb::Approval| {
            format!("{} {} {}, revision {}", it.tool, words::name(it.state()), it.id, it.revision)
        };
        approval.as_ref().map(describe).unwrap_or_default()
    };
    match kind {
        Some(Kind::RunStarted(pb::RunStarted {
            gateway_call: Some(pb::GatewayCall { gateway, call: Some(call), .. }),
            ..
        })) => ("run_started", format!("{gateway}: {} {}", call.tool, call.arguments_json)),
        Some(Kind::RunStarted(run)) => ("run_started", format!("{}: {}", run.agent, run.text)),
        Some(Kind::MessageReceived(message)) => {
            ("message_received", format!("{}: {}", words::name(message.if_busy()), message.text))
        }
        Some(Kind::HistoryImported(history)) => {
            ("history_imported", words::count(history.messages.len() as u64, "message"))
        }
        Some(Kind::HistorySummarized(summary)) => (
            "history_summarized",
            words::list([
                words::count(summary.messages, "message"),
                summary.failure.clone(),
                summary.text.clone(),
            ]),
        ),
        Some(Kind::ModelResponded(turn)) => {
            let parts = turn.parts.iter().filter_map(|part| match part.kind.as_ref()? {
                pb::part::Kind::Text(text) => Some(text.clone()),
                pb::part::Kind::ToolCall(call) => Some(format!("→ {}", call.tool)),
                pb::part::Kind::Reasoning(_) => None,
            });
            // The marks come first, since the end of a row is cut.
            let asked_again = (!turn.asked_again.is_empty()).then(|| "[asked again]".to_owned());
            let cures = turn.cures.iter().map(|cure| format!("[{}]", words::name(cure.kind())));
            let all: Vec<_> = [format!("[step {}]", turn.step)]
                .into_iter()
                .chain(asked_again)
                .chain(cures)
                .chain(parts)
                .collect();
            ("model_responded", all.join(" "))
        }
        Some(Kind::ApprovalRequested(asked)) => ("approval_requested", approval(&asked.approval)),
        Some(Kind::ApprovalDecided(decided)) => ("approval_decided", approval(&decided.approval)),
        Some(Kind::ToolCallStarted(call)) => {
            let arguments = arguments::compact(&call.arguments_json);
            ("tool_call_started", format!("{} {arguments}", call.tool))
        }
        Some(Kind::ToolCallFinished(call)) => {
            let outcome = words::name(call.outcome());
            ("tool_call_finished", format!("{} {outcome}: {}", call.tool, call.text))
        }
        Some(Kind::ToolCallReconciled(found)) => {
            let finding = words::name(found.finding());
            ("tool_call_reconciled", format!("{} {finding}: {}", found.tool, found.detail))
        }
        Some(Kind::CancelRequested(_)) => ("cancel_requested", String::new()),
        Some(Kind::RunFinished(run)) => {
            let error = run.error.as_ref().map(words::error).unwrap_or_default();
            let flaw = words::flaw(run).unwrap_or_default();
            ("run_finished", words::list([words::name(run.status()), flaw, error]))
        }
        None => ("unknown", "from a newer release".into()),
    }
}
