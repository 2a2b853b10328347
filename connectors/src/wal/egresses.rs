//! Matches the egresses of this run to those for which an earlier run left records.
//!
//! An egress that the user named is identified by its name. Any other egress gets its name from its position
//! in the configuration, which may change, so it is identified by its destination.

use serde::{Deserialize, Serialize};

/// The facts by which a log recognises an egress in a later run.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Identity {
    /// The egress's name in reports.
    pub name: String,
    /// Whether the user gave the name.
    pub is_named: bool,
    /// Text that is equal for two egresses if they send a record to the same place, or `None` if the place is
    /// not known.
    pub destination: Option<String>,
}

/// Makes the identity of an egress that is recognised by its name alone.
impl From<&str> for Identity {
    fn from(name: &str) -> Self {
        Self { name: name.into(), is_named: true, destination: None }
    }
}

/// The stored form of an [`Identity`], apart from its name.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct StoredDestination {
    named: bool,
    to: Option<String>,
}

/// The egresses of one run, in the order of the bits that stand for them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct EgressList {
    /// The names of the egresses.
    #[serde(rename = "egresses")]
    pub names: Vec<String>,
    /// `None` for a run that wrote format version 1.
    destinations: Option<Vec<StoredDestination>>,
}

/// Returns the sink type in the default name of an egress: `jsonl` for `jsonl-2`.
fn stem(name: &str) -> &str {
    name.rsplit_once('-').filter(|(_, number)| number.parse::<u32>().is_ok()).map_or(name, |(stem, _)| stem)
}

impl EgressList {
    pub(super) fn of(egresses: Vec<Identity>) -> Self {
        let split = |Identity { name, is_named, destination }| {
            (name, StoredDestination { named: is_named, to: destination })
        };
        let (names, destinations) = egresses.into_iter().map(split).unzip();
        Self { names, destinations: Some(destinations) }
    }

    pub(super) fn has_len(&self, len: usize) -> bool {
        self.names.len() == len && self.destinations.as_ref().is_none_or(|list| list.len() == len)
    }

    /// Whether the user named the egress, or `None` if the log does not say.
    fn is_named(&self, egress: usize) -> Option<bool> {
        Some(self.destinations.as_ref()?[egress].named)
    }

    fn destination(&self, egress: usize) -> Option<&str> {
        self.destinations.as_ref()?[egress].to.as_deref()
    }

    /// Whether another egress may have a default name with the same sink type.
    fn has_sibling(&self, egress: usize) -> bool {
        let name = stem(&self.names[egress]);
        (0..self.names.len()).any(|other| {
            other != egress && self.is_named(other) != Some(true) && stem(&self.names[other]) == name
        })
    }

    /// What to call an egress in a message.
    pub(super) fn label(&self, egress: usize) -> String {
        let name = &self.names[egress];
        match self.destination(egress).filter(|_| self.is_named(egress) == Some(false)) {
            Some(destination) => format!("{name} ({destination})"),
            None => name.clone(),
        }
    }

    pub(super) fn labels(&self) -> impl Iterator<Item = String> {
        (0..self.names.len()).map(|egress| self.label(egress))
    }

    /// For each egress of `current`, returns the index in this list of the egress whose records it gets. `owed`
    /// says which egresses of this list have records left. The error is the index of an *orphan*: an egress
    /// that has records left and no match in `current`.
    pub(super) fn match_to(&self, owed: &[bool], current: &Self) -> Result<Vec<Option<usize>>, usize> {
        let same_name = |old: usize, new: usize| self.names[old] == current.names[new];
        let given_name = |old, new| same_name(old, new) && current.is_named(new) == Some(true);
        let same_place =
            |old, new| self.destination(old).is_some() && self.destination(old) == current.destination(new);
        let unnamed = |old| self.is_named(old) == Some(false);
        // The strongest rule comes first. Each rule pairs the egresses that the earlier rules have left over.
        let rules: [&dyn Fn(usize, usize) -> bool; 5] = [
            &|old, new| !unnamed(old) && given_name(old, new),
            &|old, new| same_name(old, new) && same_place(old, new),
            &|old, new| unnamed(old) && same_place(old, new),
            // The user has said where the records of an unnamed egress go.
            &given_name,
            // Version 1 stores only names. The name of the only egress of a type did not depend on its
            // position.
            &|old, new| {
                let is_alone = !self.has_sibling(old) && !current.has_sibling(new);
                self.destinations.is_none() && same_name(old, new) && is_alone
            },
        ];
        let mut logged_as = vec![None; current.names.len()];
        let mut orphans = Vec::from_iter((0..owed.len()).filter(|&old| owed[old]));
        for rule in rules {
            orphans.retain(|&old| {
                let found = (0..logged_as.len()).find(|&new| logged_as[new].is_none() && rule(old, new));
                if let Some(new) = found {
                    logged_as[new] = Some(old);
                }
                found.is_none()
            });
        }
        orphans.first().map_or(Ok(logged_as), |&orphan| Err(orphan))
    }

    /// Explains why [`Self::match_to`] found no match for an egress, and what the user can do.
    pub(super) fn explain_orphan(&self, egress: usize) -> String {
        let name = &self.names[egress];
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
