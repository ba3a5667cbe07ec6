//! The instructions that capture adds to a write. Unlike times, they do not depend on the load.
//!
//! Each write has three runs: one that fills the caches, a short one and a long one. A row costs
//! the difference between the last two, so whatever a run pays only once cancels out.

mod callgrind;
mod writes;

use anyhow::Result;
use comfy_table::Table;
use pgevents_testdb::Server;
use serde_json::json;

use self::callgrind::SingleUser;
use self::writes::Write::{self, *};
use crate::order::CREATE_ORDERS;
use crate::report::{self, Output, number, progress};
use crate::results::Results;
use crate::script::Install;
use crate::systems::System::{self, NoTrigger, Packed, Pgevents, Pgq};
use crate::verdict::Goal::AtMostTimes;
use crate::verdict::{self, Target};

const TOTAL: &str = "instructions/row";
const ADDED: &str = "added instructions/row";

const TARGETS: &[Target<Write, System>] = &[
    (Insert, ADDED, &[Pgevents], AtMostTimes(1.0, &[Pgq])),
    (BulkInsert, ADDED, &[Pgevents], AtMostTimes(0.7, &[Pgq])),
    (BulkUpdate, ADDED, &[Pgevents], AtMostTimes(0.7, &[Pgq])),
    (BulkDelete, ADDED, &[Pgevents], AtMostTimes(0.7, &[Pgq])),
];

/// In pairs, more than the five runs after which PostgreSQL settles on a generic plan.
const WARM_UP_ROWS: i64 = 20;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// Count these beside the table with no trigger
    #[arg(long, short, value_delimiter = ',', default_values_t = [Pgq, Pgevents, Packed])]
    system: Vec<System>,
    #[command(flatten)]
    install: Install,
    #[command(flatten)]
    output: Output,
}

#[tokio::main(flavor = "current_thread")]
pub async fn execute(args: Args) -> Result<()> {
    if !callgrind::is_installed() {
        eprintln!("Skipped: valgrind is missing; run: sudo apt-get install -y valgrind");
        return Ok(());
    }
    let script = args.install.script()?;
    let mut systems = report::chosen(&[&args.system[..], &[NoTrigger]].concat());
    let server = Server::builder().start()?;
    let mut databases = Vec::new();
    for system in &systems {
        let database = server.database().await?;
        database.execute(CREATE_ORDERS).await?;
        system.install(&database, &script).await?;
        databases.push(database);
    }

    let backend = SingleUser::take_over(server).await?;
    let rows = args.output.mode().pick(10, 100, 200);
    let mut results = Results::new();
    for (&system, database) in systems.iter().zip(&databases) {
        let counts = count(&backend, database.database_name(), system, rows)?;
        progress(&system.to_string(), &vec![("an insert", counts[0])]);
        for (write, instructions) in Write::ALL.into_iter().zip(counts) {
            results.record(write, system, &vec![(TOTAL, instructions)]);
        }
    }
    for write in Write::ALL {
        results.subtract(write, NoTrigger, TOTAL, ADDED);
    }
    systems.retain(|system| *system != NoTrigger);
    println!("{}\n", table(&results, &systems));
    let sizes = json!({ "short_run": rows, "long_run": 3 * rows });
    verdict::conclude("instructions", sizes, &results, TARGETS, &args.output)
}

/// The instructions for one row of each of [`Write::ALL`]. The short run has `rows` rows.
fn count(backend: &SingleUser, database: &str, system: System, rows: i64) -> Result<Vec<f64>> {
    let (short_end, long_end) = (WARM_UP_ROWS + rows, WARM_UP_ROWS + 4 * rows);
    let mut sections = Vec::new();
    for write in Write::ALL {
        let mut warm_up = vec![write.prepare()];
        // Packed capture has one plan for a statement of one row, and another for more.
        let pairs = (1..WARM_UP_ROWS).step_by(2).map(|id| id..=id + 1);
        warm_up.extend(pairs.flat_map(|pair| write.execute(pair)));
        sections.extend([
            warm_up,
            write.execute(WARM_UP_ROWS + 1..=short_end),
            write.execute(short_end + 1..=long_end),
        ]);
    }
    let written = long_end * i64::try_from(Write::ALL.len())?;
    sections.extend(check_captured(system, written).map(|check| vec![check]));

    let counts = backend.count(database, &sections)?;
    let a_row = |[_, short, long]: &[f64; 3]| (long - short) / (2 * rows) as f64;
    Ok(counts.as_chunks().0.iter().map(a_row).collect())
}

/// A statement that fails unless the system has stored this many events, if it stores any.
fn check_captured(system: System, events: i64) -> Option<String> {
    let stored = match system {
        System::NoTrigger | System::Notify => return None,
        System::UuidOutbox => "SELECT count(*) FROM outbox",
        System::Pgq => "SELECT count(*) FROM pgq.event_template",
        _ => "SELECT sum(events) FROM pgevents.stream_stats()",
    };
    Some(format!(
        "DO $$ BEGIN ASSERT ({stored}) = {events}, 'not every write was captured'; END $$"
    ))
}

/// What each write takes with no trigger, and what each system adds to that.
fn table(results: &Results<Write, System>, systems: &[System]) -> Table {
    let rows = Write::ALL.into_iter().map(|write| {
        let find = |metric, system| Some(results.find(write, metric, system)?.median);
        let added = |&system| {
            let added = find(ADDED, system)?;
            Some(match find(ADDED, Pgq) {
                Some(pgq) if system != Pgq => format!("+{added:.0} ({:.2} of pgq)", added / pgq),
                _ => format!("+{added:.0}"),
            })
        };
        let first = [Some(write.to_string()), find(TOTAL, NoTrigger).map(number)];
        let cells = first.into_iter().chain(systems.iter().map(added));
        cells.map(Option::unwrap_or_default).collect()
    });
    let names: Vec<_> = systems.iter().map(System::to_string).collect();
    let mut header = vec!["Instructions a row", "no-trigger"];
    header.extend(names.iter().map(String::as_str));
    report::table(&header, rows)
}
