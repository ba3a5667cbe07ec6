//! PostgreSQL's row syntax, as `record_out` writes it: `(1,,"a ""b"" \\")`.
//!
//! A field is NULL when it is empty. It is quoted when it is the empty string or holds a comma, a
//! parenthesis, white space, a quote or a backslash; the last two are then doubled.

use std::borrow::Cow;

use memchr::{memchr, memchr2};

/// The length of the record that `data` begins with.
pub(crate) fn length(data: &[u8]) -> Option<usize> {
    let mut at = 0;
    loop {
        at += memchr2(b'"', b')', data.get(at..)?)? + 1;
        if data[at - 1] == b')' {
            return Some(at);
        }
        at += memchr(b'"', &data[at..])? + 1;
    }
}

/// A record's fields. `None` is NULL.
pub(crate) fn fields(record: &[u8]) -> impl Iterator<Item = Option<Cow<'_, [u8]>>> {
    let mut rest = record.get(1..).unwrap_or_default();
    std::iter::from_fn(move || {
        let (field, used) = match rest.first()? {
            b'"' => quoted(&rest[1..]).map(|(text, used)| (Some(text), used + 2))?,
            _ => {
                let end = rest.iter().position(|byte| matches!(byte, b',' | b')'))?;
                ((end > 0).then(|| Cow::Borrowed(&rest[..end])), end)
            }
        };
        rest = rest.get(used + 1..)?;
        Some(field)
    })
}

/// The text before the closing quote, and how many bytes it takes as written.
fn quoted(data: &[u8]) -> Option<(Cow<'_, [u8]>, usize)> {
    let mut text = Vec::new();
    let mut from = 0;
    loop {
        let at = from + memchr2(b'"', b'\\', &data[from..])?;
        if data.get(at + 1) == Some(&data[at]) {
            text.extend_from_slice(&data[from..=at]);
            from = at + 2;
        } else if from == 0 {
            return Some((Cow::Borrowed(&data[..at]), at));
        } else {
            text.extend_from_slice(&data[from..at]);
            return Some((Cow::Owned(text), at));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fields_are_unquoted_and_null_differs_from_empty() {
        let data = br#"(1,,"","a ""b"") \\",)(2)"#;
        let record = &data[..length(data).unwrap()];
        let fields: Vec<_> = fields(record)
            .map(|field| field.map(|text| String::from_utf8(text.into()).unwrap()))
            .collect();
        assert_eq!(
            fields,
            [
                Some("1".into()),
                None,
                Some(String::new()),
                Some(r#"a "b") \"#.into()),
                None
            ]
        );
    }

    #[test]
    fn a_record_that_is_cut_short_has_no_length() {
        for cut in ["", "(", "(1,", "(\"a)", "(\"a\""] {
            assert_eq!(length(cut.as_bytes()), None, "{cut}");
            assert!(fields(cut.as_bytes()).count() <= 1, "{cut}");
        }
    }
}
