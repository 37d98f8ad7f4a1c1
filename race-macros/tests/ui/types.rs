use race_runtime::Test;
use race_runtime::prelude::*;

// The attribute's own expansion is checked only under `cfg(test)`, so these are its calls.
fn main() {
    Test::<Postgres>::new("a parameter that cannot be made").run(async |race| drop(race.inject::<String>("name").await));
    Test::<Postgres>::new("a value that is no verdict").run(async |_| 1_u8);
}
