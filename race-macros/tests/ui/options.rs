use race_runtime::race_test;

#[race_test(timout = "1s", pool_size = 0, stress = "ten")]
async fn every_mistake_is_reported_in_one_build() {}

#[race_test(timeout = "10", flavor = "fast", migrations = true)]
async fn bad_values() {}

#[race_test(timeout, guards(), prepare = "setup")]
async fn missing_values() {}

#[race_test(stress = 2, stress = 3, explore, flavor = "multi_thread", migrations = "a", migrator = "B")]
async fn conflicts() {}

#[race_test(explore(all, schedules = 5))]
async fn a_bound_on_all() {}

#[race_test(explore(depth = 5), guards("a" => 1), guards(""))]
async fn bad_lists() {}

#[race_test(fixtures(path = "dir"), fixtures(1))]
async fn bad_fixtures() {}

fn main() {}
