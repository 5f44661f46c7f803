//! Stands in for `pipeline.rs` on other processors, where every digest is searched for alone.

use std::convert::Infallible;

use super::{BURST_KEYS, Extents};
use crate::Digest;
use crate::cpu::Cpu;

pub(super) struct Pipeline<'a>(&'a Infallible);

impl<'a> Pipeline<'a> {
    pub fn new(_cpu: Cpu, _extents: &'a Extents) -> Option<Self> {
        None
    }

    pub fn advance(&mut self, _burst: Option<&[Digest; BURST_KEYS]>) {
        match *self.0 {}
    }

    pub fn answers(&self) -> (u128, u128) {
        match *self.0 {}
    }
}
