//! What bad input expands to: its error and an empty impl, so that one mistake is one error
//! rather than one at every use of the type.

use proc_macro2::TokenStream;
use quote::quote;
use syn::{DeriveInput, Error, parse_quote};

pub fn event(input: &DeriveInput, error: &Error) -> TokenStream {
    let supertraits = quote!(::sqlx::FromRow<'__stub, ::sqlx::postgres::PgRow>);
    let items = quote! {
        const STREAM: &'static str = "";
        const SCHEMA: &'static str = "";
        const TABLE: &'static str = "";
        const TRIGGER_SQL: &'static str = "";
        const DEFINITION: &'static str = "";
        const COLUMNS: &'static [::pgevents::__private::Column] = &[];
    };
    stub(input, error, quote!(PgEvent), supertraits, items)
}

pub fn message(input: &DeriveInput, error: &Error) -> TokenStream {
    let supertraits = quote!(::serde::Serialize + ::serde::de::DeserializeOwned);
    let items = quote! {
        const TOPIC: &'static str = "";
        const KIND: &'static str = "";
    };
    stub(input, error, quote!(PgMessage), supertraits, items)
}

fn stub(
    input: &DeriveInput,
    error: &Error,
    name: TokenStream,
    supertraits: TokenStream,
    items: TokenStream,
) -> TokenStream {
    let error = error.to_compile_error();
    let ident = &input.ident;
    let mut generics = input.generics.clone();
    // The type may lack the supertraits. Behind `for<>`, a false bound is not itself an error.
    generics.make_where_clause().predicates.push(parse_quote! {
        for<'__stub> Self: #supertraits + ::std::marker::Send + ::std::marker::Sync + 'static
    });
    let (impl_generics, type_generics, where_clause) = generics.split_for_impl();
    quote! {
        #error

        #[automatically_derived]
        impl #impl_generics ::pgevents::#name for #ident #type_generics #where_clause {
            #items
        }
    }
}
