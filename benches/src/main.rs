//! Times race tests on the servers that the environment names. `race-bench <group>` prints
//! `name<TAB>ms` lines.

mod growth;
mod latency;
mod pairs;
mod verdicts;
mod workloads;

use std::time::{Duration, Instant};

fn main() {
    match std::env::args().nth(1).as_deref() {
        Some("schedule") => verdicts::schedule(),
        Some("verdicts") => verdicts::cases(),
        Some("four") => verdicts::four_actors(),
        Some("pairs-postgres") => pairs::postgres(),
        Some("pairs-mysql") => pairs::mysql(),
        Some("workloads-postgres") => workloads::postgres(),
        Some("workloads-mysql") => workloads::mysql(),
        Some("latency-postgres") => latency::postgres(),
        Some("latency-mysql") => latency::mysql(),
        Some("growth-postgres") => growth::postgres(),
        Some("growth-mysql") => growth::mysql(),
        _ => panic!(
            "name a group: schedule, verdicts, four, or pairs-, workloads-, latency- or growth-<engine>"
        ),
    }
}

fn print(name: &str, time: Duration) {
    println!("{name}\t{:.4}", time.as_secs_f64() * 1000.0);
}

fn time(work: impl FnOnce()) -> Duration {
    let start = Instant::now();
    work();
    start.elapsed()
}

fn median(mut times: Vec<Duration>) -> Duration {
    times.sort();
    times[times.len() / 2]
}

/// The median of `count` timings, after one to warm up.
fn typical(count: usize, mut work: impl FnMut()) -> Duration {
    work();
    median((0..count).map(|_| time(&mut work)).collect())
}
