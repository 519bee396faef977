use insta::assert_snapshot;

use super::*;

#[test]
fn results_go_back_in_call_order_with_notes_that_survive_a_cut() {
    assert_snapshot!(every_outcome().show(capped(native(0), 60)));
}

#[test]
fn a_history_that_fits_is_sent_whole_counting_characters() {
    let mut log = Log::with_goal();
    log.step("a", &"😀".repeat(9000));
    let whole = log.render(native(usize::MAX));
    assert_eq!(log.render(native(whole.chars)), whole);
    assert!(!whole.anything_cut && whole.chars < 9100);

    let cut = log.render(native(whole.chars - 1));
    let ending = "\n[read_result: call_id a, offset 4000]\n[... 5000 chars omitted]";
    assert_eq!(results(&cut)[0].1.text, "😀".repeat(4000) + ending);
    assert!(cut.anything_cut && cut.minimal);
}

#[test]
fn the_oldest_results_are_cut_before_any_turn_is_dropped() {
    let mut log = Log::with_goal();
    for id in ["a", "b", "c"] {
        log.step(id, &"x".repeat(40_000));
    }
    let rendered = log.render(native(100_000));
    let cut = results(&rendered).into_iter().map(|(_, result)| result.text.ends_with("omitted]"));
    assert_eq!(cut.collect::<Vec<_>>(), [true, false, false]);
}

#[test]
fn dropped_turns_are_announced_around_the_pinned_messages() {
    let mut log = Log::with_goal();
    log.step("a", &"a".repeat(300)).turn([says("Done.")]).user("Now tag it.");
    log.step("b", &"b".repeat(300))
        .steer("Use v2.")
        .step("c", &"c".repeat(300))
        .step("d", "tagged");
    assert_snapshot!(log.show(native(400)));
}

#[test]
fn the_task_outlasts_a_hundred_tool_turns_and_huge_results() {
    for window in [native(24_000), text(24_000)] {
        let mut log = Log::with_goal();
        for step in 0..100 {
            log.step(&format!("c{step}"), &"x".repeat(if step % 10 == 0 { 60_000 } else { 900 }));
            let rendered = log.render(window);
            assert!(rendered.chars <= 24_000 && rendered.anything_cut);
            assert_eq!(show(&rendered).matches(GOAL).count(), 1);
        }
    }
}

#[test]
fn a_turn_and_its_ten_results_stay_or_go_together_at_every_size() {
    let mut log = Log::with_goal();
    let ids: Vec<_> = (0..10).map(|call| format!("c{call}")).collect();
    log.turn(ids.iter().map(|id| calls(id, "fetch", "{}")));
    for id in ids.iter().rev() {
        log.run(id, &id.repeat(60));
    }
    log.step("last", "ok");
    let mut counts = HashSet::new();
    for max_chars in 0..1400 {
        let rendered = log.render(capped(native(max_chars), 20));
        let results = results(&rendered);
        assert!(results.iter().all(|(id, result)| *id == "last" || result.text.starts_with(id)));
        counts.insert(results.len());
    }
    assert_eq!(counts, HashSet::from([1, 11]));
}

