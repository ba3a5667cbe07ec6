//! The SQL that installs, upgrades and removes the `pgevents` schema.
//!
//! `docs/architecture.md` describes the folders under `sql/`, and `CONTRIBUTING.md` how to change
//! them. A file calls only functions that are defined in it or in a file above it in this list.

macro_rules! schema_version {
    () => {
        2
    };
}

macro_rules! oldest_client {
    () => {
        2
    };
}

/// The files, one after the other.
macro_rules! sql {
    ($($file:literal),+ $(,)?) => {
        concat!($("\n", include_str!(concat!("../sql/", $file, ".sql"))),+)
    };
}

/// A step that changes the tables, for databases that are older than `$version`.
macro_rules! step {
    ($version:literal, $file:literal) => {
        concat!(
            "\nIF installed < ",
            $version,
            " THEN",
            sql!($file),
            "END IF;\n"
        )
    };
}

/// For each file in `sql/templates`, a function `<name>_template()` that returns its text.
macro_rules! templates {
    ($($name:literal),+ $(,)?) => {
        concat!($(
            "\nCREATE FUNCTION pgevents_internal.", $name, "_template() RETURNS text\n",
            "LANGUAGE sql IMMUTABLE AS $function$ SELECT $template$",
            include_str!(concat!("../sql/templates/", $name, ".sql")),
            "$template$ $function$;\n",
        )+)
    };
}

/// The version of the `pgevents` schema that [`INSTALL_SQL`] installs.
pub const SCHEMA_VERSION: i32 = schema_version!();

/// The lowest [`SCHEMA_VERSION`] of a client that this schema still serves.
pub const OLDEST_CLIENT: i32 = oldest_client!();

/// Installs the `pgevents` schema, or upgrades an older one and renews its triggers. It takes
/// effect whole or not at all, and running it again changes nothing.
pub const INSTALL_SQL: &str = concat!(
    "SET TRANSACTION ISOLATION LEVEL READ COMMITTED;\n",
    "DO $install$\nDECLARE\n",
    concat!(
        "    this_version constant integer := ",
        schema_version!(),
        ";\n"
    ),
    concat!(
        "    oldest_client constant integer := ",
        oldest_client!(),
        ";\n"
    ),
    "BEGIN",
    sql!("install/begin"),
    step!(1, "migrations/0001_tables"),
    step!(2, "migrations/0002_histories"),
    sql!(
        "install/replace_code",
        "internal/base/errors",
        "internal/base/locks",
        "internal/base/snapshots",
        "writer/entries",
        "writer/bell",
        "writer/grants",
        "writer/skipping",
        "writer/records",
        "writer/triggers",
        "internal/catalog/tables",
        "internal/catalog/triggers",
        "internal/catalog/problems",
        "internal/catalog/access",
        "internal/audit/partitions",
        "internal/audit/streams",
        "internal/history/rebinding",
        "internal/history/histories",
        "internal/history/epochs",
        "internal/outbox/windows",
        "internal/outbox/pages",
        "internal/outbox/removed",
        "internal/outbox/positions",
        "internal/outbox/live",
        "internal/schema/privileges",
        "internal/schema/code",
        "internal/schema/structure",
    ),
    templates!(
        "ring",
        "row_capture",
        "packed_capture",
        "packs",
        "packed_updates",
        "match",
    ),
    sql!(
        "internal/capture/fragments",
        "internal/capture/condition",
        "internal/capture/rows",
        "internal/capture/packed",
        "internal/capture/shapes",
        "internal/capture/triggers",
        "internal/capture/current_rows",
        "internal/capture/watching",
        "writer/sending",
        "internal/messages/delayed",
        "internal/consumers/cursors",
        "internal/consumers/queue",
        "internal/consumers/queued_batches",
        "internal/consumers/leases",
        "internal/consumers/failures",
        "internal/consumers/delivery",
        "internal/cleanup/sweeping",
        "internal/consumers/registration",
        "internal/json/values",
        "internal/json/events",
        "internal/health/figures",
        "internal/health/problems",
        "internal/health/repairs",
        "client/streams",
        "client/poll",
        "client/consumers",
        "client/schedules",
        "api/watching",
        "api/writing",
        "api/grants",
        "api/consumers",
        "api/receiving",
        "api/dead_letters",
        "api/schedules",
        "api/cleanup",
        "api/monitoring",
        "install/end",
    ),
    "END $install$;\n",
);

/// Removes the `pgevents` schema with every trigger, event, consumer and dead letter.
pub const UNINSTALL_SQL: &str = "DROP SCHEMA IF EXISTS pgevents, pgevents_internal CASCADE;\n";
