//! A small application with every kind of stream and reader, the things that an administrator can
//! do to its database, and a record of what each reader must get afterwards.
//!
//! The `operations` program draws its methods at random, and the tests of that name script them.

mod damage;
mod dumps;
mod health;
mod ledger;
mod maintenance;
mod moves;
mod reading;
mod renaming;
mod replication;
mod rust_readers;
mod site;
mod streams;
mod writing;

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use pgevents::Position;

pub use dumps::Method;
pub use ledger::Gap;
pub use maintenance::{Rewrite, UNUSUAL_SETTINGS};
pub use renaming::Name;
pub use replication::Ending;
pub use site::{Cluster, Site};
pub use streams::Stream;

use ledger::{Change, Ledger, Ordered};
use reading::Batch;

/// Which version of the schema is installed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Release {
    /// The one in this source tree
    Current,
    /// Version 1, with `repair` after each copy as its manual asked, and no Rust readers
    V1,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Reader {
    /// An SQL consumer that gets everything in one order.
    Billing,
    /// An SQL consumer with retries, dead letters and abandoned batches.
    Flaky,
    /// An SQL consumer with partitions.
    Spread,
    /// A Rust consumer of the orders.
    Rust,
    /// A live stream of the orders, which goes on from a stored position.
    Live,
}

impl Reader {
    fn reads(self, stream: Stream) -> bool {
        stream == Stream::Orders || !matches!(self, Self::Rust | Self::Live)
    }

    /// The consumer's name.
    fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }
}

/// What the database should hold. When it goes back to an earlier state, so does this.
#[derive(Clone, Default)]
struct Model {
    /// The value of each row, by its id.
    rows: BTreeMap<Stream, BTreeMap<i64, i64>>,
    ledgers: BTreeMap<Reader, Ledger>,
    /// A batch that billing has received and not yet acknowledged.
    open_batch: Option<Batch>,
    renamed: BTreeSet<Name>,
    /// The lower bound of the newest partition of the logs.
    newest_logs: i64,
    /// Whether cleanup has run since the newest partition was made, here or by a copy.
    partitions_seen: bool,
}

pub struct Shop {
    pub site: Site,
    pub random: fastrand::Rng,
    release: Release,
    model: Model,
    /// Where the live stream stopped.
    position: Option<Position>,
    last_number: i64,
}

impl Shop {
    /// Installs pgevents, the tables and the readers in an empty database.
    pub async fn open(site: Site, release: Release, seed: u64) -> Result<Self> {
        site.sql(match release {
            Release::Current => pgevents::INSTALL_SQL,
            Release::V1 => pgevents_tests::releases::V1_INSTALL_SQL,
        })
        .await?;
        site.sql(include_str!("schema.sql")).await?;
        site.sql(&streams::TRIGGER_SQL.concat()).await?;
        site.sql(include_str!("consumers.sql")).await?;

        let mut model = Model::default();
        model.ledgers.extend([
            (Reader::Billing, Ledger::new(Ordered::WithAll)),
            (Reader::Flaky, Ledger::new(Ordered::WithItsKey)),
            (Reader::Spread, Ledger::new(Ordered::WithItsKey)),
        ]);
        let mut shop = Self {
            site,
            random: fastrand::Rng::with_seed(seed),
            release,
            model,
            position: None,
            last_number: 0,
        };
        if release == Release::Current {
            shop.add_rust_readers().await?;
        }
        Ok(shop)
    }

    /// Leaves every reader part of the way through, in each state that a reader can be in.
    pub async fn fall_behind(&mut self) -> Result<()> {
        self.write().await?;
        self.commit_late().await?;
        self.send_delayed().await?;
        self.read_some().await?;
        self.fail_some().await?;
        self.abandon_batch().await?;
        self.leave_batch_open().await?;
        self.write().await?;
        self.send_delayed().await
    }

    /// Checks that `status` is healthy, and that the SQL consumers get a new write to each stream
    /// and exactly what they were owed before it.
    pub async fn check_sql_readers(&mut self) -> Result<()> {
        // Either of the two may be the first to meet a copy.
        if self.random.bool() {
            self.ensure_healthy().await?;
        }
        self.write().await?;
        self.read_all().await?;
        self.ensure_healthy().await
    }

    /// Checks every reader. The struct fits only the first names, so renamed things get them back.
    pub async fn check(&mut self) -> Result<()> {
        self.check_sql_readers().await?;
        self.restore_names().await?;
        self.check_rust_readers().await
    }

    /// Tells the ledgers that a gap in the stream is now in order.
    pub fn expect_gap(&mut self, stream: Stream, gap: Gap) {
        self.ledgers_of(stream)
            .for_each(|ledger| ledger.expect_gap(stream, gap));
    }

    fn expect(&mut self, change: &Change, ordered: Ordered) {
        self.ledgers_of(change.stream)
            .for_each(|ledger| ledger.expect(change.clone(), ordered));
    }

    fn ledgers_of(&mut self, stream: Stream) -> impl Iterator<Item = &mut Ledger> {
        let ledgers = self.model.ledgers.iter_mut();
        ledgers.filter_map(move |(reader, ledger)| reader.reads(stream).then_some(ledger))
    }

    fn ledger(&mut self, reader: Reader) -> &mut Ledger {
        self.model
            .ledgers
            .get_mut(&reader)
            .expect("the reader was added")
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.random.usize(..choices.len())]
    }
}
