//! What a sink tells the engine about itself.

use millpond::*;

use crate::probe::*;

/// Holds its tickets on a schedule that never comes, and refuses the table `typo`.
struct ScheduledSink(Holding, List<String>);

impl Sink for ScheduledSink {
    fn write(&mut self, flush: &Flush, ticket: Ticket) -> Result<()> {
        self.0.write(flush, ticket)
    }

    fn sync(&mut self) -> Result<()> {
        self.1.add("sync".into());
        self.0.sync()
    }

    fn table_check(&self) -> Option<TableCheck> {
        Some(Box::new(|table| if table == "typo" { Err(Error::fatal("no such topic")) } else { Ok(()) }))
    }

    fn confirms_on_schedule(&self) -> bool {
        true
    }
}

fn scheduled(calls: &List<String>, change: impl FnOnce(&mut BatchingOptions)) -> EgressOptions {
    egress("hot", ScheduledSink(Holding::default(), calls.clone()), change)
}

#[test]
fn a_sink_refuses_a_table_when_its_layout_is_declared_if_it_would_get_the_rows() {
    let rig = Rig::new([scheduled(&List::default(), |_| ())]);
    assert_error(rig.pipeline.layout::<Id>("typo"), ErrorKind::Sink, &["\"hot\"", "no such topic"]);
    let rig = Rig::new([when(scheduled(&List::default(), |_| ()), "table == 't'")]);
    rig.pipeline.layout::<Id>("typo").unwrap();
}

#[test]
fn a_sink_with_a_schedule_of_its_own_is_not_told_to_confirm_by_the_engines_interval() {
    let (calls, hasty) =
        (List::default(), |b: &mut BatchingOptions| (b.batch_size, b.max_unconfirmed) = (1, millis(1)));
    let mut rig = Rig::new([scheduled(&calls, hasty), egress("plain", Holding::default(), hasty)]);
    for id in 0..20 {
        rig.publish([id]).unwrap();
        wait_until(|| rig.line(1).delivered == id + 1 && rig.line(0).batches == id + 1);
    }
    let line = rig.line(0);
    assert_eq!((line.pending, line.in_doubt, line.state), (20, 0, EgressState::Healthy));
    assert_eq!((rig.close().egress[0].delivered, calls.all().len()), (20, 1));
}

#[test]
#[cfg_attr(miri, ignore = "too many flushes")]
fn a_sink_with_a_schedule_of_its_own_still_holds_at_most_65536_flushes() {
    let calls = List::default();
    let mut rig = Rig::new([scheduled(&calls, |b| b.batch_size = 1)]);
    rig.publish(0..65_540).unwrap();
    wait_until(|| rig.line(0).batches == 65_540);
    assert_eq!((rig.line(0).delivered, calls.all().len()), (65_536, 1));
}

#[test]
#[cfg_attr(miri, ignore = "it depends on the clock")]
fn a_write_that_reports_progress_outlasts_the_stall_limit_and_logs_under_its_name() {
    let slow = sink_fn(|_| {
        let context = SinkContext::current().unwrap();
        for _ in 0..200 {
            std::thread::sleep(millis(5));
            context.note_progress();
        }
        context.log(Level::Warning, format_args!("{} was\nslow", context.egress()));
        Ok(())
    });
    let mut rig = Rig::new([egress("upload", slow, |b| b.drain_stall = millis(500))]);
    rig.publish([1]).unwrap();
    assert_eq!(rig.close().egress[0].delivered, 1);
    assert_eq!(rig.warnings.all(), ["egress \"upload\": upload was\\nslow"]);
    assert!(SinkContext::current().is_none());
}
