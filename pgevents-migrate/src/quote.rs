//! Quoting for text that has to be written into SQL rather than bound.

/// Quotes a table, column or other name, keeping its case.
///
/// PostgreSQL has no spelling for NUL, so a statement that holds one is refused.
///
/// ```
/// assert_eq!(pgevents_migrate::quote_ident(r#"a"b"#), r#""a""b""#);
/// ```
pub fn quote_ident(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

/// Quotes a string so that it reads the same whatever `standard_conforming_strings` is.
///
/// The result is always one line, so converting a file's line endings cannot change its value.
/// PostgreSQL has no spelling for NUL, so a statement that holds one is refused.
///
/// ```
/// use pgevents_migrate::quote_literal;
///
/// assert_eq!(quote_literal("it's"), "'it''s'");
/// assert_eq!(quote_literal(r"a\b"), r"E'a\\b'");
/// ```
pub fn quote_literal(text: &str) -> String {
    let body = text
        .replace('\'', "''")
        .replace('\\', r"\\")
        .replace('\n', r"\n")
        .replace('\r', r"\r");
    let prefix = if body.contains('\\') { "E" } else { "" };
    format!("{prefix}'{body}'")
}
