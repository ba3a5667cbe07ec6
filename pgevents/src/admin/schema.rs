//! Checking, repairing and removing the installation.

use pgevents_migrate::Definition;
use sqlx::PgPool;

use crate::db::Db;
use crate::error::Result;
use crate::model::Repair;
use crate::{protocol, setup};

/// Checks that pgevents is installed, in a version that serves this program.
///
/// # Errors
///
/// [`Error::Setup`](crate::Error::Setup) if it is not.
pub async fn check_version(pool: &PgPool) -> Result<()> {
    setup::check_versions(protocol::versions(&mut Db::single_use(pool)).await?)
}

/// Checks a stream's table, columns and triggers against a struct's definition, and that the role
/// may read it. It changes nothing.
///
/// # Errors
///
/// [`Error::Setup`](crate::Error::Setup) if one is not as it must be.
pub async fn check_definition(pool: &PgPool, definition: &Definition) -> Result<()> {
    let mut connection = Db::single_use(pool);
    protocol::check_definition(&mut connection, &definition.stream, &definition.to_json()).await
}

/// Puts damaged triggers, indexes and privileges back. With nothing wrong it changes nothing.
/// Returns each thing that it did, or could not do. It needs the schema's owner.
pub async fn repair(pool: &PgPool) -> Result<Vec<Repair>> {
    protocol::admin::repair(pool).await
}

/// Whether there is a `pgevents` schema for [`uninstall`] to remove, working or not.
pub async fn has_schema(pool: &PgPool) -> Result<bool> {
    protocol::has_schema(&mut Db::single_use(pool)).await
}

/// Drops the `pgevents` schema with every trigger, event, consumer, dead letter and schedule, and
/// any view or function that depends on it. It needs the schema's owner.
///
/// # Errors
///
/// SQLSTATE `55P03`, with nothing removed, if a table stays locked for two seconds.
pub async fn uninstall(pool: &PgPool) -> Result<()> {
    protocol::uninstall(&mut Db::single_use(pool)).await
}
