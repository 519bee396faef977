//! The paging and age flags of the commands that list.

use std::time::Duration;

use fermata_common::Time;

use crate::display::{Tone, escape};
use crate::terminal::Screen;

#[derive(clap::Args)]
pub struct Paging {
    /// List at most this many. 0 lists all.
    #[arg(long, env = "FERMATA_LIST_LIMIT", value_name = "N", default_value_t = 1000)]
    limit: usize,

    /// Go on from where an earlier listing stopped.
    #[arg(long, env = "FERMATA_LIST_PAGE_TOKEN", value_name = "TOKEN", allow_hyphen_values = true)]
    page_token: Option<String>,
}

impl Paging {
    /// Gathers items up to the limit, and gives the token for the rest. `page` takes a size and a token.
    pub async fn gather<T>(
        &self,
        page: impl AsyncFn(i32, String) -> anyhow::Result<(Vec<T>, String)>,
    ) -> anyhow::Result<(Vec<T>, String)> {
        let limit = if self.limit == 0 { usize::MAX } else { self.limit };
        let (mut items, mut token) = (Vec::new(), self.page_token.clone().unwrap_or_default());
        loop {
            // Never asking for more than fits keeps the token exact.
            let (more, next) = page((limit - items.len()).min(1000) as i32, token).await?;
            items.extend(more);
            token = next;
            if token.is_empty() || items.len() >= limit {
                return Ok((items, token));
            }
        }
    }

    /// Says on standard error that a table is empty, or goes on.
    pub fn remark(
        as_json: bool,
        what: &str,
        count: usize,
        next_page_token: &str,
    ) -> anyhow::Result<()> {
        if as_json {
            return Ok(());
        }
        if !next_page_token.is_empty() {
            Screen::Err.line(Tone::Faint, "There may be more. For the next page, add:")?;
            let flag = format!("--page-token {}", escape::shell(next_page_token));
            Screen::Err.show(&Screen::Err.look().command(&flag))?;
        } else if count == 0 {
            Screen::Err.line(Tone::Faint, &format!("No {what}."))?;
        }
        Ok(())
    }
}

#[derive(clap::Args)]
pub struct Age {
    /// Only those at least this old, such as 30m or 7d.
    #[arg(long, env = "FERMATA_FILTER_OLDER_THAN", value_name = "AGE")]
    #[arg(value_parser = fermata_common::parse_duration)]
    older_than: Option<Duration>,

    /// Only those less old than this.
    #[arg(long, env = "FERMATA_FILTER_NEWER_THAN", value_name = "AGE")]
    #[arg(value_parser = fermata_common::parse_duration)]
    newer_than: Option<Duration>,
}

impl Age {
    pub fn before(&self, now: Time) -> Option<Time> {
        self.older_than.map(|age| ago(now, age))
    }

    pub fn after(&self, now: Time) -> Option<Time> {
        self.newer_than.map(|age| ago(now, age))
    }

    pub fn admits(&self, time: Time, now: Time) -> bool {
        self.before(now).is_none_or(|before| time <= before)
            && self.after(now).is_none_or(|after| time > after)
    }
}

fn ago(now: Time, age: Duration) -> Time {
    Time::default() + now.since(Time::default() + age)
}
