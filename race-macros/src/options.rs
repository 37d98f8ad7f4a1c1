//! The attribute's options, each read into the builder calls that it stands for.

use proc_macro2::{Literal, TokenStream, TokenTree};
use quote::{quote, quote_spanned};
use syn::ext::IdentExt;
use syn::parse::{ParseStream, Parser};
use syn::punctuated::Punctuated;
use syn::{Error, Expr, Ident, LitBool, LitInt, LitStr, Path, Result, Token, parenthesized, token};

use crate::Errors;

type Reader = fn(&mut Options, &Ident, ParseStream) -> Result<()>;

/// Each option, how it is written, and what reads it.
const OPTIONS: &[(&str, &str, Reader)] = &[
    (
        "migrations",
        "migrations = \"dir\"` or `migrations = false",
        migrations,
    ),
    ("migrator", "migrator = \"crate::MIGRATOR\"", migrator),
    ("schema", "schema = \"CREATE TABLE ..\"", expression),
    ("prepare", "prepare = path::to::function", expression),
    (
        "fixtures",
        "fixtures(\"name\", ..)` or `fixtures(path = \"dir\", scripts(\"name\", ..))",
        fixtures,
    ),
    ("pool_size", "pool_size = 8", positive),
    ("timeout", "timeout = \"10s\"", timeout),
    ("flavor", "flavor = \"multi_thread\"", flavor),
    ("stress", "stress = 100", positive),
    (
        "explore",
        "explore`, `explore(all)` or `explore(preemptions = 2, schedules = 300, faults = 1, jobs = 1, reduce = false)",
        explore,
    ),
    (
        "linearizable",
        "linearizable` or `linearizable(ignore(\"table\", \"table.column\"))",
        linearizable,
    ),
    (
        "guards",
        "guards(\"FOR UPDATE\", \"from\" => \"to\")` or `guards(all)",
        guards,
    ),
    ("crate", "crate = \"name\"", runtime),
];

const REPEATABLE: [&str; 2] = ["fixtures", "guards"];
const CONFLICTS: [(&str, &str); 3] = [
    ("migrations", "migrator"),
    ("explore", "stress"),
    ("linearizable", "stress"),
];

pub struct Options {
    /// The path of `race-runtime`.
    pub runtime: TokenStream,
    pub calls: Vec<TokenStream>,
    /// The calls on `Explore`, which are written out once `runtime` is known.
    pub explore: Option<TokenStream>,
    pub multi_thread: Option<LitStr>,
    given: Vec<Ident>,
}

impl Options {
    pub fn parse(tokens: TokenStream, errors: &mut Errors) -> Self {
        let mut options = Self {
            runtime: quote!(::race_runtime),
            calls: Vec::new(),
            explore: None,
            multi_thread: None,
            given: Vec::new(),
        };
        let all = |input: ParseStream| {
            while !input.is_empty() {
                if errors.keep(options.read(input)).is_none() {
                    while !input.is_empty() && !input.peek(Token![,]) {
                        input.parse::<TokenTree>()?;
                    }
                }
                input.parse::<Option<Token![,]>>()?;
            }
            Ok(())
        };
        // What is left unread inside brackets has had its error already.
        let _ = all.parse2(tokens);
        for (first, second) in CONFLICTS {
            if let (Some(_), Some(second)) = (options.find(first), options.find(second)) {
                errors.add(
                    second,
                    format!("`{first}` and `{second}` cannot be used together"),
                );
            }
        }
        if let Some(flavor) = options.multi_thread.as_ref().filter(|_| options.explores()) {
            errors.add(
                flavor,
                "`explore` needs the current-thread runtime; remove `flavor`, or use `stress`",
            );
        }
        if options
            .find("migrations")
            .or(options.find("migrator"))
            .is_none()
        {
            options.calls.insert(0, quote!(.default_migrations()));
        }
        options
    }

    pub fn explores(&self) -> bool {
        self.explore.is_some() || self.find("linearizable").is_some()
    }

    fn find(&self, name: &str) -> Option<&Ident> {
        self.given.iter().find(|given| *given == name)
    }

