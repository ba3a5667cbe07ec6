//! The decoder that `#[derive(PgEvent)]` generates. It follows sqlx's derive of `FromRow`.
//!
//! A struct whose `FromRow` is written by hand may lack any trait that the decoder needs. So each
//! need is a bound behind `for<>`, where a false one disables the impl and is no error.

use pgevents_migrate::parse::{ColumnRead, FieldSource, IfAbsent, RowField, Wrapper};
use proc_macro2::TokenStream;
use quote::{format_ident, quote};
use syn::Ident;

/// The pieces of the impls, gathered field by field.
#[derive(Default)]
struct Pieces {
    /// The types that sqlx decodes the columns as.
    decoded: Vec<TokenStream>,
    bounds: Vec<TokenStream>,
    descriptions: Vec<TokenStream>,
    reads: Vec<TokenStream>,
    initializers: Vec<TokenStream>,
    uses_struct_default: bool,
}

/// The decoder's impls, and the method of `PgEvent` that offers it. A flattened field needs a
/// whole row, so a struct with one has no decoder.
pub fn expand(ident: &Ident, fields: &[RowField]) -> Option<(TokenStream, TokenStream)> {
    let mut pieces = Pieces::default();
    for field in fields {
        let value = match &field.source {
            FieldSource::Flattened => return None,
            FieldSource::Skipped => pieces.default_of(field),
            FieldSource::Column(column) => pieces.read(field, column),
        };
        let name = &field.ident;
        pieces.initializers.push(quote!(#name: #value));
    }
    let (from_fields, bounded) = (pieces.fields_impl(ident), pieces.bounded_impl(ident));
    let impls = quote! {
        const _: () = {
            use ::pgevents::__private::{self as __private, sqlx as __sqlx};
            use ::pgevents::__private::{ChooseParser as _, TestFromRow as _};
            #from_fields
            #bounded
        };
    };
    let method = quote! {
        fn decoder() -> ::std::option::Option<::pgevents::__private::Decoder<Self>> {
            use ::pgevents::__private::ChooseDecoder as _;
            (&::pgevents::__private::Probe::<Self>::NEW).pgevents_decoder()
        }
    };
    Some((impls, method))
}

impl Pieces {
    fn default_of(&mut self, RowField { ty, .. }: &RowField) -> TokenStream {
        self.bounds.push(quote!(#ty: ::std::default::Default));
        quote!(::std::default::Default::default())
    }

    /// Adds the reading of a column, and returns the field's value.
    fn read(&mut self, field: &RowField, column: &ColumnRead) -> TokenStream {
        let (number, name) = (self.reads.len(), &column.name);
        let slot = format_ident!("__slot_{number}");
        let (decoded, value) =
            self.convert(field, column, quote!(__answers.value(#number, #slot)?));
        let parser = quote!((&__private::Probe::<#decoded>::NEW).pgevents_parser());
        let description = quote!(__private::Field::new::<#decoded>(#name, #parser));
        self.descriptions.push(description);
        let read = quote!(let #slot = __fields.read::<#decoded>(#number, #parser););
        self.reads.push(read);
        self.decoded.push(decoded);

        let default = match column.if_absent {
            IfAbsent::Fail => return value,
            IfAbsent::FieldDefault => self.default_of(field),
            IfAbsent::StructDefault => {
                self.uses_struct_default = true;
                let name = &field.ident;
                quote!(__default.#name)
            }
        };
        quote!(if #slot.has_no_column() { #default } else { #value })
    }

    /// The type that sqlx decodes the column as, and the field's value given one of that type.
    fn convert(
        &mut self,
        RowField { ty, .. }: &RowField,
        column: &ColumnRead,
        value: TokenStream,
    ) -> (TokenStream, TokenStream) {
        let source = column.try_from.as_ref().unwrap_or(ty);
        let json = quote!(__sqlx::types::Json<#source>);
        let (decoded, value) = match column.wrapper {
            Wrapper::None => (quote!(#source), value),
            Wrapper::Json => (json, quote!(#value.0)),
            Wrapper::NullableJson => (
                quote!(::std::option::Option<#json>),
                quote!(#value.and_then(|__json| __json.0)),
            ),
        };
        if column.try_from.is_none() {
            return (decoded, value);
        }
        let conversion = quote!(::std::convert::TryFrom<#source>);
        self.bounds.push(quote!(#ty: #conversion));
        (
            decoded,
            quote!(<#ty as #conversion>::try_from(#value).ok()?),
        )
    }

    fn fields_impl(&self, ident: &Ident) -> TokenStream {
        let Self {
            decoded,
            bounds,
            descriptions,
            reads,
            initializers,
            ..
        } = self;
        let default_bound = quote!(for<'__r> Self: ::std::default::Default,);
        let default = (default_bound, quote!(let __default = Self::default();));
        let (default_bound, default) = self.uses_struct_default.then_some(default).unzip();
        quote! {
            #[automatically_derived]
            impl __private::FromFields for #ident
            where
                #(for<'__r> #decoded: __sqlx::Decode<'__r, __sqlx::Postgres>
                    + __sqlx::Type<__sqlx::Postgres>
                    + ::std::marker::Send,)*
                #(for<'__r> #bounds,)*
                #default_bound
            {
                fn fields() -> ::std::vec::Vec<__private::Field> {
                    ::std::vec![#(#descriptions),*]
                }

                fn parse(
                    __fields: &mut __private::Fields<'_>,
                ) -> impl ::std::ops::FnOnce(&__private::Answers) -> ::std::option::Option<Self>
                    + ::std::marker::Send
                    + use<>
                {
                    #(#reads)*
                    move |__answers: &__private::Answers| {
                        #default
                        ::std::option::Option::Some(Self { #(#initializers),* })
                    }
                }
            }
        }
    }

    fn bounded_impl(&self, ident: &Ident) -> TokenStream {
        let decoded = &self.decoded;
        quote! {
            #[automatically_derived]
            impl<__R: __sqlx::Row> __private::BoundedAsDerived<__R> for #ident
            where
                &'static ::std::primitive::str: __sqlx::ColumnIndex<__R>,
                #(#decoded: __sqlx::Decode<'static, __R::Database> + __sqlx::Type<__R::Database>,)*
            {
                fn has_generic_from_row() -> ::std::primitive::bool {
                    (&__private::Probe::<(Self, __R)>::NEW).pgevents_has_from_row()
                }
            }
        }
    }
}
