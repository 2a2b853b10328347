//! The phases of an egress's life.
//!
//! ```text
//!  Open ── drain ──► Draining ── close ──► Closed
//!    └───── abandon ─────┴───────────────► Abandoned
//! ```
//!
//! Once the egress is closed or abandoned, it counts only records that a publisher had already been allowed
//! to write.

use std::time::Duration;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) enum Phase {
    #[default]
    Open,
    Draining,
    /// The sink has confirmed everything, and has been closed.
    Closed,
    /// The sink failed, or was given up.
    Abandoned {
        at: Duration,
        /// The first cut that will never be confirmed.
        first_cut: u64,
    },
}

impl Phase {
    pub(super) fn has_ended(self) -> bool {
        !matches!(self, Self::Open | Self::Draining)
    }

    pub(super) fn abandoned_at(self) -> Option<Duration> {
        if let Self::Abandoned { at, .. } = self { Some(at) } else { None }
    }

    /// Whether one of the first `cuts` cuts will never be confirmed.
    pub(super) fn has_abandoned_any_of(self, cuts: u64) -> bool {
        matches!(self, Self::Abandoned { first_cut, .. } if first_cut < cuts)
    }

    pub(super) fn drain(&mut self) {
        debug_assert_eq!(*self, Self::Open);
        *self = Self::Draining;
    }

    pub(super) fn close(&mut self) {
        debug_assert_eq!(*self, Self::Draining);
        *self = Self::Closed;
    }

    pub(super) fn abandon(&mut self, at: Duration, first_cut: u64) {
        debug_assert!(!self.has_ended());
        *self = Self::Abandoned { at, first_cut };
    }
}
