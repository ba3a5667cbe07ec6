//! `bytea`, in either form of `bytea_output`.

use std::sync::Arc;

use super::{Parse, parser};

parser!(Vec<u8>, "bytea", bytes);
parser!(Box<[u8]>, "bytea", |text| bytes(text).map(Into::into));
parser!(Arc<[u8]>, "bytea", |text| bytes(text).map(Into::into));

impl<const N: usize> Parse for [u8; N] {
    fn reads(sql_type: &str) -> bool {
        Vec::<u8>::reads(sql_type)
    }

    fn parse(text: &str, _: &str) -> Option<Self> {
        bytes(text)?.try_into().ok()
    }
}

fn bytes(text: &str) -> Option<Vec<u8>> {
    match text.strip_prefix(r"\x") {
        Some(digits) => hex::decode(digits).ok(),
        None => unescape(text.as_bytes()),
    }
}

/// The escape form: ASCII as it is, but `\\` for a backslash, and `\ooo` in octal for the rest.
fn unescape(mut rest: &[u8]) -> Option<Vec<u8>> {
    let mut bytes = Vec::with_capacity(rest.len());
    loop {
        let (byte, length) = match *rest {
            [] => return Some(bytes),
            [b'\\', b'\\', ..] => (b'\\', 2),
            [b'\\', b'0'..=b'3', b'0'..=b'7', b'0'..=b'7', ..] => {
                let digits = rest[1..4].iter().map(|digit| digit - b'0');
                (digits.fold(0, |byte, digit| byte * 8 + digit), 4)
            }
            [b'\\' | 0x80.., ..] => return None,
            [byte, ..] => (byte, 1),
        };
        bytes.push(byte);
        rest = &rest[length..];
    }
}
