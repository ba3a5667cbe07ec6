//! Tells whether a macro, which cannot be expanded here, may hide a struct.

use proc_macro2::{TokenStream, TokenTree};

use super::derives::PG_EVENT;

/// What in a macro's tokens the search would have read, had it been outside the macro.
pub(super) fn hidden(tokens: TokenStream) -> Option<&'static str> {
    use TokenTree::{Group, Ident, Punct};

    let tokens: Vec<_> = tokens.into_iter().collect();
    (0..tokens.len()).find_map(|start| match &tokens[start..] {
        [Ident(derive), Group(list), ..] if derive == "derive" => {
            let mut list = list.stream().into_iter();
            let found = list.any(|token| matches!(token, Ident(name) if name == PG_EVENT));
            found.then_some("a `PgEvent` struct")
        }
        [Ident(keyword), Ident(_), Punct(end), ..] if keyword == "mod" && end.as_char() == ';' => {
            Some("a module")
        }
        [Group(group), ..] => hidden(group.stream()),
        _ => None,
    })
}
