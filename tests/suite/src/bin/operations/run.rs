//! One run: an operation, some work, perhaps a check, and again.

use std::collections::BTreeMap;
use std::fmt::Debug;

use anyhow::{Context, Result};
use clap::ValueEnum;

use crate::Args;
use crate::operation::Operation;
use crate::shop::{Cluster, Ending, Method, Name, Rewrite, Shop, Site, UNUSUAL_SETTINGS};

/// What the application does after an operation.
#[derive(Clone, Copy, Debug)]
enum Work {
    Nothing,
    WritesOnly,
    PartialReads,
    CheckOfSqlReaders,
    CheckOfAllReaders,
}

/// The cluster in which a dump is restored.
#[derive(Clone, Copy, Debug)]
enum Destination {
    Same,
    /// The one that the shop was in before, whose transaction ids have fallen behind.
    Previous,
    /// The same, after it has used up many more.
    Aged,
    Cloned,
    Fresh,
}

struct Run<'a> {
    shop: Shop,
    /// A cluster that the shop is not in.
    spare: Cluster,
    counts: &'a mut BTreeMap<String, u64>,
    /// The steps since all readers were last checked.
    unchecked: Vec<String>,
    /// Whether this step restored the shop into a clone.
    is_in_new_clone: bool,
    verbose: bool,
}

/// Counts each kind of step in `counts`, also when it fails.
pub async fn run(args: &Args, counts: &mut BTreeMap<String, u64>) -> Result<()> {
    let site = Site::empty(&Cluster::fresh().await?).await?;
    let operations = weighted_operations(&site, &args.without).await?;
    let mut run = Run {
        shop: Shop::open(site, args.release, args.seed).await?,
        spare: Cluster::cloned().await?,
        counts,
        unchecked: Vec::new(),
        is_in_new_clone: false,
        verbose: args.verbose,
    };
    run.shop.fall_behind().await?;
    for number in 1..=args.operations {
        let outcome = run.step(&operations, number == args.operations).await;
        outcome.with_context(|| {
            format!("at operation {number}, after: {}", run.unchecked.join(", "))
        })?;
    }
    Ok(())
}

/// Each possible operation, as many times as its weight.
async fn weighted_operations(site: &Site, without: &[Operation]) -> Result<Vec<Operation>> {
    let mut operations = Vec::new();
    for &operation in Operation::value_variants() {
        if !operation.is_possible(site).await? {
            eprintln!("skipped: this server cannot do {operation:?}");
        } else if !without.contains(&operation) {
            operations.extend(std::iter::repeat_n(operation, operation.weight()));
        }
    }
    Ok(operations)
}

