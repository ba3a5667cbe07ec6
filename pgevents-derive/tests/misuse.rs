//! Each case under `ui` makes one mistake. `TRYBUILD=overwrite` records a changed message.

#[test]
fn one_mistake_is_one_error_that_gives_the_fix() {
    trybuild::TestCases::new().compile_fail("tests/ui/*.rs");
}