#[test]
fn arguments_are_never_cut() {
    let arguments = format!(r#"{{"body":"{}"}}"#, "x".repeat(30_000));
    let mut log = Log::with_goal();
    log.turn([calls("a", "write", &arguments)]).run("a", "ok");
    assert!(log.show(native(100)).contains(&arguments) && log.show(text(100)).contains(&arguments));
}

#[test]
fn most_steps_extend_the_last_prompt_and_share_its_messages() {
    for (result_chars, most_breaks) in [(500, 10), (3000, 45), (6000, 60), (12_000, 110)] {
        let mut log = Log::with_goal();
        let (mut last, mut breaks) = (log.render(native(100_000)), 0);
        for step in 0..300 {
            let next =
                log.step(&format!("c{step}"), &"x".repeat(result_chars)).render(native(100_000));
            if next.messages.starts_with(&last.messages) {
                assert!(last.messages.iter().zip(&next.messages).all(|(a, b)| Arc::ptr_eq(a, b)));
            } else {
                breaks += 1;
            }
            assert!(!next.anything_cut || next.chars > 45_000, "the window is wasted");
            last = next;
        }
        assert!((1..=most_breaks).contains(&breaks), "{breaks} breaks at {result_chars}");
    }
}

#[test]
fn a_step_measures_only_what_is_new() {
    let mut log = Log::with_goal();
    for step in 0..5000 {
        log.step(&format!("c{step}"), "output");
    }
    log.render(native(2000));
    log.step("last", "output");
    assert_eq!(log.transcript.conversation.take_first_changed(), Some(5001));
    assert!(log.render(native(2000)).messages.len() < 200);
}

#[test]
fn steering_follows_the_turn_that_did_not_see_it_and_its_results() {
    let mut log = Log::with_goal();
    let prompt_seq = log.seq();
    log.steer("First.").receive("Later.", IfBusy::Queue).receive("Now.", IfBusy::Interrupt);
    log.turn_after(prompt_seq, [calls("a", "fetch", "{}")]).steer("Second.").run("a", "ok");
    log.turn([says("Noted.")]).user("Later.");
    let expected = "call: fetch {}\nresult: ok\nuser: First.\nuser: Second.\nassistant: Noted.";
    assert_eq!(log.show(native(1000)), format!("user: {GOAL}\n{expected}\nuser: Later."));
}

#[test]
fn a_retry_goes_on_and_keeps_the_task_pinned() {
    let mut log = Log::with_goal();
    log.turn([says("Done.")]).user("Second task.").turn([says("Half an ans")]).retry();
    let retried = log.render(native(1000));
    assert!(show(&retried).ends_with("Do not restart it.]"));
    assert!(
        log.step("a", &"x".repeat(200))
            .render(native(1000))
            .messages
            .starts_with(&retried.messages)
    );
    assert!(log.step("b", "ok").show(native(0)).contains("user: Second task."));
}

#[test]
fn a_message_too_long_for_the_model_does_not_block_the_next_run() {
    let mut log = Log::with_goal();
    log.turn([says("Done.")]).user(&"x".repeat(500_000));
    assert!(log.render(native(1000)).minimal);
    assert!(log.user("Never mind.").render(native(1000)).chars < 1000);
}

#[test]
fn signed_parts_come_back_unchanged_and_empty_turns_do_not() {
    let thinks = |text: &str| part_of(part::Kind::Reasoning(text.into()));
    let parts = [thinks("Hm."), calls("a", "fetch", "{}"), thinks(""), says("")];
    let parts = parts.map(|part| pb::Part { provider_data_json: r#"{"sig":1}"#.into(), ..part });
    let mut log = Log::with_goal();
    log.turn(parts.clone()).approve("a", r#"{"edited":true}"#).run("a", "ok");
    log.turn([]).turn([thinks("Only thought."), says(" ")]);
    let rendered = log.render(native(1000));
    assert_eq!(rendered.messages.len(), 2);
    assert!(matches!(&*rendered.messages[1], Message::Turn { parts: sent, .. } if *sent == parts));
}

#[test]
fn images_have_a_weight_and_go_when_their_result_is_cut() {
    let mut log = Log::with_goal();
    log.turn([calls("a", "look", "{}")]).finish_with("a", Outcome::Ok, "A cat.", vec![image(); 2]);
    assert_eq!(results(&log.render(native(9000)))[0].1.attachments.len(), 2);
    let cut = log.render(native(8000));
    let result = results(&cut)[0].1;
    assert_eq!(
        (result.text.as_str(), result.attachments.len()),
        ("[2 images left out.]\nA cat.", 0)
    );
}

#[test]
fn halving_the_window_ends_at_a_minimal_prompt() {
    let mut log = Log::with_goal();
    for step in 0..50 {
        log.step(&format!("c{step}"), &"x".repeat(5000));
    }
    let mut rendered = log.render(native(100_000));
    while !rendered.minimal {
        let smaller = log.render(native(rendered.chars / 2));
        assert!(smaller.chars < rendered.chars);
        rendered = smaller;
    }
    assert_eq!(results(&rendered).len(), 1);
    assert!(show(&rendered).contains(GOAL));
}
