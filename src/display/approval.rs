//! Approvals: what is asked, and who answered.

use fermata_common::{Time, checkpoint::standing_decisions};
use fermata_proto::{self as pb, ApprovalState, Verdict};

use super::{Look, Table, Tone, arguments, escape, words};

/// All that a person needs to decide. The arguments are never cut, and come last, next to the prompt.
pub fn question(look: Look, approval: &pb::Approval) -> String {
    look.line(Tone::Warning, &heading(approval)) + &particulars(look, approval)
}

pub(super) fn heading(approval: &pb::Approval) -> String {
    match approval.question {
        Some(_) => format!("? Question from {} ({})", approval.agent, approval.tool),
        None => format!("? Approval needed: {}", approval.tool),
    }
}

/// An approval in any state, with its history.
pub fn record(look: Look, approval: &pb::Approval) -> String {
    let heading = format!("{}: {}", approval.tool, words::name(approval.state()));
    let mut out = look.line(Tone::Strong, &heading);
    out += &look.field("session", &approval.session_id);
    out += &look.field("agent", &approval.agent);
    out += &look.field("requested", &words::time(approval.requested_at));
    out += &particulars(look, approval);
    for answer in &approval.decisions {
        out += &decision(look, approval, answer);
        let stands = standing_decisions(approval).any(|standing| std::ptr::eq(standing, answer));
        if !stands && !is_bare_edit(approval, answer) {
            let cause =
                if answer.revision < approval.revision { "an edit" } else { "a later vote" };
            out += &look.line(Tone::Warning, &format!("  This no longer counts, after {cause}."));
        }
    }
    out
}

pub(super) fn particulars(look: Look, approval: &pb::Approval) -> String {
    let mut out = look.field("approval", &approval.id);
    if !approval.ancestor_session_ids.is_empty() {
        out += &look
            .field("sub-agent", &format!("{}, in session {}", approval.agent, approval.session_id));
    }
    if let Some(question) = &approval.question {
        out += &look.field("must fit", &arguments::compact(&question.answer_schema_json));
        out += &look.quote(Tone::Strong, &question.text);
        let options = question.options.iter().zip(1..);
        return options.fold(out, |out, (option, number)| {
            out + &look.line(Tone::Plain, &format!("  {number}. {option}"))
        });
    }
    out += &look.field("summary", &approval.summary);
    out += &look.field("revision", &approval.revision.to_string());
    out += &look.field("rule", &approval.rule);
    out += &look.field("approvers", &approval.approvers.join(", "));
    if approval.quorum > 1 {
        out += &look.field("quorum", &quorum(approval));
    }
    out += &look.field("expires", &words::time(approval.expires_at));
    if approval.may_have_run || approval.kind() == pb::ApprovalKind::UnknownOutcome {
        let warning = "  This call may already have run. Approving it sends it again.";
        out += &look.line(Tone::Warning, warning);
    }
    if !approval.doubt.is_empty() {
        out += &look.line(Tone::Warning, &format!("  In doubt: {}.", approval.doubt));
    }
    if !approval.proposed_arguments_json.is_empty() {
        out += &look.line(Tone::Plain, "  proposed, before the edit");
        out += &json(look, &approval.proposed_arguments_json);
    }
    out += &preview(look, approval);
    out += &look.line(Tone::Plain, "  arguments");
    out + &json(look, &approval.arguments_json)
}

fn preview(look: Look, approval: &pb::Approval) -> String {
    let Some(info) = &approval.preview_info else { return String::new() };
    if info.failed {
        return look.line(Tone::Warning, "  Nothing is known of what this call would do.")
            + &look.quote(Tone::Warning, &approval.preview);
    }
    let is_empty = if approval.preview.trim().is_empty() { ": empty" } else { "" };
    let mut out = look.line(Tone::Plain, &format!("  preview, by {}{is_empty}", info.tool));
    out += &look.quote(Tone::Plain, &approval.preview);
    if info.omitted_bytes > 0 {
        let rest = words::count(info.omitted_bytes, "byte");
        out += &look
            .line(Tone::Warning, &format!("  The preview has {rest} more, which are not shown."));
    }
    if !info.changes.is_empty() {
        out += &look.line(Tone::Warning, "  The preview has changed since it was last shown:");
        out += &look.quote(Tone::Plain, &info.changes);
    }
    out
}

