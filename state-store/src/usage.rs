//! Tenants' usage. Each model call leaves a fresh row with its commit, and any store adds those up
//! by the minute and by the month. None of it is deleted with a session.

use std::collections::BTreeMap;

use fermata_common::{Error, Reason, Result, Time, limits};
use fermata_proto as pb;
use fermata_session::add_usage;
use futures::TryStreamExt;
use jiff::{Timestamp, tz::TimeZone};

use crate::{
    engine::{Scan, Written},
    records::{
        Records, Writer,
        keys::{self, Path},
        open, skip_damaged,
    },
};

const MINUTE_MILLIS: u64 = 60_000;
const ROWS_PER_WRITE: usize = 2000;
/// In one answer, which then fits a message.
const MOST_ROWS: usize = 2000;
const MAX_RACES: usize = 16;

/// Part of the stored format.
#[derive(Clone, Copy, prost::Message)]
struct MonthCost {
    #[prost(uint64, tag = "1")]
    start_millis: u64,
    #[prost(uint64, tag = "2")]
    cost_micros: u64,
}

impl MonthCost {
    /// A later month takes the place of an earlier one.
    fn add(&mut self, millis: u64, row: &pb::UsageRow) {
        let start_millis = month_start(millis);
        if start_millis > self.start_millis {
            *self = Self { start_millis, cost_micros: 0 };
        }
        if start_millis == self.start_millis {
            self.cost_micros =
                self.cost_micros.saturating_add(row.usage.unwrap_or_default().cost_micros);
        }
    }
}

/// In UTC.
fn month_start(millis: u64) -> u64 {
    let time = Timestamp::from_millisecond(millis as i64).unwrap_or(Timestamp::MAX);
    let first = TimeZone::UTC.to_datetime(time).date().first_of_month();
    first
        .to_zoned_datetime(TimeZone::UTC)
        .map_or(0, |start| start.timestamp().as_millisecond().max(0) as u64)
}

fn add_row(total: &mut pb::UsageRow, row: &pb::UsageRow) {
    (total.agent, total.model) = (row.agent.clone(), row.model.clone());
    total.model_calls = total.model_calls.saturating_add(row.model_calls);
    add_usage(&mut total.usage, &row.usage.unwrap_or_default());
}

pub async fn find(writer: &Writer, request: pb::FindUsageRequest) -> Result<pb::FindUsageResponse> {
    limits::check_id("tenant", &request.tenant)?;
    let found = match request.period {
        Some(period) => in_period(writer, &request.tenant, period).await?,
        None => {
            let cost_micros = cost_of_month(&writer.records, &request.tenant, writer.now()).await?;
            let usage = Some(pb::Usage { cost_micros, ..Default::default() });
            pb::GetUsageResponse { usage, ..Default::default() }
        }
    };
    Ok(pb::FindUsageResponse { found: Some(found) })
}

async fn cost_of_month(records: &Records, tenant: &str, now: Time) -> Result<u64> {
    let (path, fresh) = (keys::month_cost(tenant), keys::fresh_usage().text(tenant));
    for _ in 0..MAX_RACES {
        let before = records.get::<MonthCost>(&path).await?;
        let mut month = before.as_ref().map(|it| it.value).unwrap_or_default();
        month.add(now.millis(), &pb::UsageRow::default());
        let mut rows = records.walk(&fresh);
        while let Some((key, record)) = rows.try_next().await? {
            let row = skip_damaged(open(&key, &record))?.unwrap_or_default();
            month.add(fresh.rest(&key).number().unwrap_or(0), &row);
        }
        // Otherwise rows were added up meanwhile, and may have been missed.
        if records.engine.get(&path.0).await?.map(|it| it.stamp) == before.map(|it| it.stamp) {
            return Ok(month.cost_micros);
        }
    }
    Err(being_added_up())
}

async fn in_period(
    writer: &Writer,
    tenant: &str,
    period: pb::GetUsageRequest,
) -> Result<pb::GetUsageResponse> {
    let millis = |time: pb::Timestamp| Time::from(time).millis();
    let since = period.since.map_or_else(|| month_start(writer.now().millis()), millis);
    let until = period.until.map_or(u64::MAX, millis);
    if until <= since {
        return Err(Error::invalid(
            "until must be after since, which by default is the start of this month",
        ));
    }
    let length = period.interval.map(interval_millis).transpose()?;
    add_up(writer, tenant).await?;
    let minutes = keys::usage_by_minute().text(tenant);
    let at = |millis| minutes.clone().number(millis).0;
    let mut records = writer.records.walk_between(at(since - since % MINUTE_MILLIS), at(until));
    let (mut usage, mut rows) = (Some(pb::Usage::default()), BTreeMap::new());
    let mut intervals = BTreeMap::<u64, pb::UsageInterval>::new();
    while let Some((key, record)) = records.try_next().await? {
        let row: pb::UsageRow = open(&key, &record)?;
        if let Some(length) = length {
            let elapsed = minutes.rest(&key).number().unwrap_or(0).saturating_sub(since);
            let start = since + elapsed - elapsed % length;
            let interval = intervals.entry(start).or_default();
            interval.start = Some(Time::from_millis(start).into());
            interval.model_calls = interval.model_calls.saturating_add(row.model_calls);
            add_usage(&mut interval.usage, &row.usage.unwrap_or_default());
            limits::check_count("intervals with usage", intervals.len(), MOST_ROWS)?;
        }
        add_usage(&mut usage, &row.usage.unwrap_or_default());
        add_row(rows.entry((row.agent.clone(), row.model.clone())).or_default(), &row);
        if rows.len() > MOST_ROWS {
            rows.pop_last();
        }
    }
    let (rows, intervals) = (rows.into_values().collect(), intervals.into_values().collect());
    Ok(pb::GetUsageResponse { usage, rows, intervals, ..Default::default() })
}

