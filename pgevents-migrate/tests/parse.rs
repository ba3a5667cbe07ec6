//! What a struct's attributes mean. Their misuse is tested in `pgevents-derive`.

use pgevents_migrate::parse::{EventBinding, MessageBinding};
use serde_json::{Value, json};

fn definition(source: &str) -> Value {
    let binding = EventBinding::parse(&syn::parse_str(source).unwrap()).unwrap();
    serde_json::from_str(&binding.definition.to_json()).unwrap()
}

#[test]
fn a_bare_struct_watches_its_namesake_and_omits_unused_options() {
    let expected = json!({
        "stream": "public.order_lines", "schema": "public", "table": "order_lines",
        "columns": ["id", "type"], "on": ["insert", "update", "delete", "truncate"],
    });
    assert_eq!(
        definition("struct OrderLines { id: i64, r#type: String }"),
        expected
    );
}

#[test]
fn every_option_reaches_the_definition() {
    let source = r#"
        #[pg_event(table = "Orders", schema = "shop", name = "big", key(tenant, id))]
        #[pg_event(on(delete, UPDATE), update_of(total), when = "total > 1")]
        #[pg_event(packed, bypass_row_security,)]
        struct Row { id: i64, #[sqlx(default)] total: i64 }"#;
    let expected = json!({
        "stream": "big", "schema": "shop", "table": "Orders", "columns": ["id", "total"],
        "optional": ["total"], "key": ["tenant", "id"], "on": ["update", "delete"],
        "update_of": ["total"], "when": "total > 1", "packed": true, "bypass_row_security": true,
    });
    assert_eq!(definition(source), expected);
}

#[test]
fn rename_all_spells_columns_as_sqlx_does() {
    for (case, column) in [
        ("lowercase", "created_at"),
        ("UPPERCASE", "CREATED_AT"),
        ("snake_case", "created_at"),
        ("SCREAMING_SNAKE_CASE", "CREATED_AT"),
        ("kebab-case", "created-at"),
        ("camelCase", "createdAt"),
        ("PascalCase", "CreatedAt"),
    ] {
        let source = format!(
            r#"#[sqlx(rename_all = "{case}")]
            struct T {{ created_at: i64, #[sqlx(rename = "as_Is")] other: i64 }}"#
        );
        assert_eq!(definition(&source)["columns"], json!([column, "as_Is"]));
    }
}

#[test]
fn a_column_is_captured_once_and_is_optional_only_if_all_its_fields_are() {
    let found = definition(
        r#"struct T {
            #[sqlx(flatten, default)] #[pg_event(columns(id, "zip code"))] address: Address,
            id: i64,
            #[sqlx(skip)] secret: String,
            #[sqlx(json(nullable), default)] extra: Option<Extra>,
        }"#,
    );
    assert_eq!(found["columns"], json!(["id", "zip code", "extra"]));
    assert_eq!(found["optional"], json!(["zip code", "extra"]));
}

#[test]
fn default_on_the_struct_makes_every_column_optional() {
    let found = definition("#[sqlx(default)] struct T { a: i64, b: i64 }");
    assert_eq!(found["optional"], json!(["a", "b"]));
}

#[test]
fn an_identifier_means_the_field_and_a_string_the_column() {
    let key = |key: &str| {
        let source = format!(
            r#"#[pg_event(key({key}))] struct T {{
                #[sqlx(rename = "b")] a: i64,
                #[sqlx(rename = "a")] b: i64,
                #[sqlx(rename = "kind")] r#type: i64,
                #[sqlx(flatten)] #[pg_event(columns(x, y))] point: Point,
            }}"#
        );
        definition(&source)["key"].clone()
    };
    assert_eq!(key("a"), json!(["b"]));
    assert_eq!(key(r#""a""#), json!(["a"]));
    for spelling in ["r#type", "type", r#""type""#, "kind", "r#type, kind"] {
        assert_eq!(key(spelling), json!(["kind"]));
    }
    assert_eq!(key("point, uncaptured"), json!(["x", "y", "uncaptured"]));
}

#[test]
fn names_are_limited_in_bytes() {
    let accepts = |option: &str, name: String| {
        let source = format!(r#"#[pg_event({option} = "{name}")] struct T {{ id: i64 }}"#);
        EventBinding::parse(&syn::parse_str(&source).unwrap()).is_ok()
    };
    assert!(accepts("table", "€".repeat(21)));
    assert!(!accepts("table", "é".repeat(32)));
    assert!(accepts("name", "é".repeat(100)));
    assert!(!accepts("name", "€".repeat(67)));
}

#[test]
fn a_kind_defaults_to_the_name_in_snake_case() {
    let source = r#"#[pg_message(topic = "orders")] enum OrderShipped { A }"#;
    let binding = MessageBinding::parse(&syn::parse_str(source).unwrap()).unwrap();
    assert_eq!(
        (&*binding.topic, &*binding.kind),
        ("orders", "order_shipped")
    );
    assert!(binding.key.is_none());
}
