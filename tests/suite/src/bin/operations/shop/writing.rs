//! Writes, and the events that they must make.

use anyhow::Result;
use sqlx::AssertSqlSafe;

use super::ledger::{Change, Ordered};
use super::{Gap, Shop, Stream};

impl Shop {
    /// Adds to every stream, and updates and deletes some rows.
    pub async fn write(&mut self) -> Result<()> {
        let mut statements = Vec::new();
        for stream in Stream::MUTABLE {
            statements.push(self.insert(stream, 3));
            statements.extend(self.change_row(stream));
        }
        statements.push(self.insert(Stream::Logs, 1));
        if self.random.bool() {
            statements = vec![statements.join(";")];
        }
        for statement in statements {
            self.site.sql(&statement).await?;
        }
        self.send(None, Ordered::WithAll).await
    }

    /// Commits an order after billing has read past some writes that began later.
    pub async fn commit_late(&mut self) -> Result<()> {
        let row = self.new_row(Stream::Orders);
        let mut late = self.site.owner.begin().await?;
        let insert = self.insert_sql(Stream::Orders, &[row]);
        sqlx::raw_sql(AssertSqlSafe(insert))
            .execute(&mut *late)
            .await?;
        self.write().await?;
        self.read_some().await?;
        late.commit().await?;
        self.note(Stream::Orders, row.0, Some(row.1), Ordered::WithItsKey);
        Ok(())
    }

    /// Sends a message that is due at once, but stays among the delayed until a reader comes.
    pub async fn send_delayed(&mut self) -> Result<()> {
        self.send(Some("1 microsecond"), Ordered::WithItsKey).await
    }

    pub async fn truncate(&mut self) -> Result<()> {
        let stream = self.pick(&Stream::MUTABLE);
        self.site
            .sql(&format!("TRUNCATE {}", self.table(stream)))
            .await?;
        self.model.rows.remove(&stream);
        let operation = "truncate".to_owned();
        self.expect(
            &Change {
                stream,
                operation,
                row: None,
            },
            Ordered::WithAll,
        );
        Ok(())
    }

    /// Inserts an order that is known not to be captured, so that each reader is owed a gap.
    pub async fn write_unseen(&mut self) -> Result<()> {
        let row = self.new_row(Stream::Orders);
        self.expect_gap(Stream::Orders, Gap::Owed);
        self.site
            .sql(&self.insert_sql(Stream::Orders, &[row]))
            .await
    }

    /// Inserts one order, and returns its id and value.
    pub async fn write_order(&mut self) -> Result<(i64, i64)> {
        let row = self.new_row(Stream::Orders);
        self.note(Stream::Orders, row.0, Some(row.1), Ordered::WithAll);
        self.site
            .sql(&self.insert_sql(Stream::Orders, &[row]))
            .await?;
        Ok(row)
    }

    async fn send(&mut self, delay: Option<&str>, ordered: Ordered) -> Result<()> {
        let (id, value) = self.new_row(Stream::Jobs);
        sqlx::query("SELECT pgevents.send('jobs', 'job', $1, $2, $3::interval)")
            .bind(serde_json::json!({ "id": id, "value": value }))
            .bind(id.to_string())
            .bind(delay)
            .execute(&self.site.app)
            .await?;
        let message = Change {
            stream: Stream::Jobs,
            operation: "message".to_owned(),
            row: Some((id, value)),
        };
        self.expect(&message, ordered);
        Ok(())
    }

    /// Expects the insert of some new rows, and returns its statement.
    fn insert(&mut self, stream: Stream, count: usize) -> String {
        let rows: Vec<_> = (0..count).map(|_| self.new_row(stream)).collect();
        for &(id, value) in &rows {
            self.note(stream, id, Some(value), Ordered::WithAll);
        }
        self.insert_sql(stream, &rows)
    }

    fn insert_sql(&self, stream: Stream, rows: &[(i64, i64)]) -> String {
        let rows: Vec<_> = rows.iter().map(|row| format!("{row:?}")).collect();
        let (table, column) = (self.table(stream), self.column());
        format!(
            "INSERT INTO {table} (id, {column}) VALUES {}",
            rows.join(", ")
        )
    }

    /// Expects the update or the delete of some row, and returns its statement.
    fn change_row(&mut self, stream: Stream) -> Option<String> {
        let id = *self.random.choice(self.model.rows.get(&stream)?.keys())?;
        let value = self.random.bool().then(|| self.new_number());
        self.note(stream, id, value, Ordered::WithAll);
        let (table, column) = (self.table(stream), self.column());
        Some(match value {
            Some(value) => format!("UPDATE {table} SET {column} = {value} WHERE id = {id}"),
            None => format!("DELETE FROM {table} WHERE id = {id}"),
        })
    }

    /// Gives a row of the model a new value, or removes it, and expects the event if there is one.
    fn note(&mut self, stream: Stream, id: i64, new: Option<i64>, ordered: Ordered) {
        let rows = self.model.rows.entry(stream).or_default();
        let old = match new {
            // The logs have many rows with one id.
            Some(_) if stream == Stream::Logs => None,
            Some(value) => rows.insert(id, value),
            None => rows.remove(&id),
        };
        let (operation, value) =
            match [old, new].map(|value| value.filter(|&value| stream.takes(value))) {
                [None, None] => return,
                [None, Some(new)] => ("insert", new),
                [Some(_), Some(new)] => ("update", new),
                [Some(old), None] => ("delete", old),
            };
        let (operation, row) = (operation.to_owned(), Some((id, value)));
        self.expect(
            &Change {
                stream,
                operation,
                row,
            },
            ordered,
        );
    }

    fn new_row(&mut self, stream: Stream) -> (i64, i64) {
        let number = self.new_number();
        match stream {
            Stream::Logs => (self.model.newest_logs, number),
            _ => (number, number),
        }
    }

    fn new_number(&mut self) -> i64 {
        self.last_number += 1;
        self.last_number
    }
}
