//! The columns that a struct's fields are read from.

use std::collections::HashMap;

use proc_macro2::Span;
use syn::spanned::Spanned;
use syn::{Error, Field, Ident, Result, Type};

use super::from_row::{FieldOptions, RowOptions};
use super::options;
use super::value::Text;

/// A column that `FromRow` reads.
#[derive(Clone)]
pub struct Column {
    /// The column's name, unquoted.
    pub name: String,
    /// What the column's value is decoded into.
    pub decoded: Decoded,
    /// Whether `FromRow` does without the column.
    pub optional: bool,
    /// Where the field's type is written.
    pub span: Span,
}

/// What `FromRow` decodes a column into.
#[derive(Clone)]
pub enum Decoded {
    /// The field's type, or its `try_from` type.
    Type(Box<Type>),
    /// `sqlx::types::Json`, for a `#[sqlx(json)]` field.
    Json,
    /// A field of a flattened struct, which the derive cannot see.
    Flattened,
}

/// How `FromRow` fills a field.
#[derive(Clone)]
pub struct RowField {
    /// The field's name.
    pub ident: Ident,
    /// The field's type.
    pub ty: Type,
    /// Where its value comes from.
    pub source: FieldSource,
}

/// Where a field's value comes from.
#[derive(Clone)]
pub enum FieldSource {
    /// Its type's default, for a `#[sqlx(skip)]` field.
    Skipped,
    /// Its type's own `FromRow`.
    Flattened,
    /// One column.
    Column(Box<ColumnRead>),
}

/// How a field is made from its column.
#[derive(Clone)]
pub struct ColumnRead {
    /// The column's name, unquoted.
    pub name: String,
    /// The type that the field is converted from.
    pub try_from: Option<Type>,
    /// What the value is wrapped in while sqlx decodes it.
    pub wrapper: Wrapper,
    /// What the field is when the row lacks the column.
    pub if_absent: IfAbsent,
}

/// What a value is wrapped in while sqlx decodes it.
#[derive(Clone, Copy)]
pub enum Wrapper {
    /// Nothing.
    None,
    /// `Json<T>`, for `#[sqlx(json)]`.
    Json,
    /// `Option<Json<T>>`, for `#[sqlx(json(nullable))]`.
    NullableJson,
}

/// What a field is when the row lacks its column.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum IfAbsent {
    /// An error.
    Fail,
    /// Its type's default.
    FieldDefault,
    /// What it is in the struct's default.
    StructDefault,
}

/// A struct's columns, each once, and the fields that read them.
#[derive(Default)]
pub(super) struct Columns {
    pub list: Vec<Column>,
    pub fields: Vec<RowField>,
    positions: HashMap<String, usize>,
    by_field: HashMap<String, Vec<String>>,
}

impl Columns {
    pub fn parse<'a>(fields: impl Iterator<Item = &'a Field>, row: &RowOptions) -> Result<Self> {
        let mut all = Self::default();
        for field in fields {
            let Some(ident) = &field.ident else { continue };
            let sqlx = FieldOptions::parse(&field.attrs)?;
            let columns = field_columns(field, ident, &sqlx, row)?;
            all.fields.push(RowField {
                ident: ident.clone(),
                ty: field.ty.clone(),
                source: field_source(ident, sqlx, row),
            });
            if !columns.is_empty() {
                let names = columns.iter().map(|column| column.name.clone()).collect();
                all.by_field.insert(Text::from(ident).value, names);
            }
            columns.into_iter().for_each(|column| all.add(column));
        }
        Ok(all)
    }

    /// Two fields may read one column. It is then optional only if both do without it.
    fn add(&mut self, column: Column) {
        let Some(&position) = self.positions.get(&column.name) else {
            self.positions.insert(column.name.clone(), self.list.len());
            self.list.push(column);
            return;
        };
        let known = &mut self.list[position];
        let optional = known.optional && column.optional;
        if matches!(known.decoded, Decoded::Flattened) {
            *known = column;
        }
        known.optional = optional;
    }

    pub fn contains(&self, name: &str) -> bool {
        self.positions.contains_key(name)
    }

    /// The columns that a name in `key` or `update_of` stands for.
    ///
    /// Where a name is both a field and another field's column, an identifier means the field
    /// and a string means the column.
    pub fn resolve(&self, name: &Text) -> Result<Vec<String>> {
        let names_column = name.quoted && self.contains(&name.value);
        match self.by_field.get(&name.value) {
            Some(columns) if !names_column => Ok(columns.clone()),
            _ => Ok(vec![name.identifier("column")?]),
        }
    }
}

fn field_source(ident: &Ident, sqlx: FieldOptions, row: &RowOptions) -> FieldSource {
    if sqlx.skip {
        return FieldSource::Skipped;
    } else if sqlx.flatten {
        return FieldSource::Flattened;
    }
    FieldSource::Column(Box::new(ColumnRead {
        name: column_name(ident, &sqlx, row).value,
        wrapper: match (sqlx.json, sqlx.nullable) {
            (false, _) => Wrapper::None,
            (true, false) => Wrapper::Json,
            (true, true) => Wrapper::NullableJson,
        },
        if_absent: match (sqlx.default, row.default) {
            (true, _) => IfAbsent::FieldDefault,
            (false, true) => IfAbsent::StructDefault,
            (false, false) => IfAbsent::Fail,
        },
        try_from: sqlx.try_from,
    }))
}

fn field_columns(
    field: &Field,
    ident: &Ident,
    sqlx: &FieldOptions,
    row: &RowOptions,
) -> Result<Vec<Column>> {
    let names = match options::field_columns(&field.attrs)? {
        Some(list) if sqlx.flatten && !sqlx.skip => list.items,
        Some(list) => {
            let message = "`columns` is for a `#[sqlx(flatten)]` field that is not skipped; \
                           remove it, or name one column with `#[sqlx(rename = \"...\")]`";
            return Err(Error::new(list.span, message));
        }
        None if sqlx.skip => Vec::new(),
        None if sqlx.flatten => {
            let message = "the derive cannot see into a flattened field; \
                           list its columns with `#[pg_event(columns(a, b))]`";
            return Err(Error::new(ident.span(), message));
        }
        None => vec![column_name(ident, sqlx, row)],
    };
    let column = |name: &Text| {
        Ok(Column {
            name: name.identifier("column")?,
            decoded: decoded(field, sqlx),
            optional: sqlx.default || row.default,
            span: field.ty.span(),
        })
    };
    names.iter().map(column).collect()
}

fn column_name(ident: &Ident, sqlx: &FieldOptions, row: &RowOptions) -> Text {
    let name = Text::from(ident);
    match (&sqlx.rename, row.rename_all) {
        (Some(renamed), _) => renamed.clone(),
        (None, Some(rename)) => Text::new(rename(&name.value), name.span),
        (None, None) => name,
    }
}

fn decoded(field: &Field, sqlx: &FieldOptions) -> Decoded {
    if sqlx.flatten {
        Decoded::Flattened
    } else if sqlx.json {
        Decoded::Json
    } else {
        Decoded::Type(Box::new(
            sqlx.try_from.as_ref().unwrap_or(&field.ty).clone(),
        ))
    }
}
