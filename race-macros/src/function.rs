//! The annotated function. Only its signature is parsed: the body stays as the user's own tokens.

use proc_macro2::{TokenStream, TokenTree};
use quote::ToTokens;
use syn::ext::IdentExt;
use syn::parse::{Parse, ParseStream};
use syn::{Attribute, Expr, ExprLit, FnArg, Lit, LitStr, Meta, Pat, Signature, Type, Visibility};

use crate::Errors;

pub struct Function {
    pub attributes: Vec<Attribute>,
    pub visibility: Visibility,
    pub signature: Signature,
    pub body: TokenStream,
}

pub struct Parameter<'a> {
    /// What reports call it.
    pub name: String,
    pub ty: &'a Type,
}

impl Parse for Function {
    fn parse(input: ParseStream) -> syn::Result<Self> {
        let attributes = input.call(Attribute::parse_outer)?;
        let visibility = input.parse()?;
        let signature = input.parse().map_err(|error: syn::Error| {
            if error.to_string().contains("`fn`") {
                syn::Error::new(error.span(), "`#[race_test]` goes on an `async fn`")
            } else {
                error
            }
        })?;
        Ok(Self {
            attributes,
            visibility,
            signature,
            body: input.parse()?,
        })
    }
}

impl Function {
    pub fn check(&self, errors: &mut Errors) {
        let signature = &self.signature;
        if signature.asyncness.is_none() {
            errors.add(signature.fn_token, "a race test must be an `async fn`");
        }
        if !signature.generics.params.is_empty() {
            errors.add(
                &signature.generics,
                "a race test cannot be generic; call a generic function from it",
            );
        }
        let is_test = |attribute: &&Attribute| {
            attribute
                .path()
                .segments
                .last()
                .is_some_and(|last| last.ident == "test" || last.ident == "race_test")
        };
        for attribute in self.attributes.iter().filter(is_test) {
            errors.add(
                attribute,
                "`#[race_test]` makes this a test already; remove this attribute",
            );
        }
    }

    pub fn parameters(&self, errors: &mut Errors) -> Vec<Parameter<'_>> {
        let mut parameters = Vec::new();
        for (at, input) in self.signature.inputs.iter().enumerate() {
            let FnArg::Typed(typed) = input else {
                errors.add(input, "a race test cannot take `self`");
                continue;
            };
            if matches!(*typed.ty, Type::Reference(_) | Type::ImplTrait(_)) {
                errors.add(
                    &typed.ty,
                    "a race test's parameter must be an owned, named type, \
                     such as `Race` or `Gate`",
                );
            }
            let name = match &*typed.pat {
                Pat::Ident(binding) => binding.ident.unraw().to_string(),
                _ => format!("parameter {}", at + 1),
            };
            parameters.push(Parameter {
                name,
                ty: &typed.ty,
            });
        }
        parameters
    }

    /// Takes `#[should_panic]` off, since libtest would let a server that is down satisfy it. Gives
    /// its text.
    pub fn take_should_panic(&mut self, errors: &mut Errors) -> Option<LitStr> {
        let attribute = self
            .attributes
            .extract_if(.., |attribute| attribute.path().is_ident("should_panic"))
            .last()?;
        let pair = match &attribute.meta {
            Meta::Path(_) => return Some(LitStr::new("", proc_macro2::Span::call_site())),
            Meta::NameValue(pair) => Some(pair.clone()),
            Meta::List(list) => list
                .parse_args::<syn::MetaNameValue>()
                .ok()
                .filter(|pair| pair.path.is_ident("expected")),
        };
        let mut value = pair.map(|pair| pair.value);
        while let Some(Expr::Group(group)) = value {
            value = Some(*group.expr);
        }
        let Some(Expr::Lit(ExprLit {
            lit: Lit::Str(text),
            ..
        })) = value
        else {
            errors.add(
                &attribute,
                "write `#[should_panic]` or `#[should_panic(expected = \"text\")]`",
            );
            return None;
        };
        Some(text)
    }
}

impl Parameter<'_> {
    /// Whether the type is written as one of `names`, with any path before it and any arguments
    /// after.
    pub fn is_one_of(&self, names: &[&str]) -> bool {
        last_name(self.ty.to_token_stream()).is_some_and(|last| names.contains(&last.as_str()))
    }
}

fn last_name(tokens: TokenStream) -> Option<String> {
    match tokens
        .into_iter()
        .take_while(|token| !matches!(token, TokenTree::Punct(mark) if mark.as_char() == '<'))
        .last()?
    {
        TokenTree::Group(group) if group.delimiter() == proc_macro2::Delimiter::None => {
            last_name(group.stream())
        }
        last => Some(last.to_string()),
    }
}
