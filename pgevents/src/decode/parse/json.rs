//! `json` and `jsonb`. sqlx gives their text to serde_json, and so does this.

use serde::de::DeserializeOwned;
use serde_json::Value;
use serde_json::value::RawValue;
use sqlx::types::Json;

use super::Parse;

/// Deeper documents are left to the server, which bounds the recursion here.
const MAX_DEPTH: usize = 64;

/// Longer numbers are left to the server, for `numeric` may not hold them.
const MAX_NUMBER_LENGTH: usize = 1000;

impl<T: DeserializeOwned> Parse for Json<T> {
    fn reads(sql_type: &str) -> bool {
        matches!(sql_type, "json" | "jsonb")
    }

    fn parse(text: &str, sql_type: &str) -> Option<Self> {
        if sql_type == "jsonb" && skip_normal(text.as_bytes(), 0) != Some(b"") {
            return None;
        }
        serde_json::from_str(text).ok().map(Json)
    }
}

macro_rules! unwrapped_parsers {
    ($($rust:ty),*) => {$(
        impl Parse for $rust {
            fn reads(sql_type: &str) -> bool {
                Json::<Self>::reads(sql_type)
            }

            fn parse(text: &str, sql_type: &str) -> Option<Self> {
                Json::parse(text, sql_type).map(|json| json.0)
            }
        }
    )*};
}
unwrapped_parsers!(Value, Box<RawValue>);

/// What follows the value that `text` begins with, if `jsonb` would print that value unchanged.
///
/// Text that was captured while the column was `json` can have keys that repeat, or a number such
/// as `1e2`, which the cast turns into another document. Validity is for serde_json to check.
fn skip_normal(text: &[u8], depth: usize) -> Option<&[u8]> {
    match text {
        _ if depth > MAX_DEPTH => None,
        [b'{', b'}', rest @ ..] | [b'[', b']', rest @ ..] => Some(rest),
        [b'{', members @ ..] => skip_members(members, depth + 1),
        [b'[', elements @ ..] => skip_elements(elements, depth + 1),
        [b'"', string @ ..] => skip_string(string),
        [b't', b'r', b'u', b'e', rest @ ..]
        | [b'f', b'a', b'l', b's', b'e', rest @ ..]
        | [b'n', b'u', b'l', b'l', rest @ ..] => Some(rest),
        _ => skip_number(text),
    }
}

/// Keys are in order of length and then of bytes, both counted in the database's encoding.
fn skip_members(mut text: &[u8], depth: usize) -> Option<&[u8]> {
    let mut previous = None;
    loop {
        text = text.strip_prefix(b"\"")?;
        let is_special = |byte: &u8| matches!(byte, b'"' | b'\\' | 0x80..);
        let (key, rest) = text.split_at(text.iter().position(is_special)?);
        let rank = Some((key.len(), key));
        if rank <= previous {
            return None;
        }
        previous = rank;
        match skip_normal(rest.strip_prefix(b"\": ")?, depth)? {
            [b'}', rest @ ..] => return Some(rest),
            rest => text = rest.strip_prefix(b", ")?,
        }
    }
}

fn skip_elements(mut text: &[u8], depth: usize) -> Option<&[u8]> {
    loop {
        match skip_normal(text, depth)? {
            [b']', rest @ ..] => return Some(rest),
            rest => text = rest.strip_prefix(b", ")?,
        }
    }
}

fn skip_string(mut text: &[u8]) -> Option<&[u8]> {
    loop {
        match &text[memchr::memchr2(b'"', b'\\', text)?..] {
            [b'"', rest @ ..] => return Some(rest),
            [_, escape, rest @ ..] if br#""\bfnrt"#.contains(escape) => text = rest,
            _ => return None,
        }
    }
}

/// `numeric` prints no exponent, and has no negative zero.
fn skip_number(text: &[u8]) -> Option<&[u8]> {
    let is_part = |byte: &&u8| matches!(byte, b'0'..=b'9' | b'-' | b'.');
    let (number, rest) = text.split_at(text.iter().take_while(is_part).count());
    let is_negative_zero = number.first()? == &b'-' && number.iter().all(|byte| *byte <= b'0');
    (number.len() <= MAX_NUMBER_LENGTH && !is_negative_zero).then_some(rest)
}
