//! A database with a watched table.

use std::process::Command;

use pgevents::PgEvent;
use pgevents_testdb::Database;
use serde_json::Value;
use sqlx::{AssertSqlSafe, PgPool};

use crate::binary::{Run, Tail, pgevents};
use crate::project::Output;

#[derive(Debug, PartialEq, sqlx::FromRow, PgEvent)]
pub struct Orders {
    pub id: i64,
    pub note: Option<String>,
}

pub struct Shop {
    pub pool: PgPool,
    pub db: Database,
}

/// An event as a SQL consumer gets it.
pub struct Delivery {
    batch: String,
    pub event: Value,
}

impl Shop {
    pub async fn new() -> Self {
        Self::install(Database::fresh().await.unwrap()).await
    }

    /// Gives the database to a role that is no superuser.
    pub async fn empty(db: Database) -> Self {
        let db = db.unprivileged().await.unwrap();
        let pool = db.pool().await.unwrap();
        Self { pool, db }
    }

    /// The table has a dropped column, so a restore gives its columns other numbers.
    pub async fn install(db: Database) -> Self {
        let shop = Self::empty(db).await;
        shop.sql(pgevents::INSTALL_SQL).await;
        let table = "CREATE TABLE orders (old int, id bigint PRIMARY KEY, note text);
                     ALTER TABLE orders DROP old";
        shop.sql(&format!("{table}; {}", Orders::TRIGGER_SQL)).await;
        shop
    }

    pub async fn sql(&self, sql: &str) {
        let script = sqlx::raw_sql(AssertSqlSafe(sql));
        script.execute(&self.pool).await.unwrap();
    }

    pub async fn holds(&self, condition: &str) -> bool {
        let query = sqlx::query_scalar(AssertSqlSafe(format!("SELECT {condition}")));
        query.fetch_one(&self.pool).await.unwrap()
    }

    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = pgevents(args);
        command.env("DATABASE_URL", self.db.url());
        command
    }

    #[track_caller]
    pub fn ok(&self, args: &[&str]) -> String {
        self.command(args).exits(0).stdout
    }

    #[track_caller]
    pub fn fail(&self, args: &[&str]) -> Output {
        self.command(args).exits(1)
    }

    #[track_caller]
    pub fn json(&self, args: &[&str]) -> Value {
        serde_json::from_str(&self.ok(&[args, &["--json"]].concat())).unwrap()
    }

    #[track_caller]
    pub fn tail(&self, args: &[&str]) -> Tail {
        Tail::start(self.command(&[&["tail"], args].concat()))
    }

    pub async fn receive(&self, consumer: &str, most: i32) -> Vec<Delivery> {
        let sql = "SELECT batch::text, event::text FROM pgevents.receive($1, $2, '1 hour')";
        let query = sqlx::query_as(sql).bind(consumer).bind(most);
        let rows: Vec<(String, String)> = query.fetch_all(&self.pool).await.unwrap();
        let delivery = |(batch, event): (_, String)| Delivery {
            batch,
            event: serde_json::from_str(&event).unwrap(),
        };
        rows.into_iter().map(delivery).collect()
    }

    pub async fn ack(&self, consumer: &str, batch: &[Delivery]) {
        let query = sqlx::query("SELECT pgevents.ack($1, $2::uuid)").bind(consumer);
        query
            .bind(&batch[0].batch)
            .execute(&self.pool)
            .await
            .unwrap();
    }

    pub async fn nack(&self, consumer: &str, delivery: &Delivery, error: &str, retry: bool) {
        sqlx::query("SELECT FROM pgevents.nack($1, $2::uuid, $3::uuid, $4, $5)")
            .bind(consumer)
            .bind(&delivery.batch)
            .bind(delivery.event["id"].as_str())
            .bind(error)
            .bind(retry)
            .execute(&self.pool)
            .await
            .unwrap();
    }

    /// Makes a dead letter of every pending event.
    pub async fn give_up(&self, consumer: &str, error: &str) {
        let batch = self.receive(consumer, 100).await;
        for delivery in &batch {
            self.nack(consumer, delivery, error, false).await;
        }
        self.ack(consumer, &batch).await;
    }

    /// Acknowledges every pending event, and returns their summaries.
    pub async fn drain(&self, consumer: &str) -> Vec<String> {
        let mut seen = Vec::new();
        loop {
            let batch = self.receive(consumer, 40).await;
            if batch.is_empty() {
                return seen;
            }
            self.ack(consumer, &batch).await;
            seen.extend(batch.iter().map(Delivery::summary));
        }
    }
}

impl Delivery {
    /// Such as `insert orders 1`: the operation, then the table and the row's id if it has them.
    pub fn summary(&self) -> String {
        let event = &self.event;
        let id = event["new"]["id"].as_i64().or(event["old"]["id"].as_i64());
        let id = id.map(|id| id.to_string());
        let parts = [
            event["operation"].as_str(),
            event["table"].as_str(),
            id.as_deref(),
        ];
        parts.into_iter().flatten().collect::<Vec<_>>().join(" ")
    }
}
