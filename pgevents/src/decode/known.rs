//! Values that the server has sent for a field, kept so that it need not be asked again.
//!
//! This is how an enum is decoded in the client: by its own `Decode`, from the value that the
//! server sent when the label was first seen.

use std::collections::HashMap;

use sqlx::Value;
use sqlx::postgres::{PgTypeInfo, PgTypeKind, PgValue};

use crate::protocol::Target;

const MAX_VALUES: usize = 1024;
const MAX_TEXT_BYTES: usize = 128;

#[derive(Default)]
pub(super) struct KnownValues {
    null: Option<PgValue>,
    by_text: HashMap<Box<[u8]>, PgValue>,
}

impl KnownValues {
    pub fn get(&self, text: Option<&[u8]>) -> Option<&PgValue> {
        match text {
            Some(text) => self.by_text.get(text),
            None => self.null.as_ref(),
        }
    }

    pub fn has_room_for(&self, text: Option<&[u8]>) -> bool {
        text.is_none_or(|text| text.len() <= MAX_TEXT_BYTES && self.by_text.len() < MAX_VALUES)
    }

    /// Keeps the value if its text will always stand for it, which that of a `regclass` will not.
    pub fn keep(&mut self, target: &Target, text: Option<&[u8]>, value: PgValue) {
        match text {
            None => self.null = Some(value),
            Some(text) if target.is_plain() || holds_labels(&value.type_info()) => {
                self.by_text.insert(text.into(), value);
            }
            Some(_) => {}
        }
    }
}

fn holds_labels(sql_type: &PgTypeInfo) -> bool {
    match sql_type.kind() {
        PgTypeKind::Enum(_) => true,
        PgTypeKind::Array(element) => holds_labels(element),
        _ => false,
    }
}
