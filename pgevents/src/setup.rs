//! Checking that the database fits this program, and installing at run time where that is allowed.
//!
//! This is the only module that runs DDL. Opening a stream ends with its decoder.

use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use pgevents_migrate::{INSTALL_SQL, SCHEMA_VERSION};
use sqlx::PgPool;

use crate::db::{Db, TimedConnection, limits};
use crate::decode::{self, Source};
use crate::error::{Error, MIGRATE, Result, code};
use crate::event::{Event, Message, TextRow};
use crate::protocol::{self, OpenedStream, Versions};
use crate::{PgEvent, PgMessage};

const DDL_TRIES: u32 = 8;
const PAUSE_BETWEEN_DDL_TRIES: Duration = Duration::from_millis(500);

/// What to do about a schema or triggers that are missing or out of date.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum IfMissing {
    Fail,
    Install,
}

/// Checks a stream against the database, and gives its decoder.
pub(crate) type Open<I> = Box<dyn Fn(&Db, IfMissing) -> Opening<I> + Send + Sync>;
type Opening<I> = BoxFuture<'static, Result<Arc<dyn Source<I>>>>;

/// Checks that the schema serves this version of the library, and that it can be read.
pub(crate) async fn check_schema(pool: &PgPool, if_missing: IfMissing) -> Result<()> {
    let mut connection = Db::single_use(pool);
    let mut versions = protocol::versions(&mut connection).await?;
    let is_behind = versions.is_none_or(|versions| versions.newest < SCHEMA_VERSION);
    if is_behind && if_missing == IfMissing::Install {
        tracing::info!("installing the pgevents schema");
        install(&mut connection, INSTALL_SQL).await?;
        versions = protocol::versions(&mut connection).await?;
    }
    check_versions(versions)?;
    protocol::check_readable(&mut connection).await
}

/// A schema serves the clients from its `oldest_client` to its own version.
pub(crate) fn check_versions(versions: Option<Versions>) -> Result<()> {
    let Versions {
        newest,
        oldest_client,
    } = versions.ok_or_else(Error::not_installed)?;
    let fix = if newest < SCHEMA_VERSION {
        MIGRATE
    } else if oldest_client > SCHEMA_VERSION {
        "Upgrade pgevents in this program."
    } else {
        return Ok(());
    };
    let cause =
        format!("the pgevents schema is version {newest}, and this program needs {SCHEMA_VERSION}");
    Err(Error::setup(cause, fix))
}

/// Runs DDL that takes its turn among instances. Writers queue behind a waiting DDL statement,
/// so it waits for a table only briefly, and lets them through between tries.
async fn install(connection: &mut TimedConnection, script: &'static str) -> Result<()> {
    let mut tries = 0;
    loop {
        let timeout = match protocol::run_ddl(connection, script).await {
            Err(error) if error.has_code(code::LOCK_NOT_AVAILABLE) => error,
            outcome => return outcome,
        };
        tries += 1;
        if tries == DDL_TRIES {
            let cause = "the install hit its lock timeout: an open transaction holds the table";
            let fix = "End that transaction (see pg_stat_activity) and start again.";
            return Err(Error::setup(cause, fix).caused_by(&timeout));
        }
        tokio::time::sleep(PAUSE_BETWEEN_DDL_TRIES).await;
    }
}

pub(crate) fn table<T: PgEvent>() -> Open<Event<T>> {
    Box::new(|db, if_missing| {
        let mut connection = db.connection(limits::UNHURRIED);
        Box::pin(async move {
            let opened = open_table::<T>(&mut connection, if_missing).await?;
            decode::table::<T>(&mut connection, opened).await
        })
    })
}

async fn open_table<T: PgEvent>(
    connection: &mut TimedConnection,
    if_missing: IfMissing,
) -> Result<OpenedStream> {
    let mut mismatch = match protocol::open(connection, T::STREAM, Some(T::DEFINITION)).await {
        Err(error) if error.has_code(code::TRIGGERS_DO_NOT_FIT) => error,
        opened => return opened,
    };
    if if_missing == IfMissing::Install {
        install(connection, T::TRIGGER_SQL).await?;
        return protocol::open(connection, T::STREAM, Some(T::DEFINITION)).await;
    }
    if let Error::Setup { fix, .. } = &mut mismatch {
        fix.push_str(" If the migrations are up to date, run `pgevents repair`, or this SQL:\n");
        fix.push_str(T::TRIGGER_SQL);
    }
    Err(mismatch)
}

pub(crate) fn topic<M: PgMessage>() -> Open<Message<M>> {
    Box::new(|db, _| {
        let mut connection = db.connection(limits::UNHURRIED);
        Box::pin(async move {
            let id = protocol::create_topic(&mut connection, M::TOPIC).await?;
            Ok(decode::topic::<M>(id))
        })
    })
}

/// Any stream, with its rows as text.
pub(crate) fn text(stream: String) -> Open<Event<TextRow>> {
    Box::new(move |db, _| {
        let (mut connection, stream) = (db.connection(limits::UNHURRIED), stream.clone());
        Box::pin(async move {
            let opened = protocol::open(&mut connection, &stream, None).await?;
            Ok(decode::text(stream, opened))
        })
    })
}

/// The same source, with `wrap` applied to its items.
pub(crate) fn mapped<A: Send + 'static, I: 'static>(open: Open<A>, wrap: fn(A) -> I) -> Open<I> {
    Box::new(move |db, if_missing| {
        let source = open(db, if_missing);
        Box::pin(async move { Ok(decode::mapped(source.await?, wrap)) })
    })
}
