//! What the server has answered when statements were prepared, in one database and one kind of session.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use crate::harness::lock;

const MAX_STATEMENTS: usize = 2000;
const MAX_STATEMENT_BYTES: usize = 16 << 10;

#[derive(Default)]
pub(crate) struct Descriptions(Mutex<BTreeMap<Vec<u8>, Arc<[u8]>>>);

#[cfg_attr(not(feature = "postgres"), expect(dead_code))]
impl Descriptions {
    pub(super) fn get(&self, request: &[u8]) -> Option<Arc<[u8]>> {
        lock(&self.0).get(request).cloned()
    }

    pub(super) fn insert(&self, request: Vec<u8>, answer: Vec<u8>) {
        let mut known = lock(&self.0);
        if known.len() < MAX_STATEMENTS && request.len() < MAX_STATEMENT_BYTES {
            known.insert(request, answer.into());
        }
    }
}
