//! What format 1 stored comes through the core's types with every byte.

use fermata_proto as pb;
use fermata_session::Session;

use super::{Head, keys, open, seal::Stored};
use crate::engine::Record;

#[test]
fn a_released_head_is_written_again_as_it_was_and_matches_its_log() {
    let dump = include_str!("../../../tests/fixtures/v1/postgres.sql");
    let bytes = |column: &str| hex::decode(column.trim_start_matches("\\\\x")).unwrap();
    let rows = dump.lines().filter(|line| line.starts_with("\\\\x")).map(|line| {
        let columns: Vec<_> = line.split('\t').collect();
        (bytes(columns[0]), Record { stamp: 0, value: bytes(columns[2]).into() })
    });
    let records: std::collections::BTreeMap<_, _> = rows.collect();
    let under = |path: keys::Path| records.range(path.0.clone()..path.end());

    assert_eq!(under(keys::heads()).count(), 3);
    for (key, record) in under(keys::heads()) {
        let head: Head = open(key, record).unwrap();
        assert_eq!(head.to_bytes(), record.value[..record.value.len() - 4]);

        let mut read = Session::default();
        for (key, record) in under(keys::events(&head.key.tenant, &head.incarnation)) {
            read.apply((&open::<pb::Event>(key, record).unwrap()).try_into().unwrap()).unwrap();
        }
        assert_eq!((read.state.seq, read.state.calls()), (head.state.seq, head.state.calls()));
        assert_eq!(
            (&read.state.last_run, read.state.usage),
            (&head.state.last_run, head.state.usage)
        );
    }
}
