//! The expansion of `#[derive(PgEvent)]`.

use pgevents_migrate::parse::{Column, Decoded, EventBinding};
use proc_macro2::TokenStream;
use quote::{quote, quote_spanned};
use syn::DeriveInput;

use crate::decoder;

pub fn expand(input: &DeriveInput) -> syn::Result<TokenStream> {
    let binding = EventBinding::parse(input)?;
    let ident = &input.ident;
    let stream = &binding.definition.stream;
    let schema = &binding.definition.schema;
    let table = &binding.definition.table;
    let trigger_sql = binding.definition.trigger_sql();
    let json = binding.definition.to_json();
    let columns = binding.columns.iter().map(column);
    let (decoder_impls, decoder_method) = decoder::expand(ident, &binding.fields).unzip();
    Ok(quote! {
        #decoder_impls

        #[automatically_derived]
        impl ::pgevents::PgEvent for #ident {
            const STREAM: &'static str = #stream;
            const SCHEMA: &'static str = #schema;
            const TABLE: &'static str = #table;
            const TRIGGER_SQL: &'static str = #trigger_sql;
            const DEFINITION: &'static str = #json;
            const COLUMNS: &'static [::pgevents::__private::Column] = &[#(#columns),*];
            #decoder_method
        }
    })
}

/// Spanned at the field, so that a type which sqlx cannot decode is reported there.
fn column(column: &Column) -> TokenStream {
    let name = &column.name;
    let constructor = match &column.decoded {
        Decoded::Type(ty) => quote!(typed::<#ty>),
        Decoded::Json => quote!(typed::<::pgevents::__private::sqlx::types::JsonValue>),
        Decoded::Flattened => quote!(untyped),
    };
    quote_spanned!(column.span=> ::pgevents::__private::Column::#constructor(#name))
}