/// Whether its latest decision was an edit whose author has yet to see the new preview.
pub fn awaits_its_editor(approval: &pb::Approval) -> bool {
    approval.state() == ApprovalState::Pending
        && approval.decisions.last().is_some_and(|last| last.revision < approval.revision)
}

/// How many must agree and, while some are missing, the size of the largest group that does.
fn quorum(approval: &pb::Approval) -> String {
    let needed = format!("{} people must agree", approval.quorum);
    let agreeing = |vote: &pb::Decision| {
        standing_decisions(approval)
            .filter(|other| other.verdict == vote.verdict && other.result == vote.result)
            .count()
    };
    match standing_decisions(approval).map(agreeing).max() {
        Some(most) if approval.state() == ApprovalState::Pending => {
            format!("{needed} ({most} so far)")
        }
        _ => needed,
    }
}

/// Exactly, and then each text of several lines as it reads.
fn json(look: Look, json: &str) -> String {
    let exact = look.quote(Tone::Strong, &escape::except(&arguments::pretty(json), &['\n']));
    arguments::long_texts(json).iter().fold(exact, |out, (path, text)| {
        out + &look.line(Tone::Plain, &format!("  {path}, as text"))
            + &look.quote(Tone::Strong, &escape::except(text, &['\n']))
    })
}

/// What last happened to an approval.
pub fn change(look: Look, approval: &pb::Approval) -> String {
    let tool = &approval.tool;
    match (approval.state(), approval.decisions.last()) {
        (state @ (ApprovalState::Expired | ApprovalState::Withdrawn), _) | (state, None) => {
            look.line(Tone::Bad, &format!("✗ {tool}: approval {}", words::name(state)))
        }
        (_, Some(last)) if awaits_its_editor(approval) => {
            let edited = format!("✎ {tool} edited by {} (revision {})", last.by, approval.revision);
            look.line(Tone::Accent, &edited)
                + &look
                    .line(Tone::Warning, "  Still pending: read its new preview, and approve that.")
        }
        (ApprovalState::Pending, Some(last)) => {
            let still = format!("  Still pending: {}.", quorum(approval));
            decision(look, approval, last) + &look.line(Tone::Warning, &still)
        }
        (_, Some(last)) => decision(look, approval, last),
    }
}

/// An edit of a call with a preview is no vote.
fn is_bare_edit(approval: &pb::Approval, decision: &pb::Decision) -> bool {
    approval.preview_info.is_some() && !decision.arguments_json.is_empty()
}

fn decision(look: Look, approval: &pb::Approval, decision: &pb::Decision) -> String {
    let edited = !decision.arguments_json.is_empty();
    let (tone, mark, verb) = match decision.verdict() {
        Verdict::Respond if approval.question.is_some() => (Tone::Good, '✓', "answered"),
        Verdict::Deny if approval.question.is_some() => (Tone::Bad, '✗', "declined"),
        Verdict::Approve if is_bare_edit(approval, decision) => (Tone::Accent, '✎', "edited"),
        Verdict::Approve if edited => (Tone::Good, '✓', "edited and approved"),
        Verdict::Approve => (Tone::Good, '✓', "approved"),
        Verdict::Respond => (Tone::Accent, '✓', "answered, without running,"),
        Verdict::Deny => (Tone::Bad, '✗', "denied"),
        Verdict::Unspecified => (Tone::Plain, '·', "decided"),
    };
    let mut line = format!("{mark} {} {verb} by {}", approval.tool, decision.by);
    if !decision.via.is_empty() {
        line += &format!(" via {}", decision.via);
    }
    line += &format!(" at {} (revision {}", words::time(decision.time), decision.revision);
    line += if decision.remember { ", remembered for this session)" } else { ")" };
    let mut out = look.line(tone, &line);
    for (name, text) in [("  reason", &decision.reason), ("  result", &decision.result)] {
        if !text.is_empty() {
            out += &(look.line(Tone::Plain, name) + &look.quote(Tone::Plain, text));
        }
    }
    if edited {
        out += &(look.line(Tone::Plain, "  arguments") + &json(look, &decision.arguments_json));
    }
    out
}

