//! What the derive says of a struct's columns.

use sqlx::postgres::PgTypeInfo;
use sqlx::{Postgres, Type};

/// A column that a struct reads.
#[derive(Clone, Copy, Debug)]
pub struct Column {
    pub(crate) name: &'static str,
    pub(crate) accepts: fn(&PgTypeInfo) -> bool,
    pub(crate) rust_type: fn() -> &'static str,
}

impl Column {
    /// A column that is decoded as `T`.
    pub const fn typed<T: Type<Postgres> + ?Sized>(name: &'static str) -> Self {
        Self {
            name,
            accepts: T::compatible,
            rust_type: std::any::type_name::<T>,
        }
    }

    /// A column of a flattened field, whose type the derive cannot see.
    pub const fn untyped(name: &'static str) -> Self {
        Self {
            name,
            accepts: |_| true,
            rust_type: || "",
        }
    }
}
