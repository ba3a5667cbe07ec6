//! What the derive's decoder is written in terms of.
//!
//! A derive sees only the names of types, so three choices are left to the compiler. In each, a
//! method of `Probe<T>` applies if `T` has some trait, and hides one of the same name on
//! `&Probe<T>` that always applies:
//!
//! - whether a field's type has a parser;
//! - whether the struct's `FromRow` is the one that sqlx derives;
//! - whether the fields have all the traits that the decoder needs, as they do if it is.

use std::marker::PhantomData;

use sqlx::postgres::{PgRow, PgTypeInfo};
use sqlx::{FromRow, Postgres, Row, Type};

use super::fields::{Answers, Fields};
use super::parse::Parse;
use crate::task;

/// Does what the derived `FromRow` does, from a record's text.
pub trait FromFields: Sized + 'static {
    /// The fields that read a column. A field's number is its index here.
    fn fields() -> Vec<Field>;

    /// Reads each field. The result makes the struct once the server has answered for those that
    /// were left to it, or gives `None` where `FromRow` would fail.
    fn parse(fields: &mut Fields<'_>) -> impl FnOnce(&Answers) -> Option<Self> + Send + use<Self>;
}

/// Implemented with the very bounds of the derived `FromRow`, which is generic over the row.
///
/// Its lifetime is `'static`. The choice of a method ignores lifetimes, so with any other, an impl
/// that asks for `'static` would be chosen and then fail to compile.
pub trait BoundedAsDerived<R: Row> {
    /// Whether those bounds are enough to give the struct a `FromRow` for any `R`.
    fn has_generic_from_row() -> bool;
}

/// A field of a struct.
pub struct Field {
    pub(super) column: &'static str,
    pub(super) accepts: fn(&PgTypeInfo) -> bool,
    pub(super) reads: fn(&str) -> bool,
}

impl Field {
    /// A field whose column is decoded as `T`.
    pub fn new<T: Type<Postgres>>(column: &'static str, parser: Parser<T>) -> Self {
        Self {
            column,
            accepts: T::compatible,
            reads: parser.reads,
        }
    }
}

/// The functions of `Parse`, which for a type without it leave everything to the server.
pub struct Parser<T> {
    reads: fn(&str) -> bool,
    pub(super) parse: fn(&str, &str) -> Option<T>,
    pub(super) null: fn() -> Option<T>,
}

/// Makes the structs of records that are parsed. `None` is for one that `FromRow` has to judge.
pub(super) type Finish<T> = Box<dyn FnOnce(&Answers) -> Vec<Option<T>> + Send>;

/// A struct's [`FromFields`].
pub struct Decoder<T> {
    pub(super) fields: Vec<Field>,
    pub(super) parse: for<'a> fn(&mut Fields<'a>, &[&'a [u8]]) -> Finish<T>,
}

fn parse_records<'a, T: FromFields>(fields: &mut Fields<'a>, records: &[&'a [u8]]) -> Finish<T> {
    let parse = |record: &&'a [u8]| {
        fields.load(record);
        task::catch(|| T::parse(fields)).ok()
    };
    let parsed: Vec<_> = records.iter().map(parse).collect();
    Box::new(|answers| {
        let parsed = parsed.into_iter();
        let finished = parsed.map(|finish| task::catch(|| finish?(answers)).ok()?);
        finished.collect()
    })
}

/// Stands for `T` in a choice.
pub struct Probe<T>(PhantomData<T>);

impl<T> Probe<T> {
    /// The only value.
    pub const NEW: Self = Self(PhantomData);
}

/// The choice of a field's parser.
pub trait ChooseParser<T> {
    /// The parser of `T`.
    fn pgevents_parser(&self) -> Parser<T>;
}

impl<T: Parse> ChooseParser<T> for Probe<T> {
    fn pgevents_parser(&self) -> Parser<T> {
        Parser {
            reads: T::reads,
            parse: T::parse,
            null: T::null,
        }
    }
}

impl<T> ChooseParser<T> for &Probe<T> {
    fn pgevents_parser(&self) -> Parser<T> {
        Parser {
            reads: |_| false,
            parse: |_, _| None,
            null: || None,
        }
    }
}

/// The test of a `FromRow`, on a probe of the struct and the row.
pub trait TestFromRow {
    /// Whether the struct implements it for that row.
    fn pgevents_has_from_row(&self) -> bool;
}

impl<R: Row, T: FromRow<'static, R>> TestFromRow for Probe<(T, R)> {
    fn pgevents_has_from_row(&self) -> bool {
        true
    }
}

impl<T> TestFromRow for &Probe<T> {
    fn pgevents_has_from_row(&self) -> bool {
        false
    }
}

/// The choice of a struct's decoder.
pub trait ChooseDecoder<T> {
    /// The generated decoder, if it does what the struct's `FromRow` does.
    fn pgevents_decoder(&self) -> Option<Decoder<T>>;
}

impl<T: FromFields + BoundedAsDerived<PgRow>> ChooseDecoder<T> for Probe<T> {
    fn pgevents_decoder(&self) -> Option<Decoder<T>> {
        T::has_generic_from_row().then(|| Decoder {
            fields: T::fields(),
            parse: parse_records,
        })
    }
}

impl<T> ChooseDecoder<T> for &Probe<T> {
    fn pgevents_decoder(&self) -> Option<Decoder<T>> {
        None
    }
}
