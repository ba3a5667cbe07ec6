//! What administrators do to a database: after it, each reader gets exactly its events or a gap.

/// Makes a test of each call.
macro_rules! cases {
    ($($name:ident => $call:expr,)*) => {$(
        #[tokio::test]
        async fn $name() -> anyhow::Result<()> {
            $call.await
        }
    )*};
}

mod dumps;
mod hosts;
mod maintenance;
mod moves;
mod program;
mod repair;
#[path = "../../src/bin/operations/shop/mod.rs"]
mod shop;
mod status;
mod support;
