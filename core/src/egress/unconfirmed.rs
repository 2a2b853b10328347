//! The flushes that a sink has been given, by the numbers of their tickets.
//!
//! ```text
//!  add ──► in doubt ── confirm ──► confirmed ─── take_rows ───► acks run ── remove
//!           │    ▲                 (its rejected rows wait
//!           └────┘ reissue          for error_output)
//! ```

use std::collections::BTreeMap;
use std::mem::take;

use super::age::PublishTime;
use crate::ack::Share;

struct GivenFlush {
    cut: u64,
    /// The number of rows in doubt: all rows until the sink confirms, then the rows that wait for
    /// `error_output`, and then none.
    rows: u64,
    shares: Vec<Share>,
    confirmed: bool,
    published: Option<PublishTime>,
}

/// The result of a sink's confirmation.
pub(super) enum Confirmation {
    /// The ticket is not listed: the egress has ended, or the write is being tried again.
    Void,
    /// The sink rejected or discarded more rows than the flush had.
    TooManyRows,
    Taken {
        delivered: u64,
        cut: u64,
    },
}

#[derive(Default)]
pub(super) struct Unconfirmed {
    flushes: BTreeMap<u64, GivenFlush>,
    last_ticket: u64,
    /// The first ticket that the sink dropped without settling it.
    dropped_ticket: Option<u64>,
}

impl Unconfirmed {
    pub(super) fn len(&self) -> usize {
        self.flushes.len()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.flushes.is_empty()
    }

    pub(super) fn has(&self, ticket: u64) -> bool {
        self.flushes.contains_key(&ticket)
    }

    pub(super) fn rows_in_doubt(&self) -> u64 {
        self.flushes.values().map(|given| given.rows).sum()
    }

    /// When the oldest row in doubt was published.
    pub(super) fn oldest(&self) -> Option<PublishTime> {
        self.flushes.values().filter(|given| given.rows > 0).filter_map(|given| given.published).min()
    }

    /// The first cut that is not confirmed, or whose acks have not all run.
    pub(super) fn first_cut(&self) -> Option<u64> {
        self.flushes.values().next().map(|given| given.cut)
    }

    pub(super) fn first_cut_in_doubt(&self) -> Option<u64> {
        self.flushes.values().find(|given| given.rows > 0).map(|given| given.cut)
    }

    pub(super) fn waits_for_sink(&self) -> bool {
        self.flushes.values().any(|given| !given.confirmed)
    }

    pub(super) fn waits_for_error_output(&self) -> bool {
        self.flushes.values().any(|given| given.confirmed && given.rows > 0)
    }

    pub(super) fn has_dropped_ticket(&self) -> bool {
        self.dropped_ticket.is_some()
    }

    /// Adds a flush of a cut, and returns its ticket.
    pub(super) fn add(
        &mut self,
        cut: u64,
        rows: u64,
        shares: Vec<Share>,
        published: Option<PublishTime>,
    ) -> u64 {
        self.last_ticket += 1;
        self.flushes.insert(self.last_ticket, GivenFlush { cut, rows, shares, confirmed: false, published });
        self.last_ticket
    }

    /// Voids the ticket of a write that will be retried, and returns a new ticket. Returns `None` if the sink
    /// has already confirmed the flush.
    pub(super) fn reissue(&mut self, ticket: u64) -> Option<u64> {
        self.flushes.get(&ticket).filter(|given| !given.confirmed)?;
        let GivenFlush { cut, rows, shares, published, .. } = self.flushes.remove(&ticket)?;
        self.dropped_ticket.take_if(|dropped| *dropped == ticket);
        Some(self.add(cut, rows, shares, published))
    }

    /// Notes that the sink dropped a ticket. Returns false if the ticket was already void.
    pub(super) fn drop_ticket(&mut self, ticket: u64) -> bool {
        if self.has(ticket) {
            self.dropped_ticket = Some(self.dropped_ticket.map_or(ticket, |other| other.min(ticket)));
        }
        self.has(ticket)
    }

    /// Confirms a flush. Afterwards only its `rejected` rows are in doubt.
    pub(super) fn confirm(&mut self, ticket: u64, discarded: u64, rejected: u64) -> Confirmation {
        let Some(given) = self.flushes.get_mut(&ticket) else { return Confirmation::Void };
        let Some(delivered) = given.rows.checked_sub(discarded.saturating_add(rejected)) else {
            return Confirmation::TooManyRows;
        };
        (given.rows, given.confirmed) = (rejected, true);
        Confirmation::Taken { delivered, cut: given.cut }
    }

    /// Ends the doubt about a flush's rows, because `error_output` has confirmed them or they are dropped.
    /// Returns their number.
    pub(super) fn take_rows(&mut self, ticket: u64) -> u64 {
        self.flushes.get_mut(&ticket).map_or(0, |given| {
            given.confirmed = true;
            take(&mut given.rows)
        })
    }

    /// Takes a flush's acks. The caller must commit them, and then call [`Self::remove`].
    pub(super) fn take_acks(&mut self, ticket: u64) -> Vec<Share> {
        self.flushes.get_mut(&ticket).map(|given| take(&mut given.shares)).unwrap_or_default()
    }

    pub(super) fn remove(&mut self, ticket: u64) {
        let given = self.flushes.remove(&ticket);
        debug_assert!(given.is_none_or(|given| given.rows == 0), "a flush leaves with no row in doubt");
    }

    /// Removes the flushes that have rows in doubt. Returns the number of those rows, and the acks that the
    /// caller must abort. The other flushes are having their acks committed, and are removed after that.
    pub(super) fn abandon(&mut self) -> (u64, Vec<Share>) {
        let (rows, mut shares) = (self.rows_in_doubt(), Vec::new());
        self.dropped_ticket = None;
        self.flushes.retain(|_, given| {
            shares.append(&mut given.shares);
            given.rows == 0
        });
        (rows, shares)
    }
}
