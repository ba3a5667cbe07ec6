//! One column of a page, as a query parameter.

use sqlx::encode::IsNull;
use sqlx::error::BoxDynError;
use sqlx::postgres::types::Oid;
use sqlx::postgres::{PgArgumentBuffer, PgTypeInfo};
use sqlx::{Encode, Postgres, Type};

/// The type in which a column's values are sent. The server is the reader's bottleneck, so the
/// types that are cheap to parse here go already parsed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Element {
    Text,
    Bool,
    Int4,
    Int8,
}

impl Element {
    pub fn for_type(sql_type: &str) -> Self {
        match sql_type {
            "boolean" => Self::Bool,
            "integer" => Self::Int4,
            "bigint" => Self::Int8,
            _ => Self::Text,
        }
    }

    /// The type's name, its oid, and its array's.
    pub fn catalog(self) -> (&'static str, u32, u32) {
        match self {
            Self::Text => ("text", 25, 1009),
            Self::Bool => ("bool", 16, 1000),
            Self::Int4 => ("int4", 23, 1007),
            Self::Int8 => ("int8", 20, 1016),
        }
    }
}

/// An array in the binary protocol's form, built with no allocation per element.
pub(super) struct Array {
    pub element: Element,
    bytes: Vec<u8>,
}

impl Array {
    pub fn new(element: Element, length: u32) -> Self {
        let mut bytes = Vec::with_capacity(20 + 16 * length as usize);
        // One dimension, may hold NULL, of this type and length, from index 1.
        bytes.extend(
            [1, 1, element.catalog().1, length, 1]
                .into_iter()
                .flat_map(u32::to_be_bytes),
        );
        Self { element, bytes }
    }

    /// Adds a value, given its text. `None` if only the server can parse it.
    pub fn push(&mut self, text: Option<&[u8]>) -> Option<()> {
        let Some(text) = text else {
            self.bytes.extend((-1_i32).to_be_bytes());
            return Some(());
        };
        let string = || str::from_utf8(text).ok();
        match (self.element, text) {
            (Element::Text, _) => self.put(text),
            (Element::Bool, b"t" | b"f") => self.put(&[u8::from(text == b"t")]),
            (Element::Bool, _) => None,
            (Element::Int4, _) => self.put(&string()?.parse::<i32>().ok()?.to_be_bytes()),
            (Element::Int8, _) => self.put(&string()?.parse::<i64>().ok()?.to_be_bytes()),
        }
    }

    fn put(&mut self, value: &[u8]) -> Option<()> {
        self.bytes
            .extend(i32::try_from(value.len()).ok()?.to_be_bytes());
        self.bytes.extend_from_slice(value);
        Some(())
    }
}

impl Type<Postgres> for Array {
    fn type_info() -> PgTypeInfo {
        <Vec<String> as Type<Postgres>>::type_info()
    }
}

impl Encode<'_, Postgres> for Array {
    fn encode_by_ref(&self, buffer: &mut PgArgumentBuffer) -> Result<IsNull, BoxDynError> {
        buffer.extend_from_slice(&self.bytes);
        Ok(IsNull::No)
    }

    fn produces(&self) -> Option<PgTypeInfo> {
        Some(PgTypeInfo::with_oid(Oid(self.element.catalog().2)))
    }
}
