//! What a long session keeps in memory, and what its images count as.

use super::*;

impl Log {
    /// Before the bookmark's own event.
    pub(super) fn resumed(&self, bookmark: &Arc<pb::Bookmark>) -> Transcript {
        let earlier = Transcript::needs(bookmark).map(|seq| &self.events[seq as usize - 1]);
        let earlier: Vec<Event> = earlier.map(|event| event.try_into().unwrap()).collect();
        Transcript::resume(bookmark, &earlier).unwrap()
    }
}

fn photo(bytes: usize) -> pb::Attachment {
    pb::Attachment { source: Some(pb::attachment::Source::Data(vec![7; bytes])), ..image() }
}

fn image_sizes(rendered: &Rendered) -> Vec<usize> {
    let images = rendered.messages.iter().flat_map(|it| it.contents()).flat_map(|(_, all)| all);
    images.map(prost::Message::encoded_len).collect()
}

#[test]
fn memory_stays_near_the_window_whatever_the_results_size() {
    for window in [native(20_000), text(20_000)] {
        let mut log = Log::with_goal();
        for step in 0..60 {
            let id = format!("c{step}");
            log.turn([calls(&id, "fetch", "{}")]).send(&id);
            log.finish_with(&id, Outcome::Ok, &"x".repeat(100_000), vec![photo(100_000)]);
            log.transcript.trim(window);
            assert!(log.transcript.bytes() < 200_000 + 2 * window.max_chars, "at step {step}");
        }
        for id in ["c0", "c57"] {
            let arguments = format!(r#"{{"call_id":"{id}","offset":99998}}"#);
            assert_eq!(
                log.read_result(&arguments, 4000).unwrap(),
                "xx\n[end of result; 100000 chars in all]"
            );
        }
        assert!(!log.transcript.serves(Window { max_chars: 20_001, ..window }));
        assert!(!log.transcript.serves(capped(window, 3999)));
    }
}

#[test]
fn a_first_message_that_was_imported_or_cut_is_the_same_after_a_resume() {
    let mut imported = Log::default();
    let message = pb::HistoryMessage {
        role: pb::Role::User.into(),
        text: "Long ago".into(),
        ..Default::default()
    };
    imported
        .push(Kind::HistoryImported(pb::HistoryImported { messages: vec![message] }))
        .user(GOAL);
    let mut cut = Log::default();
    let error = Some(pb::RunError { reason: "CONTEXT_OVERFLOW".into(), ..Default::default() });
    cut.user(&"x".repeat(900))
        .push(Kind::RunFinished(pb::RunFinished { error, ..Default::default() }));
    cut.user(GOAL);
    for mut log in [imported, cut] {
        (0..40).for_each(|step| _ = log.step(&format!("c{step}"), &"y".repeat(300)));
        let whole = log.render(native(3000));
        log.transcript.trim(native(3000));
        let bookmark = log.transcript.bookmark().unwrap().clone();
        let mut resumed = log.resumed(&bookmark);
        log.events[bookmark.seq as usize - 1..]
            .iter()
            .for_each(|it| _ = resumed.push(it.try_into().unwrap()));
        assert_eq!(resumed.render(native(3000)), whole);
    }
}

#[test]
fn a_resume_reads_only_the_newest_of_large_steering_messages() {
    let (mut log, window) = (Log::with_goal(), native(100_000));
    log.steer("Leave production alone.");
    for step in 0..50 {
        if step < 10 {
            let (if_busy, attachments) = (IfBusy::Steer.into(), vec![photo(3_000_000)]);
            let message = pb::MessageReceived { if_busy, attachments, ..Default::default() };
            log.push(Kind::MessageReceived(message));
        }
        log.step(&format!("c{step}"), &"y".repeat(3900));
    }
    let whole = log.render(window);
    log.transcript.trim(window);
    let bookmark = log.transcript.bookmark().unwrap().clone();
    assert_eq!(bookmark.steering.len(), 2, "the small one, and the newest image");
    let mut resumed = log.resumed(&bookmark);
    let later = &log.events[bookmark.seq as usize - 1..];
    later.iter().for_each(|it| _ = resumed.push(it.try_into().unwrap()));
    assert_eq!(resumed.render(window), whole);
    assert!(resumed.bytes() < 4_000_000);
}

#[test]
fn images_fit_a_request_in_any_window_and_the_newest_stay() {
    for (count, bytes, window, kept) in [
        (40, 3_000_000, 100_000, 2..=4),
        (10, 3_000_000, 10_000_000, 4..=4),
        (150, 10, 10_000_000, 100..=100),
    ] {
        let mut log = Log::default();
        for number in 1..=count {
            let attachments = vec![photo(bytes + number)];
            log.turn([says("I see.")]).start(pb::RunStarted { attachments, ..Default::default() });
        }
        let sizes = image_sizes(&log.transcript.render(native(window)));
        assert!(kept.contains(&sizes.len()), "{} images in a window of {window}", sizes.len());
        assert_eq!(sizes.last(), Some(&prost::Message::encoded_len(&photo(bytes + count))));
    }
}
