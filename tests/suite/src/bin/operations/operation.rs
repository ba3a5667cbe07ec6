//! The operations that a run draws from.

use anyhow::Result;

use crate::shop::Site;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Operation {
    Restore,
    RestoreOlderDump,
    PutBackColdCopy,
    PgUpgrade,
    Subscription,
    PgCreatesubscriber,
    TemplateCopy,
    VacuumFull,
    Cluster,
    ReindexConcurrently,
    PgRepack,
    PgPartman,
    RotatePartitions,
    DropPartition,
    TruncatePartition,
    Truncate,
    RenameTables,
    RenameColumn,
    RenameType,
    RetypeCapturedColumn,
    RetypeUncapturedColumn,
    SwapTables,
    DisableTriggers,
    PauseTriggers,
    UnusualSetting,
    Cleanup,
    CleanupEverything,
    NeedlessRepair,
}

impl Operation {
    /// How often it is drawn, against the others. Those that take seconds are rare.
    pub fn weight(self) -> usize {
        match self {
            Self::PgUpgrade
            | Self::PgCreatesubscriber
            | Self::Subscription
            | Self::PutBackColdCopy => 1,
            Self::RestoreOlderDump | Self::PgRepack => 2,
            Self::Restore => 16,
            Self::Cleanup | Self::UnusualSetting => 8,
            _ => 4,
        }
    }

    /// Whether the server has what it takes.
    pub async fn is_possible(self, site: &Site) -> Result<bool> {
        match self {
            Self::PgRepack => site.has_extension("pg_repack").await,
            Self::PgPartman => site.has_extension("pg_partman").await,
            Self::PgCreatesubscriber => site.has_pg_createsubscriber().await,
            _ => Ok(true),
        }
    }
}
