//! The ways of getting row changes to a program. All deliver the old and the new row as `Order`s.

mod notify;
mod ours;
mod pgq;

use std::sync::Arc;

use anyhow::{Result, bail};
use futures::future::BoxFuture;
use pgevents_testdb::Login;
use serde::{Deserialize, Serialize};

use self::ours::watch;
use crate::order::{Order, PackedOrder};
use crate::reader::Spec;
use crate::tally::Tally;

/// Reads events into the tally for as long as it is polled.
type Reading = BoxFuture<'static, Result<()>>;

#[derive(
    Clone, Copy, Debug, Deserialize, PartialEq, Serialize, clap::ValueEnum, strum::Display,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum System {
    /// The baseline: nothing is captured
    NoTrigger,
    /// The row as a NOTIFY payload
    Notify,
    /// An unlogged table, a NOTIFY of the id and a SELECT for each event
    UuidOutbox,
    /// PgQ with jsontriga, ticked every 100 ms
    Pgq,
    /// Row capture, read by a stream
    Pgevents,
    /// Packed capture, read by a stream
    Packed,
    /// Row capture, read by a durable consumer
    Consumer,
    /// Packed capture, read by a durable consumer
    PackedConsumer,
}

impl System {
    pub fn is_ours(self) -> bool {
        matches!(
            self,
            Self::Pgevents | Self::Packed | Self::Consumer | Self::PackedConsumer
        )
    }

    /// Starts capturing the `orders` table. `script` installs pgevents, if that is the system.
    pub async fn install(self, login: &Login, script: &str) -> Result<()> {
        match self {
            Self::NoTrigger => Ok(()),
            Self::Notify => login.execute(include_str!("../../sql/notify.sql")).await,
            Self::UuidOutbox => {
                login
                    .execute(include_str!("../../sql/uuid_outbox.sql"))
                    .await
            }
            Self::Pgq => pgq::install(login).await,
            Self::Pgevents | Self::Consumer => watch::<Order>(login, script).await,
            Self::Packed | Self::PackedConsumer => watch::<PackedOrder>(login, script).await,
        }
    }

    /// Every change committed after this returns reaches the tally, once the result is polled.
    pub async fn subscribe(self, spec: &Spec, tally: Arc<Tally>) -> Result<Reading> {
        match self {
            Self::NoTrigger => bail!("a table without a trigger has no events"),
            Self::Notify => notify::rows(&spec.url, tally).await,
            Self::UuidOutbox => notify::ids(&spec.url, tally).await,
            Self::Pgq => pgq::subscribe(&spec.url, tally).await,
            Self::Pgevents => ours::streams::<Order>(spec, tally).await,
            Self::Packed => ours::streams::<PackedOrder>(spec, tally).await,
            Self::Consumer => ours::consumer::<Order>(spec, tally).await,
            Self::PackedConsumer => ours::consumer::<PackedOrder>(spec, tally).await,
        }
    }
}
