//! Structs as programs have them, each stored in a table named `items`.

#![expect(dead_code, reason = "every column is decoded, used or not")]

use chrono::{DateTime, NaiveDate, Utc};
use pgevents::PgEvent;
use rust_decimal::Decimal;
use serde::Deserialize;
use sqlx::types::Json;
use uuid::Uuid;

use crate::fixture::Shape;

#[derive(Debug, sqlx::Type)]
#[sqlx(transparent)]
struct ItemId(i64);

#[derive(Debug, sqlx::Type)]
#[sqlx(transparent)]
struct CustomerId(Uuid);

#[derive(Debug, sqlx::Type)]
#[sqlx(transparent)]
struct Sku(String);

#[derive(Debug, sqlx::FromRow, PgEvent)]
#[pg_event(table = "items")]
pub struct Newtypes {
    id: ItemId,
    parent: Option<ItemId>,
    customer: CustomerId,
    sku: Sku,
    quantity: i32,
    title: String,
    created_at: DateTime<Utc>,
}

impl Shape for Newtypes {
    fn columns() -> String {
        "CASE WHEN id % 3 > 0 THEN id / 2 END AS parent,
         md5((id % 5000)::text)::uuid AS customer,
         'SKU-' || id % 700 AS sku,
         (id % 9)::integer AS quantity,
         'Item number ' || id AS title,
         now() - id * interval '1 second' AS created_at"
            .to_owned()
    }

    fn id(&self) -> i64 {
        self.id.0
    }
}

#[derive(Debug, sqlx::FromRow, PgEvent)]
#[pg_event(table = "items")]
pub struct Arrays {
    id: i64,
    tags: Vec<String>,
    related: Vec<i64>,
    scores: Vec<f64>,
    owners: Option<Vec<Uuid>>,
}

impl Shape for Arrays {
    fn columns() -> String {
        "ARRAY['new', 'on sale', 'shelf ' || id % 40] AS tags,
         ARRAY(SELECT generate_series(id, id + id % 8)) AS related,
         ARRAY[id / 7.0, 0.5, id / 1000.0]::float8[] AS scores,
         CASE WHEN id % 2 = 0 THEN ARRAY[md5(id::text)::uuid] END AS owners"
            .to_owned()
    }

    fn id(&self) -> i64 {
        self.id
    }
}

#[derive(Debug, Deserialize)]
struct Address {
    street: String,
    city: String,
    floor: i32,
}

#[derive(Debug, sqlx::FromRow, PgEvent)]
#[pg_event(table = "items")]
pub struct Documents {
    id: i64,
    address: Json<Address>,
    details: serde_json::Value,
}

impl Shape for Documents {
    fn columns() -> String {
        r#"jsonb_build_object('street', id || ' Mill Lane', 'city', 'Leeds', 'floor', id % 12) AS address,
           jsonb_build_object('source', 'web', 'note', 'Ring "twice"', 'lines', jsonb_build_array(
               jsonb_build_object('sku', 'SKU-' || id % 700, 'price', 12.5),
               jsonb_build_object('sku', 'SKU-1', 'price', id % 90, 'gift', true))) AS details"#
            .to_owned()
    }

    fn id(&self) -> i64 {
        self.id
    }
}

/// Each group is a type, the expression that fills its columns, and their names.
macro_rules! forty_columns {
    ($($type:ty = $value:literal: $($name:ident)*;)*) => {
        #[derive(Debug, sqlx::FromRow, PgEvent)]
        #[pg_event(table = "items")]
        pub struct FortyColumns {
            id: i64,
            $($($name: $type,)*)*
        }

        impl Shape for FortyColumns {
            fn columns() -> String {
                [$($(concat!($value, " AS ", stringify!($name))),*),*].join(", ")
            }

            fn id(&self) -> i64 {
                self.id
            }
        }
    };
}

forty_columns! {
    i64 = "id * 7": a1 a2 a3 a4 a5;
    i32 = "(id % 1000)::integer": b1 b2 b3 b4 b5;
    String = "'item ' || id": c1 c2 c3 c4 c5 c6 c7 c8;
    Option<String> = "CASE WHEN id % 3 = 0 THEN 'remark' END": d1 d2 d3 d4 d5;
    bool = "id % 2 = 0": e1 e2 e3 e4;
    DateTime<Utc> = "now() - id * interval '1 second'": f1 f2 f3 f4;
    Decimal = "(id / 100.0)::numeric(12, 2)": g1 g2 g3;
    f64 = "id / 7::float8": h1 h2;
    Uuid = "md5(id::text)::uuid": i1 i2;
    NaiveDate = "date '2020-01-01' + (id % 900)::integer": j1;
}

/// A row that is updated again and again.
#[derive(Debug, sqlx::FromRow, PgEvent)]
#[pg_event(table = "items")]
pub struct Account {
    id: i64,
    revision: i64,
    email: String,
    balance: Decimal,
    active: bool,
    note: Option<String>,
    updated_at: DateTime<Utc>,
}

impl Account {
    /// Revises the rows from `$1` to `$2`.
    pub const UPDATE: &str = "UPDATE items
        SET revision = revision + 1, balance = balance + 1.5, updated_at = now()
        WHERE id BETWEEN $1 AND $2";
}

impl Shape for Account {
    fn columns() -> String {
        "0::bigint AS revision,
         'customer' || id || '@example.com' AS email,
         (id / 100.0)::numeric(12, 2) AS balance,
         id % 10 > 0 AS active,
         CASE WHEN id % 2 = 0 THEN 'Pays by invoice' END AS note,
         now() AS updated_at"
            .to_owned()
    }

    /// Differs between revisions, so that one cannot stand in for another.
    fn id(&self) -> i64 {
        (self.revision << 40) + self.id
    }
}
