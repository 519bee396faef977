//! A checkpoint or a log that breaks an invariant is an error, and never a blank.

use fermata_proto::{self as pb, CallState};
use fermata_session::{ErrorKind, Session, State};

use crate::desk::{Move::*, *};

#[test]
fn a_checkpoint_that_cannot_be_is_refused() {
    let paused = pb::Checkpoint::from(&Desk::after(&[START, Propose(&["gated"])]).session.state);
    let breaks: [fn(&mut pb::RunCheckpoint); 7] = [
        |run| run.id.clear(),
        |run| run.cancelling = true,
        |run| run.calls[0].approval_id.clear(),
        |run| run.calls[0].call_id.push('\0'),
        |run| run.calls[0].set_state(CallState::Started),
        |run| run.calls[0].state = 99,
        |run| run.calls[0].unsent = true,
    ];
    for (index, damage) in breaks.iter().enumerate() {
        let mut checkpoint = paused.clone();
        damage(checkpoint.run.as_mut().unwrap());
        assert_eq!(
            State::try_from(Some(checkpoint)).unwrap_err().kind,
            ErrorKind::Broken,
            "{index}"
        );
    }
    let newer = pb::Checkpoint { level: 99, ..paused };
    assert_eq!(State::try_from(Some(newer)).unwrap_err().kind, ErrorKind::UpgradeNeeded);
}

#[test]
fn a_log_that_lacks_an_event_or_has_an_unknown_one_is_refused() {
    let log = Desk::after(&[START, Propose(&["gated"]), APPROVE, Reply]).log;
    let unknown = [pb::Event { kind: None, ..log[0].clone() }];
    for log in [&log[1..], &[&log[..1], &log[2..]].concat(), &unknown] {
        let mut session = Session::default();
        let read = log.iter().try_for_each(|event| session.apply(event.try_into()?));
        assert_eq!(read.unwrap_err().kind, ErrorKind::Broken);
    }
}
