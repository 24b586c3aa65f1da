//! The TIME of `--since` and `--until`.

use jiff::{Timestamp, ZonedDateTime, civil};

pub fn parse_time(text: &str) -> Result<Timestamp, &'static str> {
    parse_at(text, &ZonedDateTime::now()).ok_or(
        "expected a time such as 10m (ago), 14:30, \"2026-03-04 14:30\" or 2026-03-04T14:30:00Z",
    )
}

/// A time without an offset is in the zone of `now`.
fn parse_at(text: &str, now: &ZonedDateTime) -> Option<Timestamp> {
    let text = text.trim().to_ascii_lowercase();
    let local = |time: civil::DateTime| now.time_zone().to_timestamp(time).ok();
    let ago = |text: &str| {
        // Its `M` is a month, which nobody means here; in lower case it is a minute.
        let span = humantime::parse_duration(text.trim_end_matches("ago").trim()).ok()?;
        now.timestamp().checked_sub(span).ok()
    };
    match text.as_str() {
        "now" => Some(now.timestamp()),
        "today" => local(now.date().into()),
        "yesterday" => local(now.date().yesterday().ok()?.into()),
        text => (text.parse().ok())
            .or_else(|| local(text.parse().ok()?))
            .or_else(|| local(now.date().to_datetime(clock(text)?)))
            .or_else(|| ago(text)),
    }
}

fn clock(text: &str) -> Option<civil::Time> {
    ["%H:%M", "%H:%M:%S%.f"].iter().find_map(|form| civil::Time::strptime(form, text).ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_times_as_people_type_them() {
        let now = "2026-03-04T15:00:00+02:00[+02:00]".parse().unwrap();
        for (typed, meant) in [
            ("10m", "2026-03-04T12:50:00Z"),
            (" 1H 30min ago", "2026-03-04T11:30:00Z"),
            ("Now", "2026-03-04T13:00:00Z"),
            ("yesterday", "2026-03-02T22:00:00Z"),
            ("9:30", "2026-03-04T07:30:00Z"),
            ("14:30:05", "2026-03-04T12:30:05Z"),
            ("2026-03-01", "2026-02-28T22:00:00Z"),
            ("2026-03-01 14:30", "2026-03-01T12:30:00Z"),
            ("2026-03-01T14:30:00Z", "2026-03-01T14:30:00Z"),
            ("2026-03-01T14:30:00-05:00", "2026-03-01T19:30:00Z"),
            ("20260301T143000.250Z", "2026-03-01T14:30:00.25Z"),
        ] {
            assert_eq!(parse_at(typed, &now), meant.parse().ok(), "{typed}");
        }
        for typed in ["", "10", "soon", "25:00", "2026-02-30", "99999999999 years"] {
            assert_eq!(parse_at(typed, &now), None, "{typed}");
        }
    }
}
