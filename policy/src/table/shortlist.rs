//! Finds the few rules that could be about a tool from how its name begins, so that building a table does
//! not try every rule on every tool.

use std::collections::{BTreeSet, HashMap};

use super::standing::RuleId;
use crate::bundle::Bundle;

#[derive(Default)]
pub(super) struct Shortlist<'a> {
    /// By what a pattern's matches must begin with.
    by_head: HashMap<&'a [u8], Vec<RuleId>>,
    lengths: BTreeSet<usize>,
}

impl<'a> Shortlist<'a> {
    pub fn new(bundle: &'a Bundle, server: &str, rules: &[RuleId]) -> Self {
        let mut shortlist = Self::default();
        for id in rules {
            let selectors = id.get(bundle).1.any_of.iter().filter(|selector| selector.server.matches(server));
            for pattern in selectors.flat_map(|selector| &selector.items.tools) {
                shortlist.by_head.entry(pattern.head().as_bytes()).or_default().push(*id);
                shortlist.lengths.insert(pattern.head().len());
            }
        }
        shortlist
    }

    /// Every rule that covers the tool is among these, and they are in the bundle's order.
    pub fn of(&self, tool: &str) -> Vec<RuleId> {
        let heads = self.lengths.range(..=tool.len()).map(|length| &tool.as_bytes()[..*length]);
        let mut rules: Vec<_> = heads.filter_map(|head| self.by_head.get(head)).flatten().copied().collect();
        rules.sort_unstable();
        rules.dedup();
        rules
    }
}
