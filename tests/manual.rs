//! Runs the samples in the manual as doctests.

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
#[doc = include_str!("../docs/writing.md")]
#[doc = include_str!("../docs/pairs.md")]
#[doc = include_str!("../docs/recipes.md")]
#[doc = include_str!("../docs/drivers.md")]
#[doc = include_str!("../docs/exploring.md")]
#[doc = include_str!("../docs/faults.md")]
#[doc = include_str!("../docs/moving.md")]
#[doc = include_str!("../docs/reports.md")]
#[doc = include_str!("../docs/time.md")]
mod samples {}
