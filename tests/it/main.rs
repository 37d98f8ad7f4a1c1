//! The library's tests against real servers. Those in `both` run on each engine from one body of code.

mod support;

mod mysql;
mod postgres;
