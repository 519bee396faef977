use super::*;

fn delta(attempt: u32, offset: u64, text: &str) -> pb::Delta {
    let content = Some(pb::delta::Content::Text(text.into()));
    pb::Delta { run_id: "run".into(), step: 1, attempt, offset, content }
}

fn event(kind: Kind) -> pb::Event {
    let time = Some(pb::Timestamp::default());
    pb::Event { run_id: "run".into(), time, kind: Some(kind), ..Default::default() }
}

fn turn(text: &str) -> pb::Event {
    let part = pb::Part { kind: Some(pb::part::Kind::Text(text.into())), ..Default::default() };
    let turn = pb::ModelResponded { parts: vec![part], step: 1, ..Default::default() };
    event(Kind::ModelResponded(turn))
}

fn live(deltas: &[pb::Delta], stored: &str) -> String {
    let mut narrator = Narrator::new(Look::default(), Voice::Live);
    let streamed: String = deltas.iter().map(|delta| narrator.delta(delta)).collect();
    streamed + &narrator.event(&turn(stored)) + &narrator.delta(&delta(9, 0, "late"))
}

#[test]
fn text_is_shown_once_whether_deltas_are_repeated_lost_or_absent() {
    let repeated = [delta(1, 0, "Un "), delta(1, 0, "Un café "), delta(1, 3, "café ")];
    let gap = [delta(1, 0, "Un "), delta(1, 9, "noir")];
    let mid_character = [delta(1, 0, "Un "), delta(1, 2, "é")];
    for deltas in [&repeated[..], &gap, &mid_character, &[]] {
        assert_eq!(live(deltas, "Un café noir"), "● agent\n  │ Un café noir\n");
    }
}

#[test]
fn a_new_attempt_voids_the_earlier_text() {
    let announced = [delta(1, 0, "Yes"), delta(2, 0, "No"), delta(1, 3, ", indeed")];
    for deltas in [&announced[..], &announced[..1]] {
        let shown = live(deltas, "No.");
        let (before, after) = shown.split_once("↻").unwrap();
        assert_eq!(before, "● agent\n  │ Yes\n");
        assert!(after.ends_with("again.\n● agent\n  │ No.\n"), "{after}");
    }
}

#[test]
fn a_long_result_is_cut_visibly_unless_all_is_asked_for() {
    let result = event(Kind::ToolCallFinished(pb::ToolCallFinished {
        text: "row\n".repeat(100),
        ..Default::default()
    }));
    let shown = |voice| Narrator::new(Look::default(), voice).event(&result);
    assert_eq!(shown(Voice::Live).matches("row").count(), 10);
    assert!(shown(Voice::Live).ends_with("…\n"));
    assert_eq!(shown(Voice::Full).matches("row").count(), 100);
}

#[test]
fn no_field_of_any_event_can_forge_a_line_or_reach_the_terminal_raw() {
    let evil = || "x\nFORGED\x1b[2J\u{202e}".to_owned();
    let decision = pb::Decision {
        by: evil(),
        via: evil(),
        reason: evil(),
        result: evil(),
        arguments_json: evil(),
        ..Default::default()
    };
    let approval = Some(pb::Approval {
        id: evil(),
        tool: evil(),
        rule: evil(),
        approvers: vec![evil()],
        arguments_json: evil(),
        decisions: vec![decision],
        ..Default::default()
    });
    let (text, tool) = (evil(), evil());
    let kinds = [
        Kind::RunStarted(pb::RunStarted { agent: evil(), text, ..Default::default() }),
        Kind::MessageReceived(pb::MessageReceived { text: evil(), ..Default::default() }),
        turn(&evil()).kind.unwrap(),
        Kind::ApprovalRequested(pb::ApprovalRequested {
            approval: approval.clone(),
            ..Default::default()
        }),
        Kind::ApprovalDecided(pb::ApprovalDecided { approval, ..Default::default() }),
        Kind::ToolCallStarted(pb::ToolCallStarted { arguments_json: evil(), ..Default::default() }),
        Kind::ToolCallFinished(pb::ToolCallFinished { tool, text: evil(), ..Default::default() }),
        Kind::RunFinished(pb::RunFinished {
            error: Some(pb::RunError { reason: evil(), message: evil() }),
            ..Default::default()
        }),
    ];
    let mut narrator = Narrator::new(Look::default(), Voice::Full);
    for kind in kinds {
        let event = pb::Event { actor: evil(), ..event(kind) };
        for shown in [narrator.event(&event), crate::display::event::row(Look::default(), &event)] {
            assert!(shown.contains(r"FORGED\u001b[2J\u202e"), "{shown}");
            assert!(
                !shown.contains(['\x1b', '\u{202e}']) && !shown.contains("\nFORGED"),
                "{shown}"
            );
        }
    }
}

#[test]
fn a_cure_is_told_once_and_a_turn_that_is_no_answer_says_so() {
    let cure = pb::Cure {
        kind: pb::CureKind::NoImages.into(),
        reason: "Text only".into(),
        ..Default::default()
    };
    let turn = pb::ModelResponded {
        cures: vec![cure],
        asked_again: "Go on.".into(),
        ..Default::default()
    };
    let turn = event(Kind::ModelResponded(turn));
    let cured = "! The provider refused the prompt, so images are left out.\n  │ Text only\n";
    let again = "↻ That turn was no answer. The model is asked again:\n  │ Go on.\n";
    for voice in [Voice::Live, Voice::Transcript] {
        let mut narrator = Narrator::new(Look::default(), voice);
        assert_eq!(narrator.event(&turn), format!("{cured}{again}"));
        assert_eq!(narrator.event(&turn), again);
    }
    let row = crate::display::event::row(Look::default(), &turn);
    assert!(row.ends_with("[asked again] [no images]\n"), "{row}");
}

#[test]
fn a_completed_run_tells_of_a_refusal_and_of_estimated_tokens() {
    let run = pb::RunFinished {
        status: RunStatus::Completed.into(),
        stop_reason: StopReason::Refusal.into(),
        steps: 1,
        usage: Some(pb::Usage { estimated_tokens: 40, ..Default::default() }),
        ..Default::default()
    };
    assert_eq!(
        Narrator::new(Look::default(), Voice::Live).event(&event(Kind::RunFinished(run))),
        "Run ended: completed, answer refused by the model, 1 step, about 40 tokens (estimated)\n"
    );
}
