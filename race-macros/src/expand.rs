//! Writes the `#[test]` function: the user's function unchanged, and one builder call.

use proc_macro2::{Span, TokenStream};
use quote::{quote, quote_spanned};
use syn::ext::IdentExt;
use syn::spanned::Spanned;
use syn::{Ident, ReturnType};

use crate::Errors;
use crate::function::{Function, Parameter};
use crate::options::Options;

/// Types that say which engine the test is for, and types that fit any.
const NAME_AN_ENGINE: &[&str] = &[
    "Race",
    "Pool",
    "PgPool",
    "MySqlPool",
    "PoolConnection",
    "PgPoolOptions",
    "MySqlPoolOptions",
];
const FIT_ANY: &[&str] = &["Observer", "Gate", "Stub", "Counter", "Clock"];

pub fn expand(options: TokenStream, item: TokenStream) -> TokenStream {
    let mut errors = Errors::default();
    let options = Options::parse(options, &mut errors);
    let test = match errors.keep(syn::parse2(item.clone())) {
        Some(function) => test(function, &options, &mut errors),
        None => item,
    };
    let errors = errors.0.into_iter().map(syn::Error::into_compile_error);
    quote!(#(#errors)* #test)
}

fn test(mut function: Function, options: &Options, errors: &mut Errors) -> TokenStream {
    let known_errors = errors.0.len();
    let expected = function.take_should_panic(errors).into_iter();
    function.check(errors);
    let parameters = function.parameters(errors);
    let Function {
        attributes,
        visibility,
        signature,
        body,
    } = &function;
    if errors.0.len() > known_errors {
        // The function stays, so that the editor can still see into it.
        return quote!(#[allow(dead_code, unused_variables)] #visibility #signature #body);
    }
    let clock = parameters
        .iter()
        .find(|parameter| parameter.is_one_of(&["Clock"]));
    if let Some(clock) = clock.filter(|_| options.multi_thread.is_some()) {
        errors.add(
            clock.ty,
            "a `Clock` needs the current-thread runtime; remove `flavor = \"multi_thread\"`",
        );
    }

    let name = &signature.ident;
    let runtime = &options.runtime;
    let calls = &options.calls;
    let start = start(name, &parameters, runtime);
    let clock = clock.map(|_| quote!(.clock()));
    let explore = options.explore.iter();
    // The closure's parameter must not hide the test's own function.
    let race = match parameters[..] {
        [] => "_",
        _ if name == "race" => "run",
        _ => "race",
    };
    let race = Ident::new(race, Span::mixed_site());
    let arguments = parameters
        .iter()
        .map(|Parameter { name, ty }| quote_spanned!(ty.span()=> #race.inject(#name).await));
    let run = if options.explores() {
        "run_parallel"
    } else {
        "run"
    };
    let run = match &signature.output {
        ReturnType::Default => Ident::new(run, Span::call_site()),
        ReturnType::Type(_, ty) => Ident::new(run, ty.span()),
    };
    quote! {
        #[::core::prelude::v1::test]
        #(#attributes)*
        #visibility fn #name() {
            #signature #body
            #start
                #(#calls)*
                #clock
                #(.explore(#runtime::Explore::#explore))*
                #(.should_fail(#expected))*
                .#run(async |#race| #name(#(#arguments),*).await)
        }
    }
}

/// The builder, with its engine: the one that the parameters name, or else the default.
fn start(name: &Ident, parameters: &[Parameter], runtime: &TokenStream) -> TokenStream {
    let suffix = format!("::{}", name.unraw());
    let path = quote!(::core::concat!(::core::module_path!(), #suffix));
    if parameters
        .iter()
        .any(|parameter| parameter.is_one_of(NAME_AN_ENGINE))
    {
        return quote!(#runtime::Test::new(#path));
    }
    if parameters
        .iter()
        .all(|parameter| parameter.is_one_of(FIT_ANY))
    {
        return quote!(#runtime::Test::<#runtime::DefaultEngine>::new(#path));
    }
    let types = parameters.iter().rfold(
        quote!(()),
        |rest, Parameter { ty, .. }| quote!((#ty, #rest)),
    );
    quote! {
        #[allow(unused_imports)]
        use #runtime::__private::OtherEngine as _;
        #runtime::__private::Parameters::<#types>(::core::marker::PhantomData).test(#path)
    }
}
