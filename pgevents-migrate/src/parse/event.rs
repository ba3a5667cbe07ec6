//! Turns a `#[derive(PgEvent)]` struct into a checked [`Definition`].

use std::collections::BTreeSet;

use heck::ToSnakeCase;
use syn::{Data, DeriveInput, Error, Fields, FieldsNamed, Ident, Result};

use super::columns::{Column, Columns, RowField};
use super::from_row::RowOptions;
use super::options::EventOptions;
use super::value::{List, Text};
use crate::{Definition, Operation};

/// A struct's binding to a table.
#[derive(Clone)]
pub struct EventBinding {
    /// What the stream captures.
    pub definition: Definition,
    /// How each of the definition's columns is decoded, in the same order.
    pub columns: Vec<Column>,
    /// How each of the struct's fields is filled.
    pub fields: Vec<RowField>,
}

impl EventBinding {
    /// Reads the struct's `#[pg_event]` and `#[sqlx]` attributes.
    ///
    /// # Errors
    ///
    /// If the type is not a plain struct with named fields, or an attribute is misused.
    pub fn parse(input: &DeriveInput) -> Result<Self> {
        let fields = named_fields(input)?;
        let options = EventOptions::parse(&input.attrs)?;
        let columns = Columns::parse(fields.named.iter(), &RowOptions::parse(&input.attrs)?)?;
        if columns.list.is_empty() {
            let message = "this struct reads no column; add a field that is not `#[sqlx(skip)]`";
            return Err(Error::new(input.ident.span(), message));
        }
        Ok(Self {
            definition: definition(&input.ident, &options, &columns)?,
            columns: columns.list,
            fields: columns.fields,
        })
    }
}

fn named_fields(input: &DeriveInput) -> Result<&FieldsNamed> {
    let message = match &input.data {
        Data::Struct(_) if !input.generics.params.is_empty() => {
            return Err(Error::new_spanned(
                &input.generics,
                "a `PgEvent` struct stands for one table and owns its values, so it cannot be \
                 generic; remove the parameters and give each field a concrete, owned type",
            ));
        }
        Data::Struct(data) => match &data.fields {
            Fields::Named(fields) => return Ok(fields),
            Fields::Unnamed(_) => "a tuple struct has no column names; give its fields names",
            Fields::Unit => "a unit struct has no columns; add a named field for each column",
        },
        Data::Enum(_) => {
            "an enum is not a table row; use a struct with named fields, or derive `PgMessage`"
        }
        Data::Union(_) => "a union is not a table row; use a struct with named fields",
    };
    Err(Error::new(input.ident.span(), message))
}

fn definition(ident: &Ident, options: &EventOptions, columns: &Columns) -> Result<Definition> {
    let or = |given: &Option<Text>, default: String| {
        given.clone().unwrap_or(Text::new(default, ident.span()))
    };
    let schema = or(&options.schema, "public".into()).identifier("schema")?;
    let table = or(&options.table, Text::from(ident).value.to_snake_case()).identifier("table")?;
    let stream = or(&options.name, Definition::default_stream(&schema, &table));
    let on = operations(options.on.as_ref())?;
    let optional = columns.list.iter().filter(|column| column.optional);
    Ok(Definition {
        stream: stream.label("stream", "name")?,
        schema,
        table,
        columns: columns
            .list
            .iter()
            .map(|column| column.name.clone())
            .collect(),
        optional: optional.map(|column| column.name.clone()).collect(),
        key: resolve(options.key.as_ref(), columns)?,
        update_of: update_of(options.update_of.as_ref(), &on, columns)?,
        on,
        when: options.when.as_ref().map(condition).transpose()?,
        packed: options.packed,
        bypass_row_security: options.bypass_row_security,
    })
}

fn operations(on: Option<&List>) -> Result<BTreeSet<Operation>> {
    let Some(on) = on else {
        return Ok(Operation::ALL.into());
    };
    let operation = |name: &Text| {
        let mut all = Operation::ALL.into_iter();
        let found = all.find(|operation| name.value.eq_ignore_ascii_case(operation.as_str()));
        found.ok_or_else(|| {
            name.error("unknown operation; use `insert`, `update`, `delete` or `truncate`")
        })
    };
    on.items.iter().map(operation).collect()
}

/// The columns that a list names, each once.
fn resolve(list: Option<&List>, columns: &Columns) -> Result<Vec<String>> {
    let mut resolved = Vec::new();
    for name in list.iter().flat_map(|list| &list.items) {
        for column in columns.resolve(name)? {
            if !resolved.contains(&column) {
                resolved.push(column);
            }
        }
    }
    Ok(resolved)
}

fn update_of(
    list: Option<&List>,
    on: &BTreeSet<Operation>,
    columns: &Columns,
) -> Result<Vec<String>> {
    let Some(list) = list else {
        return Ok(Vec::new());
    };
    if !on.contains(&Operation::Update) {
        let message = "`update_of` picks updates, but `on` leaves them out; \
                       add `update` to `on`, or remove `update_of`";
        return Err(Error::new(list.span, message));
    }
    for name in &list.items {
        if !columns
            .resolve(name)?
            .iter()
            .all(|column| columns.contains(column))
        {
            return Err(name.error(format!(
                "{:?} is not captured; name a field that is not skipped, or add a field for it",
                name.value
            )));
        }
    }
    resolve(Some(list), columns)
}

fn condition(when: &Text) -> Result<String> {
    if when.value.trim().is_empty() {
        Err(when
            .error("`when` is empty; write a SQL condition such as \"total > 0\", or remove it"))
    } else if when.value.contains('\0') {
        Err(when.error("`when` holds a NUL, which PostgreSQL cannot store; remove it"))
    } else {
        Ok(when.value.clone())
    }
}
