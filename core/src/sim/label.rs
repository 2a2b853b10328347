//! Labels record what a simulation changed, as ground truth for judging a program that must not see them.

use super::envelope::stamp_fields;
use super::simulation::Simulation;
use crate::column::cells::{JSON, OptionCell, Pair, SliceCell, TEXT, describe_cells, lend};
use crate::column::row::Column;
use crate::route::LABELS_TABLE;
use crate::{Json, Result};

type JsonCell<'a> = SliceCell<'a, JSON>;
/// The cells of `sim_ts`, `timestamp`, `path`, `old`, `new` and `label`, in that order.
type LabelRow<'a> = Pair<
    Pair<f64, i64>,
    Pair<Pair<OptionCell<SliceCell<'a, TEXT>>, JsonCell<'a>>, Pair<JsonCell<'a>, JsonCell<'a>>>,
>;

impl Simulation {
    /// Publishes a label to the table `labels`, at the current simulation time. The label records that the
    /// setting at `path` has changed from `old` to `new`, and `label` says why. Pass `Json("null")` for a
    /// missing value.
    ///
    /// Only an egress with `when: labels` receives labels.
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