fn interval_millis(interval: pb::Duration) -> Result<u64> {
    let seconds = u64::try_from(interval.seconds).ok().filter(|seconds| *seconds >= 60);
    let too_short = || Error::invalid("interval must be at least a minute");
    seconds.map(|seconds| seconds.saturating_mul(1000)).ok_or_else(too_short)
}

/// For each tenant that has fresh rows.
pub async fn add_up_all(writer: &Writer) -> Result<()> {
    let all = keys::fresh_usage();
    let mut from = all.0.clone();
    loop {
        let first = writer.records.engine.scan(Scan { from, ..all.scan(None, 1) }).await?;
        let Some(tenant) = first.first().and_then(|(key, _)| all.rest(key).text()) else {
            return Ok(());
        };
        add_up(writer, tenant).await?;
        from = all.clone().text(tenant).end();
    }
}

/// Adds up a busy tenant's rows sooner than the rest. On sled, they then come and go within the journal,
/// and never cost a write to the tree.
pub async fn keep_adding_up_sampled(writer: Writer) {
    let mut sampled = writer.sampled_tenant.subscribe();
    while sampled.changed().await.is_ok() {
        let tenant = sampled.borrow_and_update().clone();
        // `add_up_all` meets any failure again, and reports it.
        _ = add_up(&writer, &tenant).await;
    }
}

/// Each write takes its rows away as it counts them, so none counts twice, whichever stores race.
async fn add_up(writer: &Writer, tenant: &str) -> Result<()> {
    let (records, fresh) = (&writer.records, keys::fresh_usage().text(tenant));
    let (mut lost, mut after) = (0, None);
    while lost < MAX_RACES {
        // Every such write replaces this record. It is read first, so its guard covers the rows and minutes too.
        let month_path = keys::month_cost(tenant);
        let stored = records.engine.get(&month_path.0).await?;
        let rows = records.engine.scan(fresh.scan(after.as_deref(), ROWS_PER_WRITE)).await?;
        let Some((last, _)) = rows.last() else { return Ok(()) };
        let mut batch = writer.batch();
        batch.guard(&month_path, stored.as_ref().map(|it| it.stamp));
        let month = stored.map(|record| skip_damaged(open(&month_path.0, &record))).transpose()?;
        let (mut month, mut minutes): (MonthCost, BTreeMap<_, _>) =
            (month.flatten().unwrap_or_default(), BTreeMap::new());
        for (key, record) in &rows {
            batch.delete(Path(key.clone()));
            let Some(row) = skip_damaged(open::<pb::UsageRow>(key, record))? else { continue };
            let millis = fresh.rest(key).number().unwrap_or(0);
            month.add(millis, &row);
            let minute =
                keys::usage_by_minute().text(tenant).number(millis - millis % MINUTE_MILLIS);
            add_row(minutes.entry(minute.text(&row.agent).text(&row.model).0).or_default(), &row);
        }
        for (key, mut total) in minutes {
            let earlier = skip_damaged(records.get(&Path(key.clone())).await)?.flatten();
            earlier.iter().for_each(|earlier| add_row(&mut total, &earlier.value));
            batch.put(Path(key), &total);
        }
        batch.put(month_path, &month);
        match writer.write(batch).await? {
            Written::Conflict => lost += 1,
            Written::Synced if rows.len() < ROWS_PER_WRITE => return Ok(()),
            Written::Synced => after = Some(last.clone()),
        }
    }
    Err(being_added_up())
}

fn being_added_up() -> Error {
    Reason::StoreUnavailable.because("the tenant's usage is being added up; try again")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_month_counts_its_own_rows_in_any_order() {
        let at = |text: &str| text.parse::<Timestamp>().unwrap().as_millisecond() as u64;
        let mut month = MonthCost::default();
        for (time, cost_micros, total) in [
            ("2028-02-29T23:59:59Z", 5, 5),
            ("2028-02-01T00:00:00Z", 2, 7),
            ("2028-03-01T00:00:00Z", 1, 1),
            ("2028-02-29T23:59:59Z", 9, 1),
        ] {
            let usage = Some(pb::Usage { cost_micros, ..Default::default() });
            month.add(at(time), &pb::UsageRow { usage, ..Default::default() });
            assert_eq!(month.cost_micros, total, "{time}");
        }
    }
}
