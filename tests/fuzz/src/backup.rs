//! Restores a backup, and reads what that stored.

use fermata_common::{DEFAULT_TENANT, Principal, Reason};
use fermata_proto as pb;
use futures::{StreamExt, TryStreamExt};
use prost::encoding;
use ring::digest::{SHA256, digest};

const PREAMBLE_BYTES: usize = 19;
/// The first bytes of three kinds of entry.
const SESSION: u8 = 2 << 3 | 2;
const EVENT: u8 = 3 << 3 | 2;
const TRAILER: u8 = 8 << 3 | 2;

/// A file is refused as invalid and leaves nothing, or else what it stored can be backed up again.
pub async fn restore(input: &[u8]) {
    let (store, admin) = (crate::empty_store().await, Principal::anonymous(DEFAULT_TENANT));
    for data in [input.to_vec(), resealed(input)] {
        let file = futures::stream::iter([pb::RestoreRequest { data }]).boxed();
        let restored = store.restore(&admin, file).await;
        let stats = store.get_stats(&admin).await.unwrap();
        let sessions = stats.idle_sessions + stats.running_sessions + stats.waiting_sessions;
        match restored {
            Ok(restored) => {
                assert_eq!(restored.sessions, sessions);
                store.list_sessions(&admin, Default::default()).await.unwrap();
                store.backup(&admin).await.unwrap().try_collect::<Vec<_>>().await.unwrap();
                return;
            }
            Err(error) => {
                assert_eq!((error.reason, sessions), (Reason::InvalidBackup, 0), "{error}");
            }
        }
    }
}

/// The same entries with right checksums and a right trailer, or no mutation would get past those.
fn resealed(input: &[u8]) -> Vec<u8> {
    let (preamble, mut rest) = input.split_at(PREAMBLE_BYTES.min(input.len()));
    let (mut file, mut kinds) = (preamble.to_vec(), Vec::new());
    while let Some((length, after)) = rest.split_first_chunk()
        && let Some((entry, after)) = after.split_at_checked(u32::from_be_bytes(*length) as usize)
        && entry.first() != Some(&TRAILER)
    {
        add_frame(&mut file, entry);
        kinds.push(entry.first().copied().unwrap_or_default());
        rest = after.get(4..).unwrap_or_default();
    }
    let count = |kind| kinds.iter().filter(|it| **it == kind).count();
    let (mut trailer, mut entry) = (Vec::new(), Vec::new());
    for (field, count) in [(1, kinds.len()), (2, count(SESSION)), (3, count(EVENT))] {
        encoding::uint64::encode(field, &(count as u64), &mut trailer);
    }
    encoding::bytes::encode(4, &digest(&SHA256, &file).as_ref().to_vec(), &mut trailer);
    encoding::bytes::encode(8, &trailer, &mut entry);
    add_frame(&mut file, &entry);
    file
}

fn add_frame(file: &mut Vec<u8>, entry: &[u8]) {
    let frame = [&(entry.len() as u32).to_be_bytes(), entry].concat();
    file.extend(&frame);
    file.extend(crc32fast::hash(&frame).to_be_bytes());
}

#[test]
fn a_whole_file_is_resealed_as_it_was() {
    let file = include_bytes!("../../fixtures/v1/backup.bin");
    assert!(resealed(file) == file);
}
