//! Decoding records field by field, with the decoder that the derive generated.
//!
//! A field's value comes from its type's parser, or else from a value that the server sent
//! earlier, or else from the server. All that a page leaves to the server goes in one query, in
//! which each field's distinct values are one column.

use std::collections::HashMap;

use parking_lot::RwLock;
use sqlx::postgres::PgTypeInfo;
use sqlx::{Decode, Postgres, Type, Value};

use super::cast::is_refused_value;
use super::derived::{Decoder, Field, Finish, Parser};
use super::known::KnownValues;
use crate::db::TimedConnection;
use crate::error::Result;
use crate::protocol::record::{self, Text};
use crate::protocol::{self, CastColumn, CastRow, Target};

/// How a struct's fields are read from the records of one shape.
pub(super) struct FieldPlan {
    /// `None` for a field whose column the records lack.
    routes: Vec<Option<Route>>,
    /// For each field.
    known: RwLock<Vec<KnownValues>>,
}

struct Route {
    /// The column's index in a record.
    place: usize,
    target: Target,
    /// Whether the field's parser is one for the column's type.
    is_parsed: bool,
    accepts: fn(&PgTypeInfo) -> bool,
}

/// The texts that the server is asked about for one field, each with its row in the answer.
type Questions<'a> = HashMap<Text<'a>, usize>;

/// The record in hand, as the generated decoder sees it.
pub struct Fields<'a> {
    routes: &'a [Option<Route>],
    known: &'a RwLock<Vec<KnownValues>>,
    texts: Vec<Text<'a>>,
    questions: Vec<Questions<'a>>,
}

/// A field that has been read.
pub struct Slot<T>(State<T>);

enum State<T> {
    /// `None` if the type's `Decode` refused the value.
    Decoded(Option<T>),
    Asked {
        row: usize,
    },
    NoColumn,
}

/// What the server made of the values that were left to it.
#[derive(Default)]
pub struct Answers {
    rows: Vec<CastRow>,
    /// Each field's column in the rows.
    columns: Vec<usize>,
}

impl FieldPlan {
    /// `columns` has the struct's column, if any, for each of a record's values.
    pub fn new(fields: &[Field], columns: &[Option<Target>]) -> Self {
        let route = |field: &Field| {
            columns.iter().enumerate().find_map(|(place, column)| {
                let target = column.as_ref().filter(|it| it.name == field.column)?;
                Some(Route {
                    place,
                    target: target.clone(),
                    is_parsed: (field.reads)(&target.sql_type),
                    accepts: field.accepts,
                })
            })
        };
        Self {
            routes: fields.iter().map(route).collect(),
            known: RwLock::new(fields.iter().map(|_| KnownValues::default()).collect()),
        }
    }

    /// A struct for each record, or `None` where something is wrong with it. It uses the
    /// connection only if there is something to ask.
    pub async fn decode<T>(
        &self,
        connection: &mut TimedConnection,
        decoder: &Decoder<T>,
        records: &[&[u8]],
    ) -> Result<Vec<Option<T>>> {
        let mut fields = Fields {
            routes: &self.routes,
            known: &self.known,
            texts: Vec::new(),
            questions: vec![Questions::new(); self.routes.len()],
        };
        let finish: Finish<T> = (decoder.parse)(&mut fields, records);
        let questions: Vec<_> = fields.questions.into_iter().map(in_order).collect();
        let answers = self.ask(connection, &questions).await?;
        self.remember(&questions, &answers);
        Ok(finish(&answers))
    }

    /// If the server refuses any value, there are no answers.
    async fn ask(
        &self,
        connection: &mut TimedConnection,
        questions: &[Vec<Text<'_>>],
    ) -> Result<Answers> {
        let (mut asked, mut columns) = (Vec::new(), Vec::new());
        for (route, texts) in self.routes.iter().zip(questions) {
            columns.push(asked.len());
            if let (Some(Route { target, .. }), false) = (route, texts.is_empty()) {
                asked.push(CastColumn { target, texts });
            }
        }
        let Some(count) = asked.iter().map(|column| column.texts.len()).max() else {
            return Ok(Answers::default());
        };
        match protocol::cast(connection, &asked, count, CastRow).await {
            Ok(rows) => Ok(Answers { rows, columns }),
            Err(error) if is_refused_value(&error) => {
                // A prepared statement keeps its type even after another has taken the name.
                connection.forget_statements().await?;
                Ok(Answers::default())
            }
            Err(error) => Err(error),
        }
    }

    fn remember(&self, questions: &[Vec<Text<'_>>], answers: &Answers) {
        for (field, column) in answers.columns.iter().enumerate() {
            let Some(route) = &self.routes[field] else {
                continue;
            };
            let known = &mut self.known.write()[field];
            for (text, row) in questions[field].iter().zip(&answers.rows) {
                if known.has_room_for(text.as_deref())
                    && let Some(value) = row.copy(*column)
                    && (route.accepts)(&value.type_info())
                {
                    known.keep(&route.target, text.as_deref(), value);
                }
            }
        }
    }
}

fn in_order(questions: Questions<'_>) -> Vec<Text<'_>> {
    let mut texts = vec![None; questions.len()];
    for (text, row) in questions {
        texts[row] = text;
    }
    texts
}

impl<'a> Fields<'a> {
    #[inline]
    pub(super) fn load(&mut self, record: &'a [u8]) {
        self.texts.clear();
        self.texts.extend(record::fields(record));
    }

    /// Reads the field with this number.
    #[inline(always)]
    pub fn read<T>(&mut self, field: usize, parser: Parser<T>) -> Slot<T>
    where
        T: for<'r> Decode<'r, Postgres>,
    {
        let Some(route) = &self.routes[field] else {
            return Slot(State::NoColumn);
        };
        let parse = |text| (parser.parse)(str::from_utf8(text).ok()?, &route.target.sql_type);
        if route.is_parsed
            && let Some(value) = self.text(route).map_or_else(parser.null, parse)
        {
            return Slot(State::Decoded(Some(value)));
        }
        self.look_up(field, route)
    }

    #[inline]
    fn text(&self, route: &Route) -> Option<&[u8]> {
        self.texts.get(route.place)?.as_deref()
    }

    #[inline(never)]
    fn look_up<T: for<'r> Decode<'r, Postgres>>(&mut self, field: usize, route: &Route) -> Slot<T> {
        if let Some(value) = self.known.read()[field].get(self.text(route)) {
            return Slot(State::Decoded(T::decode(value.as_ref()).ok()));
        }
        let text = self.texts.get(route.place).cloned().flatten();
        let questions = &mut self.questions[field];
        let next_row = questions.len();
        let row = *questions.entry(text).or_insert(next_row);
        Slot(State::Asked { row })
    }
}

impl<T> Slot<T> {
    /// Whether the record lacks the field's column.
    pub fn has_no_column(&self) -> bool {
        matches!(self.0, State::NoColumn)
    }
}

impl Answers {
    /// The value of the field with this number, unless sqlx would fail to give one.
    #[inline]
    pub fn value<T>(&self, field: usize, slot: Slot<T>) -> Option<T>
    where
        T: for<'r> Decode<'r, Postgres> + Type<Postgres>,
    {
        match slot.0 {
            State::Decoded(value) => value,
            State::Asked { row } => self.rows.get(row)?.decode(self.columns[field]),
            State::NoColumn => None,
        }
    }
}
