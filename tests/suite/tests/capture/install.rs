//! Installing twice, and installing at run time.

use anyhow::Result;
use futures::future::try_join_all;
use pgevents::{Event, EventStream, Listener, PgEvent};
use pgevents_testdb::Database;
use pgevents_tests::{Item, eventually, setup_error, soon, take};

use crate::mirror::{ITEMS, Mirror, Row};

both_ways! {
    items(table = "items", when = "id > 0") { id: i64, value: i64 }
    installing_again_changes_nothing,
}

const TRIGGERS: &str =
    "SELECT string_agg(concat(oid, '/', xmin), ' ' ORDER BY oid) FROM pg_trigger";

async fn installing_again_changes_nothing<T: Row>() -> Result<()> {
    let mut m = Mirror::<T>::new(ITEMS).await?;
    let before: String = m.scalar(TRIGGERS).await?;
    let again = format!(
        "INSERT INTO items VALUES (1); {} {}",
        pgevents::INSTALL_SQL,
        T::TRIGGER_SQL
    );
    assert_eq!(m.replay(&again).await?, "I");
    assert_eq!(m.scalar::<String>(TRIGGERS).await?, before);
    m.expect(&[("DELETE FROM items", "D")]).await?;

    m.listener.close().await;
    m.sql(pgevents_migrate::UNINSTALL_SQL).await?;
    m.sql("INSERT INTO items VALUES (2)").await?;
    assert_eq!(m.scalar::<Option<String>>(TRIGGERS).await?, None);
    Ok(())
}

async fn start_eight(db: &Database) -> Result<Vec<EventStream<Event<Item>>>> {
    try_join_all((0..8).map(|_| async {
        let listener = Listener::builder()
            .runtime_install(true)
            .connect(&db.pool().await?)
            .await?;
        Ok(Item::events(&listener).await?)
    }))
    .await
}

#[tokio::test]
async fn eight_instances_install_once_while_a_transaction_holds_the_table() -> Result<()> {
    let db = Database::fresh().await?.unprivileged().await?;
    db.execute(ITEMS).await?;
    let pool = db.pool().await?;
    let mut holder = pool.begin().await?;
    sqlx::raw_sql("INSERT INTO items VALUES (1)")
        .execute(&mut *holder)
        .await?;
    let release = async {
        let waiting = "SELECT FROM pg_locks WHERE relation = 'items'::regclass AND NOT granted
                       AND database = (SELECT oid FROM pg_database WHERE datname = current_database())";
        eventually(async || Ok(sqlx::query(waiting).fetch_optional(&pool).await?.is_some()))
            .await?;
        // This writer queues behind the install, and gets through when that times out.
        soon(db.execute("INSERT INTO items VALUES (2)")).await??;
        anyhow::Ok(holder.commit().await?)
    };
    let (mut streams, ()) = tokio::try_join!(start_eight(&db), release)?;

    // Up to date, they need no lock that an open write would refuse them.
    let mut holder = pool.begin().await?;
    sqlx::raw_sql("INSERT INTO items VALUES (3)")
        .execute(&mut *holder)
        .await?;
    streams.extend(start_eight(&db).await?);
    holder.commit().await?;
    for stream in &mut streams {
        assert_eq!(
            take(stream, 1).await?[0].row(),
            Some(&Item { id: 3, value: 0 })
        );
    }
    Ok(())
}

#[tokio::test]
async fn an_install_that_never_gets_the_table_says_so() -> Result<()> {
    let db = Database::fresh().await?;
    db.execute(ITEMS).await?;
    let pool = db.pool().await?;
    let listener = Listener::builder()
        .runtime_install(true)
        .connect(&pool)
        .await?;
    let mut holder = pool.begin().await?;
    sqlx::raw_sql("INSERT INTO items VALUES (1)")
        .execute(&mut *holder)
        .await?;
    let (cause, _) = setup_error(Item::events(&listener).await)?;
    assert!(cause.contains("lock timeout"), "{cause}");
    Ok(())
}
