//! Labels: the truth about what a simulation changed, for judging a program that must not see it.

use super::envelope::stamp_fields;
use super::simulation::Simulation;
use crate::column::cells::{Maybe, Pair, Span, describe_cells, lend};
use crate::column::row::Column;
use crate::route::LABELS_TABLE;
use crate::{Json, Result};

type JsonCell<'a> = Span<'a, 2>;
/// `sim_ts` and `timestamp`, `path` and `old`, and `new` and `label`.
type LabelRow<'a> =
    Pair<Pair<f64, i64>, Pair<Pair<Maybe<Span<'a, 0>>, JsonCell<'a>>, Pair<JsonCell<'a>, JsonCell<'a>>>>;

impl Simulation {
    /// Publishes a label, now, to the table `labels`. It says that the setting at `path` has changed from
    /// `old` to `new`, and `label` says why. A value that there is none of is `Json("null")`.
    ///
    /// Only an egress with `when: labels` gets it.
    pub fn publish_label(
        &mut self,
        label: Json<&str>,
        path: Option<&str>,
        old: Json<&str>,
        new: Json<&str>,
    ) -> Result<()> {
        let layout = match &self.layouts.label {
            Some(layout) => layout,
            None => {
                let context = &self.publisher.shared.context;
                context.check_process()?;
                let names = ["sim_ts", "timestamp", "path", "old", "new", "label"];
                let (mut fields, size) = describe_cells::<LabelRow>(&names)?;
                fields.splice(..2, stamp_fields("label", self.layouts.zone.as_deref(), 0));
                self.layouts.label.insert(context.declare(LABELS_TABLE, &fields, size)?)
            }
        };
        let row: LabelRow = Pair(
            Pair(self.clock.seconds, self.clock.timestamp()),
            Pair(Pair(path.cell(), old.cell()), Pair(new.cell(), label.cell())),
        );
        self.publisher.publish_simulated(&layout.0, lend(&row), self.clock.live)
    }
}
