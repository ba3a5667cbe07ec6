//! `cfg` and `cfg_attr`, for a build that is not a test and of which nothing else is known.

use syn::punctuated::Punctuated;
use syn::{Attribute, Meta, MetaList, Token};

/// Whether a condition holds. In this order, `all` is the minimum and `any` the maximum.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Holds {
    Never,
    Sometimes,
    Always,
}

/// Whether the item with these attributes is compiled.
pub(super) fn compiled(attrs: &[Attribute]) -> Holds {
    let one = |attr: &Attribute| match &attr.meta {
        Meta::List(list) if list.path.is_ident("cfg") => all(list),
        // `#[test]`, `#[tokio::test]`, `#[sqlx::test]` and the like.
        meta if meta
            .path()
            .segments
            .last()
            .is_some_and(|last| last.ident == "test") =>
        {
            Holds::Never
        }
        _ => Holds::Always,
    };
    attrs.iter().map(one).min().unwrap_or(Holds::Always)
}

/// The attributes, with each `cfg_attr` that can hold replaced by what it adds.
pub(super) fn expand(attrs: &[Attribute]) -> Vec<Attribute> {
    let mut expanded = Vec::new();
    for attr in attrs {
        match &attr.meta {
            Meta::List(list) if list.path.is_ident("cfg_attr") => {
                let mut parts = parts(list).into_iter();
                if parts
                    .next()
                    .is_some_and(|condition| holds(&condition) != Holds::Never)
                {
                    let added: Vec<_> = parts.map(|meta| Attribute { meta, ..*attr }).collect();
                    expanded.extend(expand(&added));
                }
            }
            _ => expanded.push(attr.clone()),
        }
    }
    expanded
}

fn holds(condition: &Meta) -> Holds {
    let name = condition.path().get_ident().map(ToString::to_string);
    match (name.as_deref(), condition) {
        (Some("test" | "doctest" | "false"), Meta::Path(_)) => Holds::Never,
        (Some("true"), Meta::Path(_)) => Holds::Always,
        (Some("all"), Meta::List(list)) => all(list),
        (Some("any"), Meta::List(list)) => {
            parts(list).iter().map(holds).max().unwrap_or(Holds::Never)
        }
        (Some("not"), Meta::List(list)) => match all(list) {
            Holds::Never => Holds::Always,
            Holds::Sometimes => Holds::Sometimes,
            Holds::Always => Holds::Never,
        },
        _ => Holds::Sometimes,
    }
}

fn all(list: &MetaList) -> Holds {
    parts(list).iter().map(holds).min().unwrap_or(Holds::Always)
}

/// The list's items. A malformed list has none: reporting it is left to the compiler.
fn parts(list: &MetaList) -> Vec<Meta> {
    let parts = list.parse_args_with(|input: syn::parse::ParseStream| {
        Punctuated::<Meta, Token![,]>::parse_terminated_with(input, part)
    });
    parts.map(Vec::from_iter).unwrap_or_default()
}

/// `true` and `false` are conditions too, but as keywords they do not parse as a `Meta`.
fn part(input: syn::parse::ParseStream) -> syn::Result<Meta> {
    if input.peek(syn::LitBool) {
        Ok(Meta::Path(input.parse::<syn::LitBool>()?.token().into()))
    } else {
        input.parse()
    }
}
