//! The structs that the compiler would see are found, and no others.

use pgevents_cli::discover::Discovery;
use pgevents_cli::project::Selection;

use crate::project::{Project, assert_has, row, tables};

fn discover(project: &Project) -> Discovery {
    project.discover(Selection::default(), ".")
}

#[test]
fn modules_are_followed_as_the_compiler_follows_them() {
    let main = r#"
        mod flat; mod folder; mod r#type;
        #[path = "../elsewhere/x.rs"] mod moved;
        mod inline { mod inner; #[path = "y.rs"] mod named; }
        #[cfg_attr(unix, path = "unix.rs")] mod os;
        include!("included.rs");"#;
    let project = Project::new(&format!("{main} fn main() {{ {} }}", row("A")));
    project.write(
        "src/flat.rs",
        r#"mod child; #[path = "beside.rs"] mod beside;"#,
    );
    project.write("src/folder/mod.rs", "mod child;");
    project.write("elsewhere/x.rs", "mod child;");
    for (file, name) in [
        ("src/flat/child.rs", "B"),
        ("src/beside.rs", "C"),
        ("src/folder/child.rs", "D"),
        ("src/type.rs", "E"),
        ("elsewhere/child.rs", "F"),
        ("src/inline/inner.rs", "G"),
        ("src/inline/y.rs", "H"),
        ("src/unix.rs", "I"),
        ("src/os.rs", "J"),
        ("src/included.rs", "K"),
        ("src/unused.rs", "Unused"),
    ] {
        project.write(file, &row(name));
    }
    let found = discover(&project);
    assert_eq!(tables(&found), "a b c d e f g h i j k");
    assert_eq!(found.warnings, [""; 0]);
}

#[test]
fn a_module_that_includes_itself_is_read_once() {
    let project = Project::new(&format!(
        "#[path = \"../src/main.rs\"] mod again; {}",
        row("A")
    ));
    assert_eq!(tables(&discover(&project)), "a");
}

#[test]
fn libraries_binaries_and_examples_are_read_but_tests_are_not() {
    let project = Project::new(&row("A"));
    project.write("src/lib.rs", &row("B"));
    project.write("src/bin/tool.rs", &row("C"));
    project.write("examples/demo/main.rs", &row("D"));
    for file in ["tests/it.rs", "benches/speed.rs", "build.rs"] {
        project.write(file, &row("Skipped"));
    }
    assert_eq!(tables(&discover(&project)), "a b c d");
}

#[test]
fn only_code_that_no_ordinary_build_compiles_is_skipped() {
    let skipped = row("Skipped");
    let project = Project::new(&format!(
        r#"#[cfg(test)] mod absent;
        mod test_only;
        #[cfg(test)] mod tests {{ {skipped} }}
        #[cfg(all(unix, test))] {skipped}
        #[cfg(false)] {skipped}
        #[tokio::test] async fn check() {{ {skipped} }}
        #[cfg_attr(test, derive(PgEvent))] struct Skipped {{ id: i64 }}
        #[cfg(not(test))] {}
        #[cfg(any(test, feature = "db"))] {}"#,
        row("A"),
        row("B"),
    ));
    project.write("src/test_only.rs", &format!("#![cfg(test)] {skipped}"));
    let found = discover(&project);
    assert_eq!(tables(&found), "a b");
    assert_eq!(found.warnings, [""; 0]);
}

#[test]
fn cfg_applies_to_attributes_and_fields() {
    let found = discover(&Project::new(
        r#"#[cfg_attr(feature = "db", derive(PgEvent), cfg_attr(unix, pg_event(table = "t")))]
        struct Row {
            #[cfg_attr(feature = "db", sqlx(rename = "ID"))] id: i64,
            #[cfg(test)] probe: i64,
            #[cfg(feature = "notes")] note: String,
        }"#,
    ));
    assert_eq!(tables(&found), "t");
    assert_eq!(found.streams[0].definition.columns, ["ID", "note"]);
    assert_has(&found.warnings.concat(), "`Row` has a field behind `cfg`");
}

#[test]
fn the_derive_is_known_under_any_path_or_alias() {
    let project = Project::new(
        "mod prelude; mod other;
        use prelude::Event as Watched;
        #[derive(::pgevents::PgEvent)] struct A { id: i64 }
        #[derive(Watched)] struct B { id: i64 }
        #[derive(FromRow)] #[derive(prelude::Event)] struct C { id: i64 }
        #[derive(FromRow)] struct Plain { id: i64 }",
    );
    project.write(
        "src/prelude.rs",
        "pub use pgevents::{Listener, PgEvent as Event};",
    );
    project.write(
        "src/other.rs",
        "use game::Event; #[derive(Event)] struct Jump;",
    );
    assert_eq!(tables(&discover(&project)), "a b c");
}

#[test]
fn what_cannot_be_read_is_reported_with_its_place() {
    let project = Project::new(
        "macro_rules! table { ($name:ident) => { #[derive(PgEvent)] struct $name { id: i64 } } }
cfg_if! { if #[cfg(unix)] { mod unix; } }
mod generated;
macro_rules! harmless { ($row:ty) => { <$row as PgEvent>::STREAM } }",
    );
    let warnings = discover(&project).warnings;
    assert_eq!(warnings.len(), 3, "{warnings:?}");
    assert_has(&warnings[0], "main.rs:1:1: macros are not expanded");
    assert_has(&warnings[1], "main.rs:2:1: macros are not expanded");
    assert_has(&warnings[2], "generated.rs");
}

#[test]
fn two_structs_may_share_a_stream_only_if_they_agree() {
    let project = Project::new(&format!("mod other;\n{}", row("Orders")));
    project.write("src/other.rs", &row("Orders"));
    assert_eq!(tables(&discover(&project)), "orders");

    let other = "#[derive(PgEvent)] #[pg_event(table = \"orders\")]\nstruct Totals { total: i64 }";
    project.write("src/other.rs", other);
    let stderr = project.fail(&[]).stderr;
    assert_has(
        &stderr,
        "`Orders` (src/main.rs:3:8) and `Totals` (src/other.rs:2:8)",
    );
    assert!(!project.path("migrations").exists());
}

#[test]
fn bad_source_is_an_error_at_its_place() {
    let misspelt = Project::new(&format!("\n#[pg_event(tabel = \"t\")] {}", row("A")));
    assert_has(
        &misspelt.fail(&[]).stderr,
        "src/main.rs:2:12: unknown option `tabel`",
    );
    assert_has(
        &Project::new("\n\nstruct 1;").fail(&[]).stderr,
        "src/main.rs:3:8: ",
    );
}
