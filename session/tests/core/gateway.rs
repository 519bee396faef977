//! Telling a gateway's repeats from new calls.

use std::time::Duration;

use fermata_proto as pb;
use fermata_session::{
    Draft, Ending, ErrorKind, SessionKey, State, Time,
    input::gateway::{Place, REPEATS_FOR, hand_over, place, start},
};

fn call(expects_approval: bool, digest: &str) -> pb::CallInput {
    let call = Some(pb::ToolCall { call_id: "call".into(), ..Default::default() });
    let proposed =
        pb::GatewayCall { call, expects_approval, digest: digest.into(), ..Default::default() };
    let run =
        pb::RunStarted { agent: "desk".into(), gateway_call: Some(proposed), ..Default::default() };
    let (run_id, spare_session_id) = ("run".into(), "spare".into());
    pb::CallInput { run_id, run: Some(run), spare_session_id, may_be_asked: true }
}

fn begun(input: &pb::CallInput) -> Draft {
    let mut draft =
        Draft::new(&SessionKey::new("t", "s").unwrap(), State::default(), "bot", Time::default());
    start(&mut draft, input).unwrap();
    draft
}

fn end(draft: &mut Draft) {
    draft.drop_calls(&[], "it ended.").unwrap();
    draft.finish_run(Ending::Completed, None).unwrap();
}

#[test]
fn a_call_takes_repeats_until_ten_minutes_after_its_result_was_first_handed_over() {
    let input = call(true, "same");
    let mut draft = begun(&input);
    let is_repeat = |draft: &Draft, input: &pb::CallInput, now| {
        matches!(place(Some(draft.state()), input, now).unwrap(), Place::Repeat(..))
    };
    let next_year = Time::default() + Duration::from_secs(365 * 24 * 3600);
    let result = pb::HandOverInput { run_id: "run".into(), withdrawn: false };
    hand_over(&mut draft, &result);
    assert!(is_repeat(&draft, &input, next_year));
    end(&mut draft);
    assert!(is_repeat(&draft, &input, next_year));

    for now in [next_year, next_year + REPEATS_FOR / 2] {
        draft.now = now;
        hand_over(&mut draft, &result);
    }
    assert!(is_repeat(&draft, &input, next_year + (REPEATS_FOR - Duration::from_millis(1))));
    assert_eq!(place(Some(draft.state()), &input, next_year + REPEATS_FOR), Ok(Place::Findable));
    let named = pb::CallInput { spare_session_id: String::new(), ..input };
    assert!(is_repeat(&draft, &named, next_year + REPEATS_FOR));
}

#[test]
fn a_call_that_nobody_was_asked_about_takes_no_repeats_and_a_key_fits_one_call() {
    let (input, now) = (call(false, "same"), Time::default());
    let mut draft = begun(&input);
    assert_eq!(place(Some(draft.state()), &input, now), Ok(Place::Spare));
    end(&mut draft);
    assert_eq!(place(Some(draft.state()), &input, now), Ok(Place::Findable));
    let never_asked = pb::CallInput { may_be_asked: false, ..input };
    assert_eq!(place(None, &never_asked, now), Ok(Place::Spare));
    let other = place(Some(draft.state()), &call(false, "other"), now);
    assert_eq!(other.unwrap_err().kind, ErrorKind::RequestIdReused);
}
