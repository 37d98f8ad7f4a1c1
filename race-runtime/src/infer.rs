//! Picks the engine for parameters whose types the attribute cannot read by name.

use std::marker::PhantomData;

use crate::{DefaultEngine, Engine, Inject, Test};

/// Stands for a test's parameters, as nested pairs.
pub struct Parameters<T>(pub PhantomData<T>);

/// A method of the type itself wins over a trait's, where its bounds hold.
impl<T: Inject<DefaultEngine>> Parameters<T> {
    /// A test on the default engine.
    pub fn test(self, name: &str) -> Test<DefaultEngine> {
        Test::new(name)
    }
}

/// The fallback for parameters that need another engine.
pub trait OtherEngine: Sized {
    /// A test on whichever engine the parameters need.
    fn test<DB: Engine>(self, name: &str) -> Test<DB> {
        Test::new(name)
    }
}

impl<T> OtherEngine for Parameters<T> {}
