//! When a schedule's ticks are.

use croner::{
    Cron,
    parser::{CronParser, FixedTimeRule, Seconds, Year},
};
use fermata_common::Time;
use jiff::{Timestamp, ZonedDateTime, tz::TimeZone};

#[derive(Clone, Debug)]
pub struct Timing {
    pub cron: String,
    pub time_zone: String,
    pattern: Cron,
    zone: TimeZone,
}

impl Timing {
    /// The error has the key at fault.
    pub fn new(cron: &str, time_zone: &str) -> Result<Self, (&'static str, String)> {
        let example = r#"write minute, hour, day, month and weekday, such as "0 3 * * *""#;
        // As in cron, a job at set times runs once on a day when the clocks change.
        let parser = CronParser::builder()
            .seconds(Seconds::Optional)
            .year(Year::Disallowed)
            .fixed_time_rule(FixedTimeRule::NoWildcard);
        let pattern = parser.sloppy_ranges(true).build().parse(cron).map_err(|error| {
            ("cron", format!("{}; {example}", error.to_string().trim_end_matches('.')))
        })?;
        let zone = TimeZone::get(time_zone).map_err(|_| {
            ("time_zone", format!(r#"there is no time zone {time_zone:?}; write one such as "Europe/Berlin" or "UTC""#))
        })?;
        let timing = Self { cron: cron.to_owned(), time_zone: time_zone.to_owned(), pattern, zone };
        match timing.next(Time::default()) {
            _ if cron.len() > fermata_common::limits::ID_BYTES => {
                Err(("cron", format!("it is too long; {example}")))
            }
            Some(_) => Ok(timing),
            None => Err(("cron", "no date fits it".to_owned())),
        }
    }

    /// The last tick that is not after `now`.
    pub fn latest(&self, now: Time) -> Option<Time> {
        self.pattern.find_previous_occurrence(&self.local(now)?, true).ok().map(time_of)
    }

    pub fn next(&self, now: Time) -> Option<Time> {
        self.pattern.find_next_occurrence(&self.local(now)?, false).ok().map(time_of)
    }

    fn local(&self, time: Time) -> Option<ZonedDateTime> {
        Some(
            Timestamp::from_second((time.millis() / 1000) as i64)
                .ok()?
                .to_zoned_datetime(self.zone.clone()),
        )
    }
}

fn time_of(local: ZonedDateTime) -> Time {
    Time::from_millis(local.timestamp().as_millisecond().try_into().unwrap_or(0))
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    /// Looks every ten minutes for two days, as a runner would.
    fn ticks(cron: &str, from: &str) -> Vec<String> {
        let timing = Timing::new(cron, "Europe/Berlin").unwrap();
        let from = Time::from_millis(from.parse::<Timestamp>().unwrap().as_millisecond() as u64);
        let looks = (0..288).map(|look| from + Duration::from_millis(look * 600_000 + 7));
        let mut ticks: Vec<_> =
            looks.filter_map(|now| timing.latest(now)).filter(|it| *it > from).collect();
        ticks.dedup();
        let nexts = std::iter::successors(timing.next(from), |tick| timing.next(*tick));
        assert_eq!(nexts.take(ticks.len()).collect::<Vec<_>>(), ticks);
        ticks.into_iter().map(Time::rfc3339).collect()
    }

    #[test]
    fn a_set_time_comes_once_on_a_day_that_lacks_it_or_has_it_twice() {
        assert_eq!(
            ticks("30 2 * * *", "2027-03-27T12:00:00Z"),
            ["2027-03-28T01:00:00Z", "2027-03-29T00:30:00Z"]
        );
        assert_eq!(
            ticks("30 2 * * *", "2027-10-30T12:00:00Z"),
            ["2027-10-31T00:30:00Z", "2027-11-01T01:30:00Z"]
        );
        assert_eq!(ticks("30 * * * *", "2027-10-30T12:00:00Z").len(), 48);
    }

    #[test]
    fn a_line_that_is_wrong_or_never_comes_is_refused() {
        for cron in [
            "",
            "0 3 * *",
            "61 * * * *",
            "0 0 30 2 *",
            "0 0 0 1 1 * 2030",
            "@reboot",
            "*/0 * * * *",
        ] {
            assert_eq!(Timing::new(cron, "UTC").unwrap_err().0, "cron", "{cron}");
        }
        for cron in ["@daily", "*/2 * * * * *", "0 9 * * MON-FRI", "0 0 29 2 *", "0/15 * * * *"] {
            assert!(Timing::new(cron, "utc").is_ok(), "{cron}");
        }
        assert_eq!(Timing::new("@daily", "Berlin").unwrap_err().0, "time_zone");
    }
}
