//! SQL's time follows the test's `Clock`.
