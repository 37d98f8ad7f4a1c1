//! Showing that a long exploration is getting on. libtest does not capture these lines.

use std::io::{IsTerminal, Write};
use std::time::{Duration, Instant};

use crate::report::{count, shorten};
use crate::run::Guarding;

/// On a terminal, one line is rewritten. Elsewhere, a new one is added.
const FIRST_ON_TERMINAL: Duration = Duration::from_secs(1);
const EVERY_ON_TERMINAL: Duration = Duration::from_millis(200);
const EVERY_IN_LOG: Duration = Duration::from_secs(30);
const CLEAR_LINE: &str = "\r\x1b[K";

pub(super) struct Progress {
    test: String,
    is_on_terminal: bool,
    due: Instant,
    has_line_to_clear: bool,
}

impl Progress {
    pub fn new(test: &str, guarding: &Guarding) -> Self {
        let test = match guarding {
            Guarding::Remove(guard) => format!("{test} without {guard}"),
            Guarding::Find(_) => test.into(),
        };
        let is_on_terminal = std::io::stderr().is_terminal();
        let due = Instant::now()
            + if is_on_terminal {
                FIRST_ON_TERMINAL
            } else {
                EVERY_IN_LOG
            };
        let test = shorten(&test, if is_on_terminal { 45 } else { 200 });
        Self {
            test,
            is_on_terminal,
            due,
            has_line_to_clear: false,
        }
    }

    pub fn show(&mut self, run: u64, preemptions: u32) {
        if let Some(line) = self.line(Instant::now(), run, preemptions) {
            let _ = std::io::stderr().write_all(line.as_bytes());
        }
    }

    fn line(&mut self, now: Instant, run: u64, preemptions: u32) -> Option<String> {
        if now < self.due {
            return None;
        }
        let line = format!(
            "exploring {}: run {run}, at {}",
            self.test,
            count(preemptions.into(), "preemption")
        );
        if self.is_on_terminal {
            self.due = now + EVERY_ON_TERMINAL;
            self.has_line_to_clear = true;
            Some(format!("{CLEAR_LINE}{line}"))
        } else {
            self.due = now + EVERY_IN_LOG;
            Some(format!("race-test: {line}\n"))
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if self.has_line_to_clear {
            let _ = write!(std::io::stderr(), "{CLEAR_LINE}");
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_log_gets_a_line_every_30_s() {
        let start = Instant::now();
        let mut progress = Progress {
            test: "t".into(),
            is_on_terminal: false,
            due: start + EVERY_IN_LOG,
            has_line_to_clear: false,
        };
        let lines: Vec<_> = (0..70)
            .filter_map(|s| progress.line(start + Duration::from_secs(s), s, 2))
            .collect();
        assert_eq!(
            lines,
            [30, 60].map(|run| format!("race-test: exploring t: run {run}, at 2 preemptions\n"))
        );
    }
}
