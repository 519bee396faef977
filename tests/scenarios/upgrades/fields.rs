//! No stored field is added without a place in the core's `level.rs`.

use fermata_proto as pb;
use fermata_session::{Level, State, level};
use prost_reflect::{
    DescriptorPool, DynamicMessage, FieldDescriptor, Kind, MapKey, MessageDescriptor, Value,
};

/// The way to each field, or value of an enum, that the released protos lack.
fn new_paths(
    message: &MessageDescriptor,
    released: &DescriptorPool,
) -> Vec<(Vec<FieldDescriptor>, i32)> {
    let old = released.get_message_by_name(message.full_name()).unwrap();
    let mut paths = Vec::new();
    for field in message.fields() {
        let below = match field.kind() {
            _ if old.get_field(field.number()).is_none() => vec![(vec![], 1)],
            Kind::Message(inner) => new_paths(&inner, released),
            Kind::Enum(values) => {
                let old = released.get_enum_by_name(values.full_name()).unwrap();
                let numbers = values.values().map(|value| value.number());
                numbers.filter(|it| old.get_value(*it).is_none()).map(|it| (vec![], it)).collect()
            }
            _ => vec![],
        };
        let prefixed = |(rest, value)| ([vec![field.clone()], rest].concat(), value);
        paths.extend(below.into_iter().map(prefixed));
    }
    paths
}

/// Sets the last field of `path`, within what `message` has already.
fn set(message: &mut DynamicMessage, path: &[FieldDescriptor], number: i32) {
    let (field, rest) = path.split_first().unwrap();
    let value = match (message.get_field_mut(field), field.kind()) {
        (Value::List(items), kind) => {
            items.resize(items.len().max(1), Value::default_value(&kind));
            &mut items[0]
        }
        (value, _) => value,
    };
    match value {
        Value::Message(inner) if !rest.is_empty() => set(inner, rest, number),
        Value::Message(_) => {}
        Value::Bool(it) => *it = true,
        Value::U32(it) => *it = 1,
        Value::U64(it) => *it = 1,
        Value::String(it) => *it = "x".into(),
        Value::Map(it) => drop(it.insert(MapKey::String("x".into()), Value::String("x".into()))),
        Value::EnumNumber(it) => *it = number,
        other => panic!("no sample for {other:?}"),
    }
}

/// `base`, each time with one new thing in it.
fn samples<M: prost::Name + Default>(base: M) -> Vec<(String, M)> {
    let first_release = include_bytes!("../../fixtures/protos-0.1.binpb");
    let released = DescriptorPool::decode(&first_release[..]).unwrap();
    let current = DescriptorPool::decode(pb::DESCRIPTORS).unwrap();
    let descriptor = current.get_message_by_name(&M::full_name()).unwrap();
    let sample = |(path, number): (Vec<FieldDescriptor>, i32)| {
        let mut message = DynamicMessage::new(descriptor.clone());
        message.transcode_from(&base).unwrap();
        set(&mut message, &path, number);
        let names: Vec<_> = path.iter().map(FieldDescriptor::name).collect();
        (names.join("."), message.transcode_to().unwrap())
    };
    new_paths(&descriptor, &released).into_iter().map(sample).collect()
}

#[test]
fn a_field_that_the_last_release_lacks_has_a_higher_level() {
    // Raise this when `released.binpb` is renewed.
    const RELEASED: Level = level::SECOND;
    let released = DescriptorPool::decode(&include_bytes!("../../../proto/released.binpb")[..]);
    let (released, current) = (released.unwrap(), DescriptorPool::decode(pb::DESCRIPTORS).unwrap());
    for name in ["fermata.v1.Event", "fermata.v1.Checkpoint"] {
        let new = new_paths(&current.get_message_by_name(name).unwrap(), &released);
        assert!(new.is_empty() || Level::CURRENT > RELEASED, "{name} has new fields");
    }
}

#[test]
fn each_new_field_of_an_event_is_kept_from_an_old_store() {
    let samples = samples(pb::Event::default());
    assert!(samples.len() > 10);
    for (path, event) in samples {
        // An import keeps only the id, the tool and the arguments of a call.
        if path == "history_imported.messages.tool_calls.raw_tool" {
            continue;
        }
        let (mut state, mut events) = (State::default(), [event.clone()]);
        assert_eq!(level::raise(&mut state, &events), Level::CURRENT, "{path}");
        let needed = level::lower(&mut state, &mut events, Level::FIRST, level::Old::Store);
        assert_eq!(needed == Level::FIRST, events != [event], "{path} is left out or waits");
    }
}

#[test]
fn each_new_field_of_a_checkpoint_is_kept_from_an_old_runner() {
    let (call_id, state) = ("c".into(), pb::CallState::Proposed.into());
    let calls = vec![pb::OpenCall { call_id, state, attempt: 1, ..Default::default() }];
    let run = Some(pb::RunCheckpoint { id: "r".into(), calls, ..Default::default() });
    let samples = samples(pb::Checkpoint { run, ..Default::default() });
    assert!(samples.len() > 4);
    for (path, mut checkpoint) in samples {
        // A call for a worker, a timer or a sub-agent is sound only with all its fields.
        for call in checkpoint.run.iter_mut().flat_map(|run| &mut run.calls) {
            if let Some(offer) = &mut call.offer {
                (offer.claim_by, offer.timeout) =
                    (Some(Default::default()), Some(Default::default()));
                call.set_state(pb::CallState::AwaitingWorker);
            } else if call.state() == pb::CallState::AwaitingWorker || !call.worker_tool.is_empty()
            {
                call.worker_tool = "x".into();
                call.set_state(pb::CallState::AwaitingWorker);
            } else if call.state() == pb::CallState::Sleeping {
                call.expires_at = Some(Default::default());
            } else if call.state() == pb::CallState::AwaitingChild || path.contains("child") {
                call.child_session_id = "x".into();
                call.set_state(pb::CallState::AwaitingChild);
            }
        }
        let mut state = State::try_from(Some(checkpoint)).unwrap();
        level::raise(&mut state, &[]);
        // It only spares reads, so an old runner may drop it.
        let needed = if path == "bookmark" { Level::FIRST } else { Level::CURRENT };
        assert_eq!(state.level, needed, "{path}");
    }
}
