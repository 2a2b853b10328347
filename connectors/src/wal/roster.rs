//! Which egress of this run gets the records that an earlier run left for one of its own.
//!
//! An egress that the user named is known by its name. The name of any other comes from its place
//! in the configuration, which may change, so it is known by its destination.

use serde::{Deserialize, Serialize};

/// What a log knows an egress by.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Identity {
    /// What reports call it.
    pub name: String,
    /// Whether the user gave the name.
    pub is_named: bool,
    /// Text that is equal for egresses that send a record to the same place. None if that is not known.
    pub destination: Option<String>,
}

/// An egress that is known by its name alone.
impl From<&str> for Identity {
    fn from(name: &str) -> Self {
        Self { name: name.into(), is_named: true, destination: None }
    }
}

/// The stored form of an [`Identity`], apart from its name.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Destination {
    named: bool,
    to: Option<String>,
}

/// The egresses of one run, in the order of the bits that stand for them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Roster {
    /// Their names.
    pub egresses: Vec<String>,
    /// None for a run of format version 1.
    destinations: Option<Vec<Destination>>,
}

/// The type that an egress with no name is called after: `jsonl` for `jsonl-2`.
fn stem(name: &str) -> &str {
    name.rsplit_once('-').filter(|(_, number)| number.parse::<u32>().is_ok()).map_or(name, |(stem, _)| stem)
}

impl Roster {
    pub(super) fn of(egresses: Vec<Identity>) -> Self {
        let split = |Identity { name, is_named, destination }| {
            (name, Destination { named: is_named, to: destination })
        };
        let (egresses, destinations) = egresses.into_iter().map(split).unzip();
        Self { egresses, destinations: Some(destinations) }
    }

    pub(super) fn has_len(&self, len: usize) -> bool {
        self.egresses.len() == len && self.destinations.as_ref().is_none_or(|list| list.len() == len)
    }

    /// None if the log does not say.
    fn is_named(&self, egress: usize) -> Option<bool> {
        Some(self.destinations.as_ref()?[egress].named)
    }

    fn destination(&self, egress: usize) -> Option<&str> {
        self.destinations.as_ref()?[egress].to.as_deref()
    }

    /// Whether another egress may have been called after the same type.
    fn has_sibling(&self, egress: usize) -> bool {
        let name = stem(&self.egresses[egress]);
        (0..self.egresses.len()).any(|other| {
            other != egress && self.is_named(other) != Some(true) && stem(&self.egresses[other]) == name
        })
    }

    /// What to call an egress in a message.
    pub(super) fn label(&self, egress: usize) -> String {
        let name = &self.egresses[egress];
        match self.destination(egress).filter(|_| self.is_named(egress) == Some(false)) {
            Some(destination) => format!("{name} ({destination})"),
            None => name.clone(),
        }
    }

    pub(super) fn labels(&self) -> impl Iterator<Item = String> {
        (0..self.egresses.len()).map(|egress| self.label(egress))
    }

    /// For each egress of `today`, the one of this roster whose records it gets. `owed` says which
    /// have any left. The error is one of those for which there is no egress today.
    pub(super) fn places(&self, owed: &[bool], today: &Self) -> Result<Vec<Option<usize>>, usize> {
        let same_name = |old: usize, new: usize| self.egresses[old] == today.egresses[new];
        let given_name = |old, new| same_name(old, new) && today.is_named(new) == Some(true);
        let same_place =
            |old, new| self.destination(old).is_some() && self.destination(old) == today.destination(new);
        let unnamed = |old| self.is_named(old) == Some(false);
        // In the order of their strength. Each pairs what those before it have left.
        let rules: [&dyn Fn(usize, usize) -> bool; 5] = [
            &|old, new| !unnamed(old) && given_name(old, new),
            &|old, new| same_name(old, new) && same_place(old, new),
            &|old, new| unnamed(old) && same_place(old, new),
            // The user has said where the records of an unnamed egress go.
            &given_name,
            // Version 1 has only names. That of a type's one egress did not depend on its place.
            &|old, new| {
                let is_alone = !self.has_sibling(old) && !today.has_sibling(new);
                self.destinations.is_none() && same_name(old, new) && is_alone
            },
        ];
        let mut places = vec![None; today.egresses.len()];
        let mut orphans = Vec::from_iter((0..owed.len()).filter(|&old| owed[old]));
        for rule in rules {
            orphans.retain(|&old| {
                let found = (0..places.len()).find(|&new| places[new].is_none() && rule(old, new));
                found.map(|new| places[new] = Some(old)).is_none()
            });
        }
        orphans.first().map_or(Ok(places), |&orphan| Err(orphan))
    }

    /// Why [`Self::places`] found no egress for this one's records, and what to do.
    pub(super) fn explain_orphan(&self, egress: usize) -> String {
        let name = &self.egresses[egress];
        let cause = match (self.is_named(egress), self.destination(egress)) {
            (Some(true), _) => format!("egress {name:?}, which is no longer configured"),
            (Some(false), Some(destination)) => {
                format!(
                    "an unnamed egress with `{destination}`, and no egress with that destination is left for them"
                )
            }
            (Some(false), None) => {
                format!(
                    "egress {name:?}, one of several host sinks or routers with no name, which it cannot tell apart"
                )
            }
            (None, _) => format!(
                "egress {name:?}, and cannot tell which egress that is: a log of version 1 has no destinations, and \
                 unnamed egresses of one type are numbered in the order that they had when it was written"
            ),
        };
        format!(
            "{cause}; set `name: {name}` on the egress that is to get them, and open the pipeline or run \
             `millpond wal drain`; to discard them, give that egress `type: drop`"
        )
    }
}
