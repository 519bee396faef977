//! Online backup and restore. The file is logical, so it moves between engines. It holds no
//! approvals or indexes: a restore derives them from the logs.

mod claim;
mod format;
mod publish;
pub mod restore;
mod staging;
mod trees;

use fermata_common::{Error, Principal, Reason, Result, Role, Time};
use fermata_proto as pb;
use fermata_session::{Level, SessionKey};
use futures::{StreamExt, TryStreamExt, stream::BoxStream};

use self::format::{
    Agent, AgentVersion, Decision, Encoder, Entry, EventNotice, FiledReceipt, Notice, Schedule,
    Session, Usage,
};
use crate::{
    audit::decisions,
    engine::Record,
    records::{Head, PAGE_EVENTS, Records, format::stored_level, keys, open, skip_damaged},
};

const PIECE_BYTES: usize = 256 << 10;
/// Sessions whose logs are read ahead, which hides a database's round trips.
const READ_AHEAD: usize = 8;

pub async fn backup(
    records: &Records,
    now: Time,
    principal: &Principal,
) -> Result<BoxStream<'static, Result<pb::BackupResponse>>> {
    principal.require(&[Role::Admin])?;
    records.refuse_during_restore().await?;
    let sessions_total = records.count(keys::heads().scan(None, 0)).await?;
    let level = stored_level(records).await?;
    let (mut entries, mut writer) = (entries(records.clone(), now, level), Encoder::new(level));
    Ok(Box::pin(async_stream::try_stream! {
        let (mut sessions_done, mut ended) = (0, false);
        while !ended {
            match entries.try_next().await? {
                Some(entry) => {
                    sessions_done += u64::from(matches!(entry, Entry::Session(_)));
                    writer.add(entry);
                }
                None => {
                    writer.end();
                    ended = true;
                }
            }
            if ended || writer.bytes.len() >= PIECE_BYTES {
                for piece in std::mem::take(&mut writer.bytes).chunks(2 * PIECE_BYTES) {
                    yield pb::BackupResponse { data: piece.to_vec(), sessions_done, sessions_total };
                }
            }
        }
    }))
}

fn entries(records: Records, now: Time, level: Level) -> BoxStream<'static, Result<Entry>> {
    Box::pin(async_stream::try_stream! {
        yield Entry::Began(now.millis());
        let reader = records.clone();
        let heads = records.walk(&keys::heads());
        let mut sessions = heads
            .map_ok(move |(key, record)| start_of_session(reader.clone(), key, record))
            .try_buffered(READ_AHEAD)
            .boxed();
        while let Some((head, mut page)) = sessions.try_next().await? {
            yield Entry::Session(Session {
                key: (&head.key).into(),
                checkpoint: head.state.as_ref().into(),
                labels: head.labels.clone(),
                created_millis: head.created.millis(),
                updated_millis: head.updated.millis(),
            });
            // The log only grows, so its start is the session as it stood when the head was read.
            loop {
                let Some(events) = page else {
                    yield Entry::Vanished(true);
                    break;
                };
                let Some(last_seq) = events.last().map(|event| event.seq) else { break };
                for event in events {
                    yield Entry::Event(pb::Event { session_id: String::new(), ..event });
                }
                page = log_page(&records, &head, last_seq).await?;
            }
        }
        // Read last, so that no input in the copied logs lacks its receipt.
        let newer = [keys::event_notices(), keys::schedules(), keys::usage_by_minute(), keys::fresh_usage()];
        let newer = newer.into_iter().filter(|_| level > Level::FIRST);
        for range in [keys::deletions(), keys::receipts(), keys::notices()].into_iter().chain(newer) {
            let mut loose = records.walk(&range);
            while let Some((key, record)) = loose.try_next().await? {
                // Nobody could remove a damaged one, and no session is lost with it.
                if let Some(entry) = skip_damaged(loose_entry(&key, &record))? {
                    yield entry;
                }
            }
        }
        let mut decided = records.walk(&keys::decisions());
        while let Some((key, record)) = decided.try_next().await?.filter(|_| level > Level::FIRST) {
            let tenant = keys::decisions().rest(&key).text().unwrap_or_default().to_owned();
            let Some(entry) = skip_damaged(open(&key, &record))? else { continue };
            if decisions::head_of(&records, &tenant, &entry).await?.is_none()
            {
                yield Entry::Decision(Decision { tenant, entry });
            }
        }
        // After the sessions, so that each of their runs finds its agent.
        let mut agents = records.walk(&keys::agents());
        while let Some((key, record)) = agents.try_next().await? {
            for entry in agent_entries(&records, &key, &record).await? {
                yield entry;
            }
        }
        records.refuse_during_restore().await?;
        if stored_level(&records).await? != level {
            Err(Reason::StoreUnavailable.because("the data's format rose during the backup; back up again"))?;
        }
    })
}

