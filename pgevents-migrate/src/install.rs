//! The SQL that installs and removes the `pgevents` schema.

/// The version of the `pgevents` schema that [`INSTALL_SQL`] installs.
pub const SCHEMA_VERSION: i32 = 1;

/// Installs the `pgevents` schema. Running it again changes nothing.
pub const INSTALL_SQL: &str = concat!(
    include_str!("../sql/tables.sql"),
    include_str!("../sql/access.sql"),
    include_str!("../sql/snapshots.sql"),
    include_str!("../sql/bell.sql"),
    include_str!("../sql/capture.sql"),
    include_str!("../sql/packed.sql"),
    include_str!("../sql/catalog.sql"),
    include_str!("../sql/watch.sql"),
    include_str!("../sql/alter_table.sql"),
    include_str!("../sql/audit.sql"),
    include_str!("../sql/current_rows.sql"),
    include_str!("../sql/read.sql"),
    include_str!("../sql/poll.sql"),
    include_str!("../sql/cleanup.sql"),
    include_str!("../sql/messages.sql"),
    include_str!("../sql/schedules.sql"),
    include_str!("../sql/consumers.sql"),
    include_str!("../sql/queue.sql"),
    include_str!("../sql/delivery.sql"),
    include_str!("../sql/json.sql"),
    include_str!("../sql/dead_letters.sql"),
    include_str!("../sql/monitoring.sql"),
    include_str!("../sql/repair.sql"),
    include_str!("../sql/privileges.sql"),
);

/// Removes the `pgevents` schema with every trigger, event, consumer and dead letter.
pub const UNINSTALL_SQL: &str = "DROP SCHEMA IF EXISTS pgevents CASCADE;\n";