impl Run<'_> {
    async fn step(&mut self, operations: &[Operation], is_last: bool) -> Result<()> {
        let operation = self.draw("operation", operations)?;
        self.operate(operation).await?;
        let works: &[Work] = match is_last {
            true => &[Work::CheckOfAllReaders],
            false => &[
                Work::Nothing,
                Work::WritesOnly,
                Work::PartialReads,
                Work::CheckOfSqlReaders,
                Work::CheckOfAllReaders,
            ],
        };
        match self.draw("then", works)? {
            Work::Nothing => {}
            Work::WritesOnly => self.shop.write().await?,
            Work::PartialReads => self.shop.fall_behind().await?,
            Work::CheckOfSqlReaders => self.shop.check_sql_readers().await?,
            Work::CheckOfAllReaders => {
                self.shop.check().await?;
                self.unchecked.clear();
            }
        }
        // Copying such a database again before its first reader is a limit that the guarantees name.
        if std::mem::take(&mut self.is_in_new_clone) {
            self.shop.check_sql_readers().await?;
        }
        Ok(())
    }

    async fn operate(&mut self, operation: Operation) -> Result<()> {
        let shop = &mut self.shop;
        match operation {
            Operation::Restore => {
                let (method, to) = self.draw_restore().await?;
                self.shop.dump_and_restore(method, &to).await
            }
            Operation::RestoreOlderDump => {
                let (method, to) = self.draw_restore().await?;
                self.shop.go_back_to_dump(method, &to).await
            }
            Operation::Subscription => {
                let to = self.leave_for(self.spare.clone());
                let subscriber = self.shop.subscribe_copy(&to).await?;
                self.switch_over(subscriber).await
            }
            Operation::PgCreatesubscriber => {
                let subscriber = shop.convert_standby()?;
                self.switch_over(subscriber).await
            }
            Operation::PutBackColdCopy => shop.go_back_to_cold_copy().await,
            Operation::PgUpgrade => shop.upgrade_cluster().await,
            Operation::TemplateCopy => shop.copy_template().await,
            Operation::VacuumFull => shop.rewrite(Rewrite::VacuumFull).await,
            Operation::Cluster => shop.rewrite(Rewrite::Cluster).await,
            Operation::ReindexConcurrently => shop.rewrite(Rewrite::ReindexConcurrently).await,
            Operation::PgRepack => shop.rewrite(Rewrite::Repack).await,
            Operation::PgPartman => shop.run_partman().await,
            Operation::RotatePartitions => shop.rotate_logs().await,
            Operation::DropPartition => shop.drop_partition().await,
            Operation::TruncatePartition => shop.truncate_partition().await,
            Operation::Truncate => shop.truncate().await,
            Operation::RenameTables => shop.rename(Name::Tables).await,
            Operation::RenameColumn => shop.rename(Name::Column).await,
            Operation::RenameType => shop.rename(Name::Type).await,
            Operation::RetypeCapturedColumn => shop.retype_captured_column().await,
            Operation::RetypeUncapturedColumn => {
                shop.rewrite(Rewrite::RetypeUncapturedColumn).await
            }
            Operation::SwapTables => shop.swap_tables().await,
            Operation::DisableTriggers => shop.disable_triggers().await,
            Operation::PauseTriggers => shop.pause_triggers().await,
            Operation::UnusualSetting => {
                let setting = self.draw("setting", &UNUSUAL_SETTINGS)?;
                self.shop.change_setting(setting).await
            }
            Operation::Cleanup => shop.clean_up().await,
            Operation::CleanupEverything => shop.clean_up_everything().await,
            Operation::NeedlessRepair => shop.repair_needlessly().await,
        }
    }

    async fn switch_over(&mut self, subscriber: Site) -> Result<()> {
        let ending = self.draw("subscription", &[Ending::Disabled, Ending::Dropped])?;
        self.shop.switch_over(subscriber, ending).await
    }

    async fn draw_restore(&mut self) -> Result<(Method, Cluster)> {
        use Destination::{Aged, Cloned, Fresh, Previous, Same};

        let method = self.draw("restore by", Method::value_variants())?;
        let destinations: &[_] = match method {
            Method::Clean => &[Same],
            _ => &[Same, Previous, Previous, Aged, Cloned, Fresh],
        };
        let to = match self.draw("restore into cluster", destinations)? {
            Same => return Ok((method, self.shop.site.cluster.clone())),
            Previous => self.spare.clone(),
            Aged => {
                self.spare.age(self.shop.random.u32(100..5000)).await?;
                self.spare.clone()
            }
            Cloned => {
                self.is_in_new_clone = true;
                Cluster::cloned().await?
            }
            Fresh => Cluster::fresh().await?,
        };
        Ok((method, self.leave_for(to)))
    }

    /// Keeps the shop's cluster as the spare one, and passes on the one that it moves to.
    fn leave_for(&mut self, to: Cluster) -> Cluster {
        self.spare = self.shop.site.cluster.clone();
        to
    }

    /// Picks one of the choices, and counts it.
    fn draw<T: Copy + Debug>(&mut self, what: &str, choices: &[T]) -> Result<T> {
        let choice = *self
            .shop
            .random
            .choice(choices)
            .context("--without leaves no operation")?;
        let step = format!("{what} {choice:?}");
        *self.counts.entry(step.clone()).or_default() += 1;
        if self.verbose {
            eprintln!("{step}");
        }
        self.unchecked.push(step);
        Ok(choice)
    }
}
