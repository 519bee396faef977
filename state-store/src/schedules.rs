//! Schedules' ticks. Every runner sends each tick, and the write that records one also starts its run.

use fermata_common::{Error, Result, SYSTEM_ACTOR, Time, limits};
use fermata_proto as pb;
use fermata_session::{SessionKey, level};

use crate::{
    engine::Written,
    records::{Head, format, keys, open, skip_damaged},
    sessions::{Committer, rules},
};

const SKIPS_KEPT: usize = 20;

pub async fn fire(
    committer: &Committer,
    request: pb::FireScheduleRequest,
) -> Result<pb::FireScheduleResponse> {
    let (pb::FireScheduleRequest { tenant, name, tick }, Committer { records, writer, .. }) =
        (request, committer);
    let path = keys::schedules().session(&SessionKey::new(&tenant, &name)?);
    let read = async || {
        let Some(stored) = records.engine.get(&path.0).await? else {
            return Ok::<_, Error>((None, None));
        };
        // One that is damaged begins anew.
        Ok((Some(stored.stamp), skip_damaged(open::<pb::ScheduleRecord>(&path.0, &stored))?))
    };
    let Some(tick) = tick else { return Ok(pb::FireScheduleResponse { record: read().await?.1 }) };
    let (time, message) =
        tick.time.zip(tick.message).ok_or_else(|| Error::missing("time and message"))?;
    limits::check_size("timing", tick.timing.len(), limits::LABEL_VALUE_BYTES)?;
    let key = SessionKey::new(&tenant, &tick.session_id)?;
    format::allow(writer, level::SECOND).await?;
    let mut race = committer.race(&key);
    loop {
        records.refuse_during_restore().await?;
        let (stamp, record) = read().await?;
        let mut record = record.unwrap_or_default();
        // A new or changed schedule makes up for no tick.
        let counts = record.timing == tick.timing || !tick.missed;
        let is_done = record.done_until.map(Time::from) >= Some(time.into());
        if is_done && counts {
            return Ok(pb::FireScheduleResponse { record: Some(record) });
        }
        record.timing.clone_from(&tick.timing);
        record.done_until = if is_done { record.done_until } else { Some(time) };

        let is_due = !is_done && counts;
        let last = match SessionKey::new(&tenant, &record.last_session_id) {
            Ok(last) => skip_damaged(records.head(&last).await)?.flatten(),
            Err(_) => None,
        };
        let overlaps = last
            .is_some_and(|last| last.value.state.summary() != pb::SessionState::Idle)
            || records.engine.get(&keys::heads().session(&key).0).await?.is_some();
        if is_due && overlaps {
            record.skipped = record.skipped.saturating_add(1);
            record.skipped_at.push(time);
            record.skipped_at.drain(..record.skipped_at.len().saturating_sub(SKIPS_KEPT));
        } else if is_due {
            record.fired = record.fired.saturating_add(1);
            (record.last_fired_at, record.last_session_id) = (Some(time), tick.session_id.clone());
        }
        let mut batch = writer.batch();
        batch.guard(&path, stamp);
        batch.guard(&keys::restore(), None);
        batch.put(path.clone(), &record);
        let stored = if is_due && !overlaps {
            let head = Head::new(key.clone(), writer.new_incarnation(), writer.now());
            let head = Head { labels: message.labels.clone(), ..head };
            committer
                .commit(batch, None, &mut rules::input::begin(head, SYSTEM_ACTOR, &message)?, None)
                .await?
        } else {
            writer.write(batch).await? == Written::Synced
        };
        if stored {
            if is_due && overlaps {
                tracing::warn!(
                    tenant,
                    schedule = name,
                    busy = record.last_session_id,
                    "a tick is skipped, since the run before it has not ended"
                );
            }
            return Ok(pb::FireScheduleResponse { record: Some(record) });
        }
        race.lost().await?;
    }
}
