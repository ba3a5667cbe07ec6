//! PostgreSQL's row syntax, as `record_out` writes it: `(1,,"a ""b"" \\")`.
//!
//! A field is NULL when it is empty. It is quoted when it is the empty string or holds a comma, a
//! parenthesis, white space, a quote or a backslash; the last two are then doubled.

use std::borrow::Cow;

use memchr::{memchr_iter, memchr2};

/// A field's text. `None` is NULL.
pub(crate) type Text<'a> = Option<Cow<'a, [u8]>>;

/// The length of the record that `data` begins with. It ends at the first closing parenthesis
/// that follows an even number of quotes.
pub(crate) fn length(data: &[u8]) -> Option<usize> {
    let (mut quotes, mut counted) = (0, 0);
    let end = memchr_iter(b')', data).find(|&at| {
        quotes += memchr_iter(b'"', &data[counted..at]).count();
        counted = at;
        quotes % 2 == 0
    })?;
    Some(end + 1)
}

/// A record's fields.
#[inline]
pub(crate) fn fields(record: &[u8]) -> impl Iterator<Item = Text<'_>> {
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
#[inline]
fn quoted(data: &[u8]) -> Option<(Cow<'_, [u8]>, usize)> {
    let at = memchr2(b'"', b'\\', data)?;
    if data.get(at + 1) == Some(&data[at]) {
        return undoubled(data, at).map(|(text, used)| (Cow::Owned(text), used));
    }
    Some((Cow::Borrowed(&data[..at]), at))
}

/// The same for a field whose first doubled byte is at `at`. In JSON they come every few bytes,
/// where a search for each would cost more than this loop.
fn undoubled(data: &[u8], mut at: usize) -> Option<(Vec<u8>, usize)> {
    const USUAL_LENGTH: usize = 512;
    let mut text = Vec::with_capacity(data.len().min(USUAL_LENGTH));
    text.extend_from_slice(&data[..at]);
    loop {
        let byte = *data.get(at)?;
        if matches!(byte, b'"' | b'\\') {
            if data.get(at + 1) != Some(&byte) {
                return Some((text, at));
            }
            at += 1;
        }
        text.push(byte);
        at += 1;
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
