use race_runtime::race_test;

#[race_test]
fn not_async() {}

#[race_test]
async fn generic<T>(_: &race_runtime::Race, _: impl Sized) {}

#[race_test]
#[test]
async fn twice_a_test() {}

#[race_test]
#[should_panic(expect = "typo")]
async fn bad_should_panic() {}

#[race_test(flavor = "multi_thread")]
async fn a_clock_on_many_threads(_clock: race_runtime::Clock) {}

#[race_test]
struct NotAFunction;

fn main() {}
