//! Reading a cron expression as Vixie cron and pg_cron do.

use croner::parser::{CronParser, FixedTimeRule};
use jiff::tz::{TimeZone, TimeZoneDatabase};
use jiff::{Timestamp, ZonedDateTime};

use crate::error::{Error, Result};

/// The host's rules for a zone, which its updates keep current, or else those built in.
pub(super) fn time_zone(host: &TimeZoneDatabase, name: &str) -> Result<TimeZone> {
    let zone = host
        .get(name)
        .or_else(|_| TimeZoneDatabase::bundled().get(name));
    zone.map_err(|error| {
        Error::invalid(
            error.to_string(),
            "Give an IANA time zone, such as Europe/Berlin.",
        )
    })
}

/// The first time after `now` that the expression names, if there is one.
pub(super) fn next_after(expression: &str, now: &ZonedDateTime) -> Result<Option<Timestamp>> {
    let cron = parser_for(expression).parse(expression).map_err(|error| {
        Error::invalid(
            format!("{expression:?} is not a cron expression: {error}"),
            "Give minute, hour, day, month and weekday, such as \"0 6 * * *\".",
        )
    })?;
    let next = cron.find_next_occurrence(now, false).ok();
    Ok(next.map(|next| next.timestamp()))
}

/// Vixie cron decides two things by whether a field begins with `*`:
///
/// - If no field of the time does, the job has fixed times. One that the clocks skip is made up
///   for, and one that they repeat counts once. Any other job follows the clock.
/// - If either day field does, a day must match both. Otherwise it may match either.
fn parser_for(expression: &str) -> CronParser {
    let fields = expression.split_whitespace();
    let starred: Vec<bool> = fields.map(|field| field.starts_with('*')).collect();
    let (any_time, both_days) = match starred[..] {
        [minute, hour, day, _, weekday] => (minute || hour, day || weekday),
        [second, minute, hour, day, _, weekday, ..] => (second || minute || hour, day || weekday),
        // A nickname such as @hourly, which `NoWildcard` judges by its expansion.
        _ => (true, false),
    };
    let rule = if any_time {
        FixedTimeRule::NoWildcard
    } else {
        FixedTimeRule::All
    };
    CronParser::builder()
        .fixed_time_rule(rule)
        .dom_and_dow(both_days)
        .build()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The next times in Berlin after `start`, as a host with no time zone data sees them.
    fn times(expression: &str, start: &str) -> [String; 3] {
        let zone = time_zone(&TimeZoneDatabase::none(), "Europe/Berlin").unwrap();
        let mut now = start
            .parse::<Timestamp>()
            .unwrap()
            .to_zoned_datetime(zone.clone());
        std::array::from_fn(|_| {
            now = next_after(expression, &now)
                .unwrap()
                .unwrap()
                .to_zoned_datetime(zone.clone());
            now.strftime("%d %H:%M%z").to_string()
        })
    }

    #[test]
    fn a_fixed_time_that_the_clocks_skip_is_made_up_for() {
        let spring = "2026-03-29T01:45+01:00";
        assert_eq!(
            times("30 2,14 * * *", spring),
            ["29 03:00+0200", "29 14:30+0200", "30 02:30+0200"]
        );
        assert_eq!(times("30 0-23/2 * * *", spring)[0], "29 03:00+0200");
        assert_eq!(times("0 30 2,14 * * *", spring)[0], "29 03:00+0200");
        assert_eq!(times("30 */2 * * *", spring)[0], "29 04:30+0200");
    }

    #[test]
    fn only_a_wildcard_job_runs_twice_in_a_repeated_hour() {
        let autumn = "2026-10-25T01:45+02:00";
        assert_eq!(
            times("30 2,14 * * *", autumn),
            ["25 02:30+0200", "25 14:30+0100", "26 02:30+0100"]
        );
        for hourly in ["0 * * * *", "@hourly"] {
            assert_eq!(
                times(hourly, autumn),
                ["25 02:00+0200", "25 02:00+0100", "25 03:00+0100"]
            );
        }
    }

    #[test]
    fn a_day_field_that_begins_with_a_star_narrows_the_other() {
        // The first of June 2026 is a Monday.
        let days = |expression| {
            times(expression, "2026-06-01T00:00+02:00").map(|time| time[..2].to_owned())
        };
        assert_eq!(days("0 6 */2 * 1"), ["01", "15", "29"]);
        assert_eq!(days("0 6 1-7 * */2"), ["02", "04", "06"]);
        assert_eq!(days("0 6 */10 * *"), ["01", "11", "21"]);
        assert_eq!(days("0 6 3 * 1"), ["01", "03", "08"]);
    }
}
