//! Dates and times in the ISO style, in the years 1 to 9999: `2024-02-03 04:05:06.789+05:30`.
//!
//! The functions here check the form, and each crate's constructors check the calendar.

fn number(digits: &[u8]) -> Option<u32> {
    digits.iter().try_fold(0, |sum, digit| {
        let value = char::from(*digit).to_digit(10)?;
        Some(sum * 10 + value)
    })
}

fn two_digits(digits: &[u8]) -> Option<u8> {
    number(digits)?.try_into().ok()
}

/// The year, month and day.
fn date(text: &str) -> Option<(i32, u8, u8)> {
    let text = text.as_bytes();
    let [_, _, _, _, b'-', _, _, b'-', _, _] = text else {
        return None;
    };
    let year = number(&text[..4]).filter(|year| *year > 0)?.cast_signed();
    Some((year, two_digits(&text[5..7])?, two_digits(&text[8..])?))
}

/// The hour, minute, second and microsecond.
fn clock(text: &str) -> Option<(u8, u8, u8, u32)> {
    let text = text.as_bytes();
    let [_, _, b':', _, _, b':', _, _, fraction @ ..] = text else {
        return None;
    };
    let micros = match fraction {
        [] => 0,
        [b'.', digits @ ..] if (1..=6).contains(&digits.len()) => {
            number(digits)? * 10_u32.pow(6 - digits.len() as u32)
        }
        _ => return None,
    };
    let part = |at: usize| two_digits(&text[at..at + 2]);
    Some((part(0)?, part(3)?, part(6)?, micros))
}

/// The texts of the date and of the time.
fn date_and_clock(text: &str) -> Option<(&str, &str)> {
    let (date, rest) = text.split_at_checked("2024-02-03".len())?;
    Some((date, rest.strip_prefix(' ')?))
}

/// The text of the local time, and its offset in seconds east of UTC.
fn local_and_offset(text: &str) -> Option<(&str, i32)> {
    let is_sign = |byte| matches!(byte, b'+' | b'-');
    let (local, offset) = text.split_at(text.bytes().rposition(is_sign)?);
    let (sign, offset) = offset.as_bytes().split_first()?;
    let (hours, minutes, seconds) = match offset {
        [_, _] => (number(offset)?, 0, 0),
        [_, _, b':', _, _] => (number(&offset[..2])?, number(&offset[3..])?, 0),
        [_, _, b':', _, _, b':', _, _] => (
            number(&offset[..2])?,
            number(&offset[3..5])?,
            number(&offset[6..])?,
        ),
        _ => return None,
    };
    let distance = (hours * 3600 + minutes * 60 + seconds).cast_signed();
    let east = if *sign == b'-' { -distance } else { distance };
    // PostgreSQL reads no larger offset.
    (hours < 16 && minutes < 60 && seconds < 60).then_some((local, east))
}

#[cfg(feature = "chrono")]
mod chrono {
    use sqlx::types::chrono::{
        DateTime, FixedOffset, Local, NaiveDate, NaiveDateTime, NaiveTime, Utc,
    };

    use crate::decode::parse::parser;

    parser!(NaiveDate, "date", date);
    parser!(NaiveTime, "time without time zone", clock);
    parser!(NaiveDateTime, "timestamp without time zone", timestamp);
    parser!(DateTime<Utc>, "timestamp with time zone", moment);
    parser!(DateTime<Local>, "timestamp with time zone", |text| {
        moment(text).map(Into::into)
    });
    parser!(DateTime<FixedOffset>, "timestamp with time zone", |text| {
        moment(text).map(Into::into)
    });

    fn date(text: &str) -> Option<NaiveDate> {
        let (year, month, day) = super::date(text)?;
        NaiveDate::from_ymd_opt(year, month.into(), day.into())
    }

    fn clock(text: &str) -> Option<NaiveTime> {
        let (hour, minute, second, micros) = super::clock(text)?;
        NaiveTime::from_hms_micro_opt(hour.into(), minute.into(), second.into(), micros)
    }

    fn timestamp(text: &str) -> Option<NaiveDateTime> {
        let (day, time) = super::date_and_clock(text)?;
        Some(date(day)?.and_time(clock(time)?))
    }

    fn moment(text: &str) -> Option<DateTime<Utc>> {
        let (local, east) = super::local_and_offset(text)?;
        let utc = timestamp(local)?.checked_sub_offset(FixedOffset::east_opt(east)?)?;
        Some(utc.and_utc())
    }
}

#[cfg(feature = "time")]
mod time {
    use sqlx::types::time::{Date, OffsetDateTime, PrimitiveDateTime, Time, UtcOffset};

    use crate::decode::parse::parser;

    parser!(Date, "date", date);
    parser!(Time, "time without time zone", clock);
    parser!(PrimitiveDateTime, "timestamp without time zone", timestamp);
    parser!(OffsetDateTime, "timestamp with time zone", |text| {
        let (local, east) = super::local_and_offset(text)?;
        let moment = timestamp(local)?.assume_offset(UtcOffset::from_whole_seconds(east).ok()?);
        moment.checked_to_offset(UtcOffset::UTC)
    });

    fn date(text: &str) -> Option<Date> {
        let (year, month, day) = super::date(text)?;
        Date::from_calendar_date(year, month.try_into().ok()?, day).ok()
    }

    fn clock(text: &str) -> Option<Time> {
        let (hour, minute, second, micros) = super::clock(text)?;
        Time::from_hms_micro(hour, minute, second, micros).ok()
    }

    fn timestamp(text: &str) -> Option<PrimitiveDateTime> {
        let (day, time) = super::date_and_clock(text)?;
        Some(date(day)?.with_time(clock(time)?))
    }
}