    fn read(&mut self, input: ParseStream) -> Result<()> {
        let known = || {
            OPTIONS
                .iter()
                .map(|(name, ..)| format!("`{name}`"))
                .collect::<Vec<_>>()
                .join(", ")
        };
        let name = Ident::parse_any(input)
            .map_err(|error| Error::new(error.span(), format!("expected one of {}", known())))?;
        let Some((text, usage, reader)) = OPTIONS.iter().find(|(text, ..)| name == text) else {
            return Err(Error::new(
                name.span(),
                format!("unknown option `{name}`; expected one of {}", known()),
            ));
        };
        if self.find(text).is_some() && !REPEATABLE.contains(text) {
            return Err(Error::new(name.span(), format!("`{name}` is given twice")));
        }
        self.given.push(name.clone());
        let is_bare = input.is_empty() || input.peek(Token![,]);
        let read = reader(self, &name, input).and_then(|()| end(input));
        read.map_err(|error| {
            if is_bare {
                Error::new(
                    name.span(),
                    format!("`{name}` needs a value; write `{usage}`"),
                )
            } else {
                Error::new(error.span(), format!("{error}; write `{usage}`"))
            }
        })
    }
}

fn end(input: ParseStream) -> Result<()> {
    if input.is_empty() || input.peek(Token![,]) {
        Ok(())
    } else {
        Err(input.error("expected `,`"))
    }
}

fn value<T: syn::parse::Parse>(input: ParseStream) -> Result<T> {
    input.parse::<Token![=]>()?;
    input.parse()
}

/// Reads the items of a list in brackets, of which there must be at least one.
fn each(input: ParseStream, mut item: impl FnMut(ParseStream) -> Result<()>) -> Result<()> {
    let list;
    parenthesized!(list in input);
    loop {
        item(&list).and_then(|()| end(&list))?;
        if list.parse::<Option<Token![,]>>()?.is_none() || list.is_empty() {
            return Ok(());
        }
    }
}