async fn start_of_session(
    records: Records,
    key: Vec<u8>,
    record: Record,
) -> Result<(Head, Option<Vec<pb::Event>>)> {
    let head = open(&key, &record).map_err(|error| match keys::heads().rest(&key).session() {
        Some(session) => blame(&session, error),
        None => error,
    })?;
    let page = log_page(&records, &head, 0).await?;
    Ok((head, page))
}

/// `None` if the session has been deleted.
async fn log_page(
    records: &Records,
    head: &Head,
    after_seq: u64,
) -> Result<Option<Vec<pb::Event>>> {
    match records.events(head, after_seq, PAGE_EVENTS).await {
        Err(error) if error.reason == Reason::SessionNotFound => Ok(None),
        page => page.map(Some).map_err(|error| blame(&head.key, error)),
    }
}

/// Empty if the agent has been deleted meanwhile.
async fn agent_entries(records: &Records, key: &[u8], record: &Record) -> Result<Vec<Entry>> {
    let mut fields = keys::agents().rest(key);
    let (tenant, name) = fields.text().zip(fields.text()).unwrap_or_default();
    let blame = |error: Error| {
        match error.reason {
        Reason::DamagedRecord => error.reason.because(format!(
            "the agent {name:?} of the tenant {tenant:?} is damaged; delete it, and back up again: {error}"
        )),
        _ => error,
    }
    };
    let (agent, mut entries) = (open::<pb::StoredAgent>(key, record).map_err(blame)?, Vec::new());
    for version in agent.versions.clone() {
        let path = keys::agent_versions(tenant, name).text(&version);
        match records.get(&path).await.map_err(blame)? {
            Some(stored) => {
                let (tenant, definition) = (tenant.to_owned(), stored.value);
                entries.push(Entry::AgentVersion(AgentVersion { tenant, version, definition }));
            }
            None if version == agent.current_version => return Ok(Vec::new()),
            None => {}
        }
    }
    entries.push(Entry::Agent(Agent { tenant: tenant.to_owned(), agent }));
    Ok(entries)
}

/// A record that belongs to no session.
fn loose_entry(key: &[u8], record: &Record) -> Result<Entry> {
    if key.starts_with(&keys::deletions().0) {
        return open(key, record).map(Entry::Deletion);
    }
    if key.starts_with(&keys::event_notices().0) {
        let mut fields = keys::event_notices().rest(key);
        let (_, session, run_id) = (fields.number(), fields.session(), fields.text());
        return Ok(Entry::EventNotice(EventNotice {
            session: session.as_ref().map(Into::into).unwrap_or_default(),
            run_id: run_id.unwrap_or_default().to_owned(),
            seq: fields.number().unwrap_or_default(),
        }));
    }
    if key.starts_with(&keys::schedules().0) {
        let mut fields = keys::schedules().rest(key);
        let mut text = || fields.text().unwrap_or_default().to_owned();
        return Ok(Entry::Schedule(Schedule {
            tenant: text(),
            name: text(),
            record: open(key, record)?,
        }));
    }
    if let Some(range) =
        [keys::usage_by_minute(), keys::fresh_usage()].iter().find(|it| key.starts_with(&it.0))
    {
        let mut fields = range.rest(key);
        let (tenant, millis) = fields.text().zip(fields.number()).unwrap_or_default();
        return Ok(Entry::Usage(Usage {
            tenant: tenant.to_owned(),
            millis,
            row: open(key, record)?,
        }));
    }
    let is_notice = key.starts_with(&keys::notices().0);
    let mut fields = if is_notice { keys::notices() } else { keys::receipts() }.rest(key);
    if is_notice {
        fields.number();
    }
    let mut text = || fields.text().unwrap_or_default().to_owned();
    Ok(if is_notice {
        Entry::Notice(Notice { tenant: text(), approval_id: text() })
    } else {
        Entry::Receipt(FiledReceipt {
            tenant: text(),
            actor: text(),
            rpc: text(),
            request_id: text(),
            receipt: open(key, record)?,
        })
    })
}

fn blame(session: &SessionKey, error: Error) -> Error {
    if error.reason != Reason::DamagedRecord {
        return error;
    }
    error.reason.because(format!(
        "the session {:?} of the tenant {:?} is damaged; delete it, and back up again: {error}",
        session.id, session.tenant
    ))
}
