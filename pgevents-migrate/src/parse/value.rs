//! The values that options take, and the limits on names.

use proc_macro2::{Span, TokenTree};
use syn::ext::IdentExt;
use syn::meta::ParseNestedMeta;
use syn::parse::{Parse, ParseStream};
use syn::spanned::Spanned;
use syn::{Attribute, Error, Ident, LitStr, Meta, Result, Token, token};

/// PostgreSQL silently truncates a longer identifier.
const MAX_IDENTIFIER_BYTES: usize = 63;
/// The limit on the name of a stream, topic or kind.
const MAX_LABEL_BYTES: usize = 200;

/// Text from the source, written as an identifier or a string, with its place.
#[derive(Clone)]
pub(super) struct Text {
    pub value: String,
    pub span: Span,
    pub quoted: bool,
}

impl Text {
    pub fn new(value: String, span: Span) -> Self {
        Self {
            value,
            span,
            quoted: false,
        }
    }

    pub fn error(&self, message: impl std::fmt::Display) -> Error {
        Error::new(self.span, message)
    }

    /// The text, if it can name a schema, table or column.
    pub fn identifier(&self, what: &str) -> Result<String> {
        self.within(
            what,
            MAX_IDENTIFIER_BYTES,
            "write it as PostgreSQL stores it",
        )
    }

    /// The text, if it can be the value of `option`, which names a stream, topic or kind.
    pub fn label(&self, what: &str, option: &str) -> Result<String> {
        let fix = format!("choose another with `{option} = \"...\"`");
        self.within(what, MAX_LABEL_BYTES, &fix)
    }

    fn within(&self, what: &str, max: usize, fix: &str) -> Result<String> {
        let fault = match self.value.len() {
            0 => "is empty".to_owned(),
            len if len > max => format!("is {len} bytes long and the limit is {max}"),
            _ if self.value.contains('\0') => "holds a NUL, which PostgreSQL cannot store".into(),
            _ => return Ok(self.value.clone()),
        };
        Err(self.error(format!("the {what} name {fault}; {fix}")))
    }
}

impl From<LitStr> for Text {
    fn from(literal: LitStr) -> Self {
        Self {
            value: literal.value(),
            span: literal.span(),
            quoted: true,
        }
    }
}

impl From<&Ident> for Text {
    fn from(ident: &Ident) -> Self {
        Self::new(ident.unraw().to_string(), ident.span())
    }
}

impl Parse for Text {
    fn parse(input: ParseStream) -> Result<Self> {
        if input.peek(LitStr) {
            Ok(input.parse::<LitStr>()?.into())
        } else if input.peek(Ident::peek_any) {
            Ok((&Ident::parse_any(input)?).into())
        } else {
            Err(input.error("expected a name; write an identifier or a string in double quotes"))
        }
    }
}

/// Calls `each` with the name of every option in the attributes called `name`, refusing repeats.
pub(super) fn for_each_option(
    attrs: &[Attribute],
    name: &str,
    mut each: impl FnMut(&str, &ParseNestedMeta) -> Result<()>,
) -> Result<()> {
    let mut seen = Vec::new();
    for attr in attrs.iter().filter(|attr| attr.path().is_ident(name)) {
        if !matches!(attr.meta, Meta::List(_)) {
            let message = format!("options go in parentheses; write `#[{name}(...)]`");
            return Err(Error::new_spanned(attr, message));
        }
        attr.parse_nested_meta(|meta| {
            let option = option_name(&meta);
            if seen.contains(&option) {
                return Err(meta.error(format!("`{option}` is given twice; remove one")));
            }
            each(&option, &meta)?;
            seen.push(option);
            Ok(())
        })?;
    }
    Ok(())
}

pub(super) fn option_name(meta: &ParseNestedMeta) -> String {
    let segments = meta.path.segments.iter();
    let names: Vec<_> = segments.map(|segment| segment.ident.to_string()).collect();
    names.join("::")
}

/// Reads `option = "text"`.
pub(super) fn string(meta: &ParseNestedMeta) -> Result<Text> {
    let literal = meta.value().and_then(|value| value.parse::<LitStr>());
    literal.map(Text::from).map_err(|_| {
        let option = option_name(meta);
        meta.error(format!(
            "`{option}` takes a string; write `{option} = \"...\"`"
        ))
    })
}

/// Reads an option that takes no value.
pub(super) fn flag(meta: &ParseNestedMeta) -> Result<bool> {
    if at_end(meta) {
        return Ok(true);
    }
    let option = option_name(meta);
    Err(meta.error(format!(
        "`{option}` takes no value; write `{option}` alone, or leave it out"
    )))
}

/// The names in `option(a, "b")`, with the place of `option`.
pub(super) struct List {
    pub span: Span,
    pub items: Vec<Text>,
}

/// Reads `option(a, "b")`, which needs at least one name and each only once.
pub(super) fn list(meta: &ParseNestedMeta, example: &str) -> Result<List> {
    let mut items: Vec<Text> = Vec::new();
    if meta.input.peek(token::Paren) {
        let content;
        syn::parenthesized!(content in meta.input);
        for item in content.parse_terminated(Text::parse, Token![,])? {
            if items.iter().any(|other| other.value == item.value) {
                return Err(item.error(format!("{:?} is listed twice; remove one", item.value)));
            }
            items.push(item);
        }
    }
    if items.is_empty() {
        let option = option_name(meta);
        return Err(meta.error(format!(
            "`{option}` takes a list of one or more names, such as `{option}({example})`"
        )));
    }
    Ok(List {
        span: meta.path.span(),
        items,
    })
}

/// Passes over whatever follows an option's name.
pub(super) fn skip(meta: &ParseNestedMeta) -> Result<()> {
    while !at_end(meta) {
        meta.input.parse::<TokenTree>()?;
    }
    Ok(())
}

fn at_end(meta: &ParseNestedMeta) -> bool {
    meta.input.is_empty() || meta.input.peek(Token![,])
}