fn migrations(options: &mut Options, _: &Ident, input: ParseStream) -> Result<()> {
    match value(input)? {
        syn::Lit::Str(dir) => options.calls.push(quote!(.migrations(#dir))),
        syn::Lit::Bool(LitBool { value: false, .. }) => {}
        other => return Err(Error::new(other.span(), "expected a folder or `false`")),
    }
    Ok(())
}

fn migrator(options: &mut Options, _: &Ident, input: ParseStream) -> Result<()> {
    let path: Path = value::<LitStr>(input)?.parse()?;
    options.calls.push(quote!(.migrator(&#path)));
    Ok(())
}

fn expression(options: &mut Options, name: &Ident, input: ParseStream) -> Result<()> {
    let expression = match value(input)? {
        Expr::Lit(literal) if name == "prepare" => {
            return Err(Error::new_spanned(
                literal,
                "expected a function, without quotes",
            ));
        }
        expression => expression,
    };
    options.calls.push(quote!(.#name(#expression)));
    Ok(())
}

fn from_one_up(input: ParseStream) -> Result<Literal> {
    let number: LitInt = value(input)?;
    let parsed = number
        .base10_parse()
        .ok()
        .filter(|n| *n > 0)
        .map(Literal::u32_unsuffixed);
    parsed.ok_or_else(|| Error::new(number.span(), "expected a whole number from 1 up"))
}

fn positive(options: &mut Options, name: &Ident, input: ParseStream) -> Result<()> {
    let number = from_one_up(input)?;
    options.calls.push(quote!(.#name(#number)));
    Ok(())
}

fn timeout(options: &mut Options, _: &Ident, input: ParseStream) -> Result<()> {
    let text: LitStr = value(input)?;
    let millis = humantime::parse_duration(&text.value())
        .ok()
        .and_then(|time| u64::try_from(time.as_millis()).ok());
    let millis = millis
        .filter(|millis| *millis > 0)
        .ok_or_else(|| Error::new(text.span(), "expected a time with a unit, from 1ms up"))?;
    let millis = Literal::u64_unsuffixed(millis);
    options
        .calls
        .push(quote!(.timeout(::core::time::Duration::from_millis(#millis))));
    Ok(())
}

fn flavor(options: &mut Options, _: &Ident, input: ParseStream) -> Result<()> {
    let flavor: LitStr = value(input)?;
    match flavor.value().as_str() {
        "current_thread" => {}
        "multi_thread" => {
            options.calls.push(quote!(.multi_thread()));
            options.multi_thread = Some(flavor);
        }
        _ => {
            return Err(Error::new(
                flavor.span(),
                "expected \"current_thread\" or \"multi_thread\"",
            ));
        }
    }
    Ok(())
}

fn runtime(options: &mut Options, _: &Ident, input: ParseStream) -> Result<()> {
    let path: Path = value::<LitStr>(input)?.parse()?;
    options.runtime = quote!(#path);
    Ok(())
}

fn fixtures(options: &mut Options, name: &Ident, input: ParseStream) -> Result<()> {
    let mut plain = Vec::<LitStr>::new();
    let mut dir = None::<LitStr>;
    let mut scripts = Vec::<LitStr>::new();
    each(input, |item| {
        if item.peek(LitStr) {
            plain.push(item.parse()?);
            return Ok(());
        }
        match item
            .parse::<Ident>()
            .map_err(|error| Error::new(error.span(), "expected a fixture's name"))?
        {
            key if key == "path" && dir.is_none() => dir = Some(value(item)?),
            key if key == "scripts" => {
                let list;
                parenthesized!(list in item);
                scripts.extend(Punctuated::<LitStr, Token![,]>::parse_terminated(&list)?);
            }
            key => {
                return Err(Error::new(
                    key.span(),
                    "expected a fixture's name, one `path` or `scripts`",
                ));
            }
        }
        Ok(())
    })?;
    if dir.is_some() == scripts.is_empty() || dir.is_some() && !plain.is_empty() {
        return Err(Error::new(
            name.span(),
            "`path` and `scripts` go together, with nothing beside them",
        ));
    }
    let dir = dir.as_ref().map(LitStr::value).unwrap_or_default();
    let in_dir = |script: &LitStr| LitStr::new(&script_path(&dir, &script.value()), script.span());
    // The call's span decides which source file the path is relative to.
    for path in plain.into_iter().chain(scripts.iter().map(in_dir)) {
        options
            .calls
            .push(quote_spanned!(path.span()=> .fixture(#path)));
    }
    Ok(())
}

/// A script with a dot in it stays as it is: only the files can tell `seed.psql` from `users.v2`.
fn script_path(dir: &str, script: &str) -> String {
    match std::path::Path::new(script).extension() {
        Some(_) => format!("{dir}/{script}"),
        None => format!("{dir}/{script}.sql"),
    }
}

fn explore(options: &mut Options, _: &Ident, input: ParseStream) -> Result<()> {
    let mut calls = TokenStream::new();
    let mut given = Vec::<Ident>::new();
    if input.peek(token::Paren) {
        each(input, |item| {
            let key: Ident = item.parse()?;
            let is_bound = |key: &Ident| key == "preemptions" || key == "schedules";
            if given.contains(&key) {
                return Err(Error::new(key.span(), format!("`{key}` is given twice")));
            } else if given
                .iter()
                .any(|other| other == "all" && is_bound(&key) || key == "all" && is_bound(other))
            {
                return Err(Error::new(
                    key.span(),
                    "`all` has no bound on preemptions or schedules",
                ));
            } else if is_bound(&key) || key == "faults" {
                let number: LitInt = value(item)?;
                let number = Literal::u32_unsuffixed(number.base10_parse()?);
                calls.extend(quote!(.#key(#number)));
            } else if key == "jobs" {
                let number = from_one_up(item)?;
                calls.extend(quote!(.jobs(#number)));
            } else if key == "reduce" {
                let on: LitBool = value(item)?;
                calls.extend(quote!(.reduce(#on)));
            } else if key != "all" {
                return Err(Error::new(key.span(), format!("unknown setting `{key}`")));
            }
            given.push(key);
            Ok(())
        })?;
    }
    options.explore = Some(if given.iter().any(|key| key == "all") {
        quote!(all() #calls)
    } else {
        quote!(default() #calls)
    });
    Ok(())
}

fn linearizable(options: &mut Options, _: &Ident, input: ParseStream) -> Result<()> {
    options.calls.push(quote!(.linearizable()));
    if !input.peek(token::Paren) {
        return Ok(());
    }
    each(input, |item| {
        let key: Ident = item.parse()?;
        if key != "ignore" {
            return Err(Error::new(key.span(), format!("unknown setting `{key}`")));
        }
        each(item, |name| {
            let name: LitStr = name.parse()?;
            options.calls.push(quote!(.ignore(#name)));
            Ok(())
        })
    })
}

fn guards(options: &mut Options, _: &Ident, input: ParseStream) -> Result<()> {
    each(input, |item| {
        if item.fork().parse::<Ident>().is_ok_and(|word| word == "all") {
            item.parse::<Ident>()?;
            options.calls.push(quote!(.guard_all()));
            return Ok(());
        }
        let text: LitStr = item.parse()?;
        if text.value().trim().is_empty() {
            return Err(Error::new(text.span(), "a guard cannot be empty"));
        }
        let replacement = item
            .parse::<Option<Token![=>]>>()?
            .map(|_| item.parse::<LitStr>())
            .transpose()?;
        options.calls.push(replacement.map_or(
            quote!(.guard(#text)),
            |to| quote!(.guard_replace(#text, #to)),
        ));
        Ok(())
    })
}