/// The commands that answer exactly the revision shown. `flags` point them at the same runner.
pub fn commands(look: Look, approval: &pb::Approval, flags: &str) -> String {
    let (id, revision) = (escape::shell(&approval.id), approval.revision);
    let yes = match approval.question {
        Some(_) => format!("respond {id} 'YOUR ANSWER'"),
        None => format!("approve {id} --revision {revision}"),
    };
    look.command(&format!("fermata approvals {yes}{flags}"))
        + &look.command(&format!("fermata approvals deny {id}{flags}"))
}

pub fn table(look: Look, approvals: &[pb::Approval], now: Time) -> String {
    let headings = ["ID", "REV", "STATE", "AGE", "SESSION", "AGENT", "TOOL", "ARGUMENTS"];
    let mut table = Table::new(&headings, &["SESSION", "AGENT", "STATE"]);
    for approval in approvals {
        let repeat = if approval.may_have_run { " (may have run)" } else { "" };
        let doubt = if approval.doubt.is_empty() { "" } else { " (in doubt)" };
        table.add(&[
            &approval.id,
            &approval.revision.to_string(),
            &words::name(approval.state()),
            &words::age(approval.requested_at, now),
            &approval.session_id,
            &approval.agent,
            &format!("{}{repeat}{doubt}", approval.tool),
            &words::start_of(
                &approval.question.as_ref().map_or_else(
                    || {
                        let summary = Some(&approval.summary).filter(|it| !it.is_empty());
                        summary.map(|it| words::start_of(it, 120) + " · ").unwrap_or_default()
                            + &arguments::compact(&approval.arguments_json)
                    },
                    |it| it.text.clone(),
                ),
                200,
            ),
        ]);
    }
    let doubted = approvals.iter().filter(|approval| !approval.doubt.is_empty());
    doubted.fold(table.render(look), |out, approval| {
        out + &look
            .line(Tone::Warning, &format!("{} is in doubt: {}.", approval.id, approval.doubt))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_question_shows_the_whole_call_and_hides_nothing() {
        let long = "x".repeat(100_000);
        let approval = pb::Approval {
            tool: "pay".into(),
            revision: 2,
            may_have_run: true,
            arguments_json: format!("{{\"memo\":\"{long}\u{202e}\",\"n\":90071992547409930001}}"),
            ..Default::default()
        };
        let shown = question(Look::default(), &approval);
        assert!(shown.contains(&format!("\"{long}\\u202e\"")));
        assert!(shown.contains("\"n\": 90071992547409930001\n"));
        assert!(shown.contains("revision   2\n") && shown.contains("may already have run"));
    }

    #[test]
    fn a_change_says_who_and_when_unless_nobody_decided_it() {
        let mut approval = pb::Approval {
            tool: "pay".into(),
            state: ApprovalState::Approved.into(),
            decisions: vec![pb::Decision {
                verdict: Verdict::Approve.into(),
                by: "lead".into(),
                via: "portal".into(),
                revision: 1,
                time: Some(pb::Timestamp { seconds: 60, nanos: 0 }),
                ..Default::default()
            }],
            ..Default::default()
        };
        assert_eq!(
            change(Look::default(), &approval),
            "✓ pay approved by lead via portal at 1970-01-01T00:01:00Z (revision 1)\n"
        );
        approval.set_state(ApprovalState::Expired);
        assert_eq!(change(Look::default(), &approval), "✗ pay: approval expired\n");
    }

    #[test]
    fn a_replaced_vote_is_marked_and_not_counted() {
        let vote = |by: &str, verdict: Verdict| pb::Decision {
            by: by.into(),
            verdict: verdict.into(),
            revision: 1,
            ..Default::default()
        };
        let approval = pb::Approval {
            state: ApprovalState::Pending.into(),
            revision: 1,
            quorum: 2,
            decisions: vec![
                vote("a", Verdict::Approve),
                vote("a", Verdict::Respond),
                vote("b", Verdict::Approve),
            ],
            ..Default::default()
        };
        let shown = record(Look::default(), &approval);
        assert!(shown.contains("2 people must agree (1 so far)"), "{shown}");
        assert_eq!(shown.matches("no longer counts, after a later vote").count(), 1, "{shown}");
    }
}
