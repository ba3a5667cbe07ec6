//! Arrays of one dimension that begin at 1, as `array_out` writes them: `{1,NULL,"a \"b\""}`.

use std::borrow::Cow;

use memchr::memchr2;

use super::Parse;

impl<T: Parse> Parse for Vec<T> {
    fn reads(sql_type: &str) -> bool {
        sql_type.strip_suffix("[]").is_some_and(T::reads)
    }

    fn parse(text: &str, sql_type: &str) -> Option<Self> {
        let element_type = sql_type.strip_suffix("[]")?;
        let mut rest = text.strip_prefix('{')?.strip_suffix('}')?;
        let mut elements = Vec::new();
        if rest.is_empty() {
            return Some(elements);
        }
        loop {
            elements.push(match rest.strip_prefix('"') {
                Some(inside) => {
                    rest = inside;
                    T::parse(&take_quoted(&mut rest)?, element_type)?
                }
                None => match take_bare(&mut rest)? {
                    "NULL" => T::null()?,
                    other if other.eq_ignore_ascii_case("NULL") => return None,
                    text => T::parse(text, element_type)?,
                },
            });
            if rest.is_empty() {
                return Some(elements);
            }
            rest = rest.strip_prefix(',')?;
        }
    }
}

impl<T: Parse, const N: usize> Parse for [T; N] {
    fn reads(sql_type: &str) -> bool {
        Vec::<T>::reads(sql_type)
    }

    fn parse(text: &str, sql_type: &str) -> Option<Self> {
        Vec::parse(text, sql_type)?.try_into().ok()
    }
}

/// Takes the text up to the first character that would have had to be quoted, unless it is empty.
fn take_bare<'a>(rest: &mut &'a str) -> Option<&'a str> {
    let is_special = |byte| matches!(byte, b',' | b'{' | b'}' | b'"' | b'\\' | ..=b' ');
    let length = rest.bytes().position(is_special).unwrap_or(rest.len());
    let (text, after) = rest.split_at(length);
    *rest = after;
    (length > 0).then_some(text)
}

/// Takes the text before the closing quote, and that quote.
fn take_quoted<'a>(rest: &mut &'a str) -> Option<Cow<'a, str>> {
    let mut text = Cow::Borrowed("");
    loop {
        let (plain, special) = rest.split_at(memchr2(b'"', b'\\', rest.as_bytes())?);
        text += plain;
        let mut after = special.chars();
        let is_closed = after.next()? == '"';
        if !is_closed {
            text.to_mut().push(after.next()?);
        }
        *rest = after.as_str();
        if is_closed {
            return Some(text);
        }
    }
}
