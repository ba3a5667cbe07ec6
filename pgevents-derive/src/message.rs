//! The expansion of `#[derive(PgMessage)]`.

use pgevents_migrate::parse::{MessageBinding, MessageKey};
use proc_macro2::{Span, TokenStream};
use quote::{quote, quote_spanned};
use syn::{DeriveInput, Token};

pub fn expand(input: &DeriveInput) -> syn::Result<TokenStream> {
    let MessageBinding { topic, kind, key } = MessageBinding::parse(input)?;
    let ident = &input.ident;
    let key = key.map(key_method);
    Ok(quote! {
        #[automatically_derived]
        impl ::pgevents::PgMessage for #ident {
            const TOPIC: &'static str = #topic;
            const KIND: &'static str = #kind;
            #key
        }
    })
}

/// Spanned at the field, so that a key which is not `Display` is reported there.
fn key_method(MessageKey { member, span }: MessageKey) -> TokenStream {
    // `self` is hygienic: with the field's span it would not resolve inside a `macro_rules!`.
    let this = Token![self](Span::call_site());
    let text = quote_spanned!(span=> ::std::string::ToString::to_string(&#this.#member));
    quote! {
        fn key(&#this) -> ::std::option::Option<::std::string::String> {
            ::std::option::Option::Some(#text)
        }
    }
}
