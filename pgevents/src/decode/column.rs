//! What the derive says of a struct's columns.

use std::marker::PhantomData;

use sqlx::postgres::PgTypeInfo;
use sqlx::postgres::types::Oid;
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

/// Stands for sqlx's `Json`, whose feature is the user's to enable.
#[derive(Debug)]
pub struct Json<T>(PhantomData<T>);

impl<T> Type<Postgres> for Json<T> {
    fn type_info() -> PgTypeInfo {
        PgTypeInfo::with_oid(Oid(3802))
    }

    fn compatible(ty: &PgTypeInfo) -> bool {
        matches!(ty.oid(), Some(Oid(114 | 3802)))
    }
}
