//! The library's tests against real servers. Those in `both` run on each engine from one body of
//! code.

mod support;

mod attribute;
mod mysql;
mod pages;
mod point;
mod postgres;
mod servers;
