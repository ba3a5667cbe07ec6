//! Parsing a value's stored text in the client.
//!
//! The reference is the server's way: cast the text to the column's type, and decode the answer
//! with sqlx. A parser returns a value only where that way is certain to give the same one. For
//! anything else it returns `None` and the server is asked, so no parser has errors of its own.
//!
//! The text may have been printed by a type that the column has since ceased to be. So a parser
//! cannot take it for granted that the text is valid, or is in the type's normal form.

mod array;
mod bytes;
#[cfg(any(feature = "chrono", feature = "time"))]
mod dates;
#[cfg(any(feature = "bigdecimal", feature = "rust_decimal"))]
mod decimals;
mod json;

use std::borrow::Cow;
use std::sync::Arc;

use uuid::Uuid;

/// A type that has a parser. SQL types are named as `format_type` names them.
pub trait Parse: Sized {
    /// Whether it parses the values of this type.
    fn reads(sql_type: &str) -> bool;

    /// The value, or `None` to leave it to the server.
    fn parse(text: &str, sql_type: &str) -> Option<Self>;

    /// The same for NULL.
    fn null() -> Option<Self> {
        None
    }
}

/// Implements [`Parse`] with a function from `&str` to `Option<Self>`.
macro_rules! parser {
    ($rust:ty, $sql:pat, $parse:expr) => {
        impl $crate::decode::parse::Parse for $rust {
            fn reads(sql_type: &str) -> bool {
                matches!(sql_type, $sql)
            }

            #[inline]
            fn parse(text: &str, _: &str) -> Option<Self> {
                let parse: fn(&str) -> Option<Self> = $parse;
                parse(text)
            }
        }
    };
}
use parser;

parser!(i16, "smallint", |text| text.parse().ok());
parser!(i32, "integer", |text| text.parse().ok());
parser!(i64, "bigint", |text| text.parse().ok());

parser!(bool, "boolean", |text| match text {
    "t" => Some(true),
    "f" => Some(false),
    _ => None,
});

// Rust rounds a number that is out of range to zero or infinity, where PostgreSQL refuses it.
parser!(f32, "real", |text| {
    let value: f32 = text.parse().ok()?;
    (value.is_normal() || text == "0").then_some(value)
});
parser!(f64, "double precision", |text| {
    let value: f64 = text.parse().ok()?;
    (value.is_normal() || text == "0").then_some(value)
});

parser!(Uuid, "uuid", |text| {
    text.parse::<uuid::fmt::Hyphenated>().ok().map(Uuid::from)
});

macro_rules! text_parsers {
    ($($rust:ty),*) => {$(
        parser!($rust, "text" | "character varying" | "bpchar", |text| Some(text.to_owned().into()));
    )*};
}
text_parsers!(String, Box<str>, Arc<str>, Cow<'static, str>);

impl<T: Parse> Parse for Option<T> {
    fn reads(sql_type: &str) -> bool {
        T::reads(sql_type)
    }

    fn parse(text: &str, sql_type: &str) -> Option<Self> {
        T::parse(text, sql_type).map(Some)
    }

    fn null() -> Option<Self> {
        Some(None)
    }
}

macro_rules! pointer_parsers {
    ($($pointer:ident),*) => {$(
        impl<T: Parse> Parse for $pointer<T> {
            fn reads(sql_type: &str) -> bool {
                T::reads(sql_type)
            }

            fn parse(text: &str, sql_type: &str) -> Option<Self> {
                T::parse(text, sql_type).map(Self::new)
            }
        }
    )*};
}
pointer_parsers!(Box, Arc);
