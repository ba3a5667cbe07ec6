//! Looking up streams and their shapes, and registering topics and consumers.

use std::sync::Arc;
use std::time::Duration;

use serde_json::json;
use sqlx::{Connection, Row};

use super::{integer, seconds};
use crate::db::{BEGIN, Query, TimedConnection};
use crate::error::Result;
use crate::model::Start;

pub(crate) struct OpenedStream {
    pub id: i32,
    /// `None` for a topic, as is `table`.
    pub schema: Option<String>,
    pub table: Option<String>,
    pub columns: Vec<StreamColumn>,
}

/// A captured column, as the table has it now.
pub(crate) struct StreamColumn {
    pub name: String,
    /// Stays the same when the column is renamed.
    pub id: i32,
    pub sql_type: String,
}

fn open_query<'q>(stream: &'q str, definition: Option<&'q str>) -> Query<'q> {
    sqlx::query("SELECT * FROM pgevents.open($1, $2::jsonb)")
        .bind(stream)
        .bind(definition)
}

/// Finds a stream that the role may read. With a struct's definition, as JSON, it also checks that
/// the triggers fit that.
pub(crate) async fn open(
    connection: &mut TimedConnection,
    stream: &str,
    definition: Option<&str>,
) -> Result<OpenedStream> {
    let row = connection.one(open_query(stream, definition)).await?;
    let names: Vec<String> = row.try_get("columns")?;
    let ids: Vec<i32> = row.try_get("column_ids")?;
    let types: Vec<String> = row.try_get("types")?;
    let column = |((name, id), sql_type)| StreamColumn { name, id, sql_type };
    Ok(OpenedStream {
        id: row.try_get("id")?,
        schema: row.try_get("schema_name")?,
        table: row.try_get("table_name")?,
        columns: names.into_iter().zip(ids).zip(types).map(column).collect(),
    })
}

/// The check of [`open`], rolled back so that it records no gap.
pub(crate) async fn check_definition(
    connection: &mut TimedConnection,
    stream: &str,
    definition: &str,
) -> Result<()> {
    let mut tx = connection.acquire().await?.begin_with(BEGIN).await?;
    let query = open_query(stream, Some(definition)).persistent(false);
    query.execute(&mut *tx).await?;
    Ok(tx.rollback().await?)
}

/// The columns that some of a stream's events were captured with.
pub(crate) struct Shape {
    pub columns: Arc<[String]>,
    pub column_ids: Vec<i32>,
}

pub(crate) async fn describe(connection: &mut TimedConnection, shape: i32) -> Result<Shape> {
    let query = sqlx::query("SELECT * FROM pgevents.describe($1)").bind(shape);
    let row = connection.one(query).await?;
    Ok(Shape {
        columns: row.try_get::<Vec<String>, _>("columns")?.into(),
        column_ids: row.try_get("column_ids")?,
    })
}

/// Returns the topic's id.
pub(crate) async fn create_topic(connection: &mut TimedConnection, topic: &str) -> Result<i32> {
    let query = sqlx::query("SELECT pgevents.create_topic($1)").bind(topic);
    Ok(connection.one(query).await?.try_get(0)?)
}

/// A whole stream, or one kind of a topic's messages.
pub(crate) struct SourceName<'a> {
    pub stream: &'a str,
    pub kind: Option<&'a str>,
}

/// A setting that is `None` keeps its stored value.
pub(crate) struct Register<'a> {
    pub consumer: &'a str,
    pub sources: Vec<SourceName<'a>>,
    pub start: &'a Start,
    pub max_attempts: Option<u32>,
    pub retry_delay: Option<Duration>,
    pub partitions: Option<u32>,
}

/// Registers a consumer unless it exists, and returns its id.
pub(crate) async fn register(connection: &mut TimedConnection, call: &Register<'_>) -> Result<i32> {
    let as_json = |source: &SourceName<'_>| match source.kind {
        Some(kind) => json!({ "topic": source.stream, "kinds": [kind] }),
        None => json!(source.stream),
    };
    let sources: serde_json::Value = call.sources.iter().map(as_json).collect();
    let query = sqlx::query(
        "SELECT pgevents.register($1, $2::jsonb, $3, $4, make_interval(secs => $5), $6)",
    )
    .bind(call.consumer)
    .bind(sources.to_string())
    .bind(call.start.to_string())
    .bind(call.max_attempts.map(integer))
    .bind(call.retry_delay.map(seconds))
    .bind(call.partitions.map(integer));
    Ok(connection.one(query).await?.try_get(0)?)
}
