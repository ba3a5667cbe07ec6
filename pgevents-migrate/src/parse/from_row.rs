//! The `#[sqlx(...)]` attributes, read as `#[derive(sqlx::FromRow)]` reads them.
//!
//! Options that do not bear on a field's column are passed over: sqlx reports its own misuse.

use heck::{ToKebabCase, ToLowerCamelCase, ToShoutySnakeCase, ToSnakeCase, ToUpperCamelCase};
use syn::meta::ParseNestedMeta;
use syn::{Attribute, LitStr, Result, Type, token};

use super::value::{self, Text};

type Rename = fn(&str) -> String;

const CASES: [(&str, Rename); 7] = [
    ("lowercase", str::to_lowercase),
    ("UPPERCASE", str::to_uppercase),
    ("snake_case", str::to_snake_case),
    ("SCREAMING_SNAKE_CASE", str::to_shouty_snake_case),
    ("kebab-case", str::to_kebab_case),
    ("camelCase", str::to_lower_camel_case),
    ("PascalCase", str::to_upper_camel_case),
];

/// The options on the struct.
#[derive(Default)]
pub(super) struct RowOptions {
    pub rename_all: Option<Rename>,
    pub default: bool,
}

impl RowOptions {
    pub fn parse(attrs: &[Attribute]) -> Result<Self> {
        let mut row = Self::default();
        for_each_sqlx_option(attrs, |option, meta| {
            match option {
                "rename_all" => row.rename_all = Some(case(&value::string(meta)?)?),
                "default" => row.default = true,
                _ => {}
            }
            Ok(())
        })?;
        Ok(row)
    }
}

/// The options on a field.
#[derive(Default)]
pub(super) struct FieldOptions {
    pub rename: Option<Text>,
    pub try_from: Option<Type>,
    pub default: bool,
    pub flatten: bool,
    pub json: bool,
    /// Whether it is `json(nullable)`.
    pub nullable: bool,
    pub skip: bool,
}

impl FieldOptions {
    pub fn parse(attrs: &[Attribute]) -> Result<Self> {
        let mut field = Self::default();
        for_each_sqlx_option(attrs, |option, meta| {
            match option {
                "rename" => field.rename = Some(value::string(meta)?),
                "try_from" => field.try_from = Some(meta.value()?.parse::<LitStr>()?.parse()?),
                "default" => field.default = true,
                "flatten" => field.flatten = true,
                "json" => (field.json, field.nullable) = (true, meta.input.peek(token::Paren)),
                "skip" => field.skip = true,
                _ => {}
            }
            Ok(())
        })?;
        Ok(field)
    }
}

fn for_each_sqlx_option(
    attrs: &[Attribute],
    mut each: impl FnMut(&str, &ParseNestedMeta) -> Result<()>,
) -> Result<()> {
    for attr in attrs.iter().filter(|attr| attr.path().is_ident("sqlx")) {
        attr.parse_nested_meta(|meta| {
            each(&value::option_name(&meta), &meta)?;
            value::skip(&meta)
        })?;
    }
    Ok(())
}

fn case(name: &Text) -> Result<Rename> {
    let found = CASES.iter().find(|(case, _)| *case == name.value);
    found.map(|(_, rename)| *rename).ok_or_else(|| {
        let cases = CASES.map(|(case, _)| case).join(", ");
        name.error(format!("unknown `rename_all` case; use one of {cases}"))
    })
}
