//! The options of `#[pg_event(...)]`, as written.

use syn::meta::ParseNestedMeta;
use syn::{Attribute, Result};

use super::value::{self, List, Text};

/// The options on the struct.
#[derive(Default)]
pub(super) struct EventOptions {
    pub table: Option<Text>,
    pub schema: Option<Text>,
    pub name: Option<Text>,
    pub key: Option<List>,
    pub on: Option<List>,
    pub update_of: Option<List>,
    pub when: Option<Text>,
    pub packed: bool,
    pub bypass_row_security: bool,
}

impl EventOptions {
    pub fn parse(attrs: &[Attribute]) -> Result<Self> {
        let mut options = Self::default();
        value::for_each_option(attrs, "pg_event", |option, meta| options.set(option, meta))?;
        Ok(options)
    }

    fn set(&mut self, option: &str, meta: &ParseNestedMeta) -> Result<()> {
        match option {
            "table" => self.table = Some(value::string(meta)?),
            "schema" => self.schema = Some(value::string(meta)?),
            "name" => self.name = Some(value::string(meta)?),
            "key" => self.key = Some(value::list(meta, "id")?),
            "on" => self.on = Some(value::list(meta, "insert, update")?),
            "update_of" => self.update_of = Some(value::list(meta, "status, total")?),
            "when" => self.when = Some(value::string(meta)?),
            "packed" => self.packed = value::flag(meta)?,
            "bypass_row_security" => self.bypass_row_security = value::flag(meta)?,
            "columns" => {
                return Err(meta.error(
                    "`columns` does not go on the struct; move it to a `#[sqlx(flatten)]` field",
                ));
            }
            _ => {
                return Err(meta.error(format!(
                    "unknown option `{option}`; use `table`, `schema`, `name`, `key`, `on`, \
                     `update_of`, `when`, `packed` or `bypass_row_security`"
                )));
            }
        }
        Ok(())
    }
}

/// Reads `columns(...)`, the only option that a field takes.
pub(super) fn field_columns(attrs: &[Attribute]) -> Result<Option<List>> {
    let mut columns = None;
    value::for_each_option(attrs, "pg_event", |option, meta| {
        if option != "columns" {
            return Err(meta.error(format!(
                "a field takes only `columns(...)`, not `{option}`; put other `pg_event` options \
                 on the struct, and rename or skip a field with `#[sqlx(...)]`"
            )));
        }
        columns = Some(value::list(meta, "street, city")?);
        Ok(())
    })?;
    Ok(columns)
}
