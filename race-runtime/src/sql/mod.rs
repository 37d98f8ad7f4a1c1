//! SQL as tokens: finding, splitting and editing it, never inside strings or comments.

mod edits;
mod lexer;
#[cfg(feature = "postgres")]
pub(crate) mod position;
mod scan;
mod shape;
mod site;
mod split;
#[cfg(test)]
pub(crate) mod tests;

pub(crate) use edits::Edits;
pub(crate) use lexer::{Kind, Syntax, Token};
#[cfg(feature = "mysql")]
pub(crate) use scan::clause;
pub(crate) use scan::{Call, calls, find, open_bracket, reads, seek};
pub(crate) use shape::shape;
pub(crate) use site::{Fit, Sender, Site, Statement, Usage};
pub(crate) use split::statements;
