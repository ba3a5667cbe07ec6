//! Makes `sqlx::migrate!` see new migration files.

fn main() {
    println!("cargo::rerun-if-changed=migrations");
}
