//! Reads `#[pg_message(...)]`.

use heck::ToSnakeCase;
use proc_macro2::Span;
use syn::meta::ParseNestedMeta;
use syn::spanned::Spanned;
use syn::{Attribute, Data, DeriveInput, Error, Member, Result, token};

use super::value::{self, Text};

/// Where a message type is sent.
#[derive(Clone)]
pub struct MessageBinding {
    /// The topic that carries the messages.
    pub topic: String,
    /// What tells this type from the topic's other messages.
    pub kind: String,
    /// The field that orders and partitions the messages.
    pub key: Option<MessageKey>,
}

/// The field that `#[pg_message(key = "...")]` names.
#[derive(Clone)]
pub struct MessageKey {
    /// The field's name or position.
    pub member: Member,
    /// Where the field's type is written.
    pub span: Span,
}

impl MessageBinding {
    /// Reads the type's `#[pg_message]` attributes.
    ///
    /// # Errors
    ///
    /// If the type is generic or a union, has no topic, or an attribute is misused.
    pub fn parse(input: &DeriveInput) -> Result<Self> {
        check_shape(input)?;
        let (mut topic, mut kind, mut key) = (None, None, None);
        value::for_each_option(&input.attrs, "pg_message", |option, meta| {
            match option {
                "topic" => topic = Some(value::string(meta)?),
                "kind" => kind = Some(value::string(meta)?),
                "key" => key = Some(key_field(&key_name(meta)?, &input.data)?),
                _ => {
                    let message =
                        format!("unknown option `{option}`; use `topic`, `kind` or `key`");
                    return Err(meta.error(message));
                }
            }
            Ok(())
        })?;
        let name = Text::from(&input.ident);
        let topic = topic.ok_or_else(|| {
            name.error("a message needs a topic; add `#[pg_message(topic = \"...\")]`")
        })?;
        let kind = kind.unwrap_or_else(|| Text::new(name.value.to_snake_case(), name.span));
        Ok(Self {
            topic: topic.label("topic", "topic")?,
            kind: kind.label("kind", "kind")?,
            key,
        })
    }
}

fn check_shape(input: &DeriveInput) -> Result<()> {
    if !input.generics.params.is_empty() {
        return Err(Error::new_spanned(
            &input.generics,
            "a kind stands for one payload, so a `PgMessage` cannot be generic; \
             remove the parameters, or derive it on a wrapper around a concrete type",
        ));
    }
    let inner: Vec<&Attribute> = match &input.data {
        Data::Struct(data) => data.fields.iter().flat_map(|field| &field.attrs).collect(),
        Data::Enum(data) => (data.variants.iter())
            .flat_map(|variant| {
                let on_fields = variant.fields.iter().flat_map(|field| &field.attrs);
                variant.attrs.iter().chain(on_fields)
            })
            .collect(),
        Data::Union(_) => {
            let message = "a union cannot be a message; use a struct or an enum";
            return Err(Error::new(input.ident.span(), message));
        }
    };
    match inner
        .into_iter()
        .find(|attr| attr.path().is_ident("pg_message"))
    {
        Some(attr) => Err(Error::new_spanned(
            attr,
            "`pg_message` does not go on a field or variant; move it to the type",
        )),
        None => Ok(()),
    }
}

/// Reads `key = "field"` or `key(field)`.
fn key_name(meta: &ParseNestedMeta) -> Result<Text> {
    if !meta.input.peek(token::Paren) {
        return value::string(meta);
    }
    match value::list(meta, "order_id")?.items.as_slice() {
        [name] => Ok(name.clone()),
        _ => Err(meta.error("a message's key is one field; name one, or add one that joins them")),
    }
}

fn key_field(name: &Text, data: &Data) -> Result<MessageKey> {
    let Data::Struct(data) = data else {
        return Err(name.error(
            "an enum has no field to use as its key; remove `key`, or wrap the enum in a struct",
        ));
    };
    let spelling = |member: &Member| match member {
        Member::Named(ident) => Text::from(ident).value,
        Member::Unnamed(index) => index.index.to_string(),
    };
    let wanted = name.value.trim_start_matches("r#");
    let mut fields = data.fields.members().zip(&data.fields);
    match fields.find(|(member, _)| spelling(member) == wanted) {
        Some((member, field)) => Ok(MessageKey {
            member,
            span: field.ty.span(),
        }),
        None => Err(name.error(format!(
            "there is no field {wanted:?}; give the Rust name of one of this struct's fields"
        ))),
    }
}
