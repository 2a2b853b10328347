//! The `Row` derive of Millpond. Use it through the `millpond` crate.

use proc_macro2::TokenStream;
use quote::{quote, quote_spanned};
use syn::ext::IdentExt;
use syn::spanned::Spanned;
use syn::{
    Attribute, Data, DataEnum, DataStruct, DeriveInput, Error, Ident, LitStr, Result, parse_macro_input,
};

/// Makes a struct with named fields publishable, with a column for each field. Such a struct may also be
/// a field of another. So may an enum whose variants have no fields, and its column has their names.
#[proc_macro_derive(Row, attributes(row))]
pub fn derive_row(input: proc_macro::TokenStream) -> proc_macro::TokenStream {
    let input: DeriveInput = parse_macro_input!(input);
    let expanded = match &input.data {
        Data::Struct(data) => expand_struct(&input, data),
        Data::Enum(data) => expand_enum(&input, data),
        Data::Union(_) => Err(Error::new_spanned(&input.ident, "a union cannot be a row")),
    };
    expanded.unwrap_or_else(Error::into_compile_error).into()
}

fn expand_struct(input: &DeriveInput, data: &DataStruct) -> Result<TokenStream> {
    let (mut names, mut types, mut cells) = (Vec::new(), Vec::new(), Vec::new());
    for field in &data.fields {
        let ident =
            field.ident.as_ref().ok_or_else(|| Error::new_spanned(field, "a row's fields need names"))?;
        let (Some(name), ty) = (name_of(ident, &field.attrs)?, &field.ty) else { continue };
        names.push(name);
        types.push(quote_spanned!(ty.span()=> <#ty as ::millpond::__derive::Column>::Cell<'__row>));
        cells.push(quote_spanned!(ty.span()=> <#ty as ::millpond::__derive::Column>::cell(&self.#ident)));
    }
    if names.is_empty() {
        return Err(Error::new_spanned(&input.ident, "a row needs at least one field"));
    }
    let types = paired(&types, &|left, right| quote!(::millpond::__derive::Pair<#left, #right>));
    let cells = paired(&cells, &|left, right| quote!(::millpond::__derive::Pair(#left, #right)));
    let ident = &input.ident;
    let (parameters, arguments, bounds) = input.generics.split_for_impl();
    let column = column(
        input,
        quote!(::millpond::__derive::StructCell<'__row, Self>),
        quote!(::millpond::__derive::StructCell(::millpond::__derive::Row::cells(self))),
    );
    Ok(quote! {
        impl #parameters ::millpond::__derive::Row for #ident #arguments #bounds {
            const NAMES: &'static [&'static str] = &[#(#names),*];
            type Cells<'__row> = #types where Self: '__row;

            #[inline]
            fn cells(&self) -> Self::Cells<'_> {
                #cells
            }
        }
        #column
    })
}

fn expand_enum(input: &DeriveInput, data: &DataEnum) -> Result<TokenStream> {
    let (mut names, mut arms) = (Vec::new(), Vec::new());
    for (index, variant) in (0u32..).zip(&data.variants) {
        let ident = &variant.ident;
        if !variant.fields.is_empty() {
            return Err(Error::new_spanned(variant, "a variant with fields cannot be in a column"));
        }
        let name = name_of(ident, &variant.attrs)?;
        names.push(name.ok_or_else(|| Error::new_spanned(variant, "a variant cannot be skipped"))?);
        arms.push(quote!(Self::#ident { .. } => #index));
    }
    let ident = &input.ident;
    let (parameters, arguments, bounds) = input.generics.split_for_impl();
    let column = column(
        input,
        quote!(::millpond::__derive::Variant<Self>),
        quote!(::millpond::__derive::Variant(match *self { #(#arms),* }, ::core::marker::PhantomData)),
    );
    Ok(quote! {
        impl #parameters ::millpond::__derive::Variants for #ident #arguments #bounds {
            const NAMES: &'static [&'static str] = &[#(#names),*];
        }
        #column
    })
}

/// Implements the traits that let the type be a field or a list item. `cell` is its cell's type, and `lend`
/// is the expression that makes the cell.
fn column(input: &DeriveInput, cell: TokenStream, lend: TokenStream) -> TokenStream {
    let ident = &input.ident;
    let (parameters, arguments, bounds) = input.generics.split_for_impl();
    quote! {
        impl #parameters ::millpond::__derive::Column for #ident #arguments #bounds {
            type Cell<'__row> = #cell where Self: '__row;

            #[inline]
            fn cell(&self) -> Self::Cell<'_> {
                #lend
            }
        }
        impl #parameters ::millpond::__derive::Item for #ident #arguments #bounds {}
    }
}

/// The name of a field or a variant in its column, or none if it is skipped.
fn name_of(ident: &Ident, attributes: &[Attribute]) -> Result<Option<String>> {
    let (mut name, mut skip) = (ident.unraw().to_string(), false);
    for attribute in attributes.iter().filter(|attribute| attribute.path().is_ident("row")) {
        attribute.parse_nested_meta(|meta| {
            if meta.path.is_ident("skip") {
                skip = true;
            } else if meta.path.is_ident("rename") {
                name = meta.value()?.parse::<LitStr>()?.value();
            } else {
                return Err(meta.error("expected `rename = \"name\"` or `skip`"));
            }
            Ok(())
        })?;
    }
    Ok((!skip).then_some(name))
}

/// Joins `items` into a balanced tree of pairs, so that a wide struct stays far below the compiler's
/// recursion limit.
fn paired(items: &[TokenStream], pair: &dyn Fn(TokenStream, TokenStream) -> TokenStream) -> TokenStream {
    if let [item] = items {
        return item.clone();
    }
    let (left, right) = items.split_at(items.len() / 2);
    pair(paired(left, pair), paired(right, pair))
}
