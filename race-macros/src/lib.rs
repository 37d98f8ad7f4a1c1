//! The `#[race_test]` attribute. Use it through `race-runtime`, which has all the behaviour.

mod expand;
mod function;
mod options;
#[cfg(test)]
mod tests;

use proc_macro::TokenStream;

/// Turns an `async fn` into a race test on a clean database of its own.
///
/// Each parameter is made by its type and named after the parameter; see `Inject`. The function
/// returns `()` or a `Result<(), E>`. `#[should_panic]` beside it passes only on the test's own
/// failure.
///
/// | option | meaning |
/// |---|---|
/// | `migrations = "dir"` or `false` | read at run time; by default `./migrations` if it exists |
/// | `migrator = "PATH"` | a static `sqlx::migrate::Migrator` |
/// | `schema = EXPR` | SQL to run after the migrations |
/// | `prepare = path` | an `async fn(Race)` to run after that, once for each database |
/// | `fixtures(..)` | SQL files to run last, as for `#[sqlx::test]` |
/// | `pool_size = N` | the most connections in each pool; 8 by default |
/// | `timeout = "10s"` | the ceiling on one run of the body |
/// | `flavor = "multi_thread"` | the runtime for what the application spawns |
/// | `stress = N` | run N times, with jitter |
/// | `explore`, `explore(all)` | run once for each order |
/// | `explore(preemptions = N, schedules = N, faults = N, reduce = false)` | the same, with other bounds |
/// | `explore(jobs = N)` | the same, on N threads |
/// | `linearizable`, `linearizable(ignore("table", "table.column"))` | explore; each order must end as some serial order does |
/// | `guards("..", "from" => "to")` | the test must fail without each, at each of its sites |
/// | `guards(all)` | the same for each protection that the application met |
/// | `crate = "path"` | for a renamed dependency |
#[proc_macro_attribute]
pub fn race_test(options: TokenStream, item: TokenStream) -> TokenStream {
    expand::expand(options.into(), item.into()).into()
}

/// Collects mistakes, so that one build reports them all.
#[derive(Default)]
struct Errors(Vec<syn::Error>);

impl Errors {
    fn add(&mut self, tokens: impl quote::ToTokens, message: impl std::fmt::Display) {
        self.0.push(syn::Error::new_spanned(tokens, message));
    }

    fn keep<T>(&mut self, result: syn::Result<T>) -> Option<T> {
        result.map_err(|error| self.0.push(error)).ok()
    }
}
