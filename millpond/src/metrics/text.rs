//! Writes a report in Prometheus's text format. The text has only numbers and configured names. It has no
//! error messages, since those may quote a record or a secret.

use std::fmt;

use millpond_core::{EgressReport, EgressState, Report};
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeMetric, prometheus_text};
use prometheus_client::metrics::MetricType;
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::registry::Registry;

/// The figures of `report` in Prometheus's text format, version 0.0.4, for an endpoint of your own.
/// Every name starts with `millpond_`, so the text can be appended to that of other metrics.
///
/// ```
/// let pipeline = millpond::Config::from_yaml("egress: {type: drop}")?.open()?;
/// let text = millpond::prometheus_text(&pipeline.stats());
/// assert!(text.contains("millpond_egress_state{egress=\"drop\",state=\"healthy\"} 1\n"));
/// # Ok::<(), millpond::Error>(())
/// ```
pub fn prometheus_text(report: &Report) -> String {
    let (mut registry, mut text) = (Registry::default(), String::new());
    registry.register_collector(Box::new(ReportCollector(report.clone())));
    prometheus_text::encode(&mut text, &registry).expect("writing to a string cannot fail");
    text
}

/// A row of the tables below: a metric's name without `millpond_` and `_total`, the function that reads the
/// metric from a `T`, and its help.
type Metric<T> = (&'static str, fn(&T) -> u64, &'static str);

#[rustfmt::skip]
const PIPELINE_COUNTERS: [Metric<Report>; 6] = [
    ("published_records", |report| report.published, "Records whose publish or push succeeded."),
    ("unrouted_records", |report| report.unrouted, "Published records that no egress wanted."),
    ("rejected_messages", |report| report.rejected, "Input that never became a record, and went to error_output."),
    ("expired_messages", |report| report.expired, "Kafka messages that retention removed before they were read."),
    ("rescued_records", |report| report.rescued, "Records that have a value in the column _rescued."),
    ("repaired_records", |report| report.repaired, "Records in which half a surrogate pair became U+FFFD."),
];

#[rustfmt::skip]
const EGRESS_COUNTERS: [Metric<EgressReport>; 11] = [
    ("egress_accepted_records", |egress| egress.accepted, "Records that the egress took."),
    ("egress_delivered_records", |egress| egress.delivered, "Records that the sink confirmed."),
    ("egress_dead_lettered_records", |egress| egress.dead_lettered, "Records that the sink refused and error_output confirmed."),
    ("egress_dropped_records", |egress| egress.dropped, "Records that were left out on purpose."),
    ("egress_skipped_records", |egress| egress.skipped, "Records that the Delta table already had."),
    ("egress_lost_records", |egress| egress.lost, "Records that will never be given to the sink."),
    ("egress_replayed_records", |egress| egress.replayed, "Records that were found in the write-ahead log at open."),
    ("egress_batches", |egress| egress.batches, "Flushes given to the sink."),
    ("egress_written_bytes", |egress| egress.bytes, "Bytes that the sink has written."),
    ("egress_files", |egress| egress.files, "Files that the sink has finished."),
    ("egress_retries", |egress| egress.retries, "Calls of the sink that were to be made again, and tries to open it again."),
];

#[rustfmt::skip]
const EGRESS_GAUGES: [Metric<EgressReport>; 6] = [
    ("egress_required", |egress| u64::from(!egress.best_effort), "1 unless the egress is best-effort."),
    ("egress_pending_records", |egress| egress.pending, "Records that are still on their way."),
    ("egress_in_doubt_records", |egress| egress.in_doubt, "Records that the sink was given and has not confirmed."),
    ("egress_retained_records", |egress| egress.retained, "Records that stay in the write-ahead log for the next run."),
    ("egress_queued_batches", |egress| egress.queued_batches, "Batches in the queue."),
    ("egress_queued_bytes", |egress| egress.queued_bytes, "Bytes in the queue."),
];

const STATES: [EgressState; 3] = [EgressState::Healthy, EgressState::Retrying, EgressState::Failed];

type Labels = Vec<(&'static str, String)>;

/// Writes one metric with all its series, or nothing if it has no series.
fn family<M: EncodeMetric>(
    encoder: &mut DescriptorEncoder,
    (name, help, kind): (&str, &str, MetricType),
    series: impl IntoIterator<Item = (Labels, M)>,
) -> fmt::Result {
    let (name, mut series) = (format!("millpond_{name}"), series.into_iter().peekable());
    if series.peek().is_none() {
        return Ok(());
    }
    let mut metric = encoder.encode_descriptor(&name, help, None, kind)?;
    series.try_for_each(|(labels, value)| value.encode(metric.encode_family(&labels)?))
}

#[derive(Debug)]
struct ReportCollector(Report);

impl ReportCollector {
    fn encode_egresses(&self, encoder: &mut DescriptorEncoder) -> fmt::Result {
        let egresses = || self.0.egress.iter().map(|egress| (vec![("egress", egress.name.clone())], egress));
        for (name, read, help) in EGRESS_COUNTERS {
            let series = egresses().map(|(labels, egress)| (labels, ConstCounter::new(read(egress))));
            family(encoder, (name, help, MetricType::Counter), series)?;
        }
        for (name, read, help) in EGRESS_GAUGES {
            let series = egresses().map(|(labels, egress)| (labels, ConstGauge::new(read(egress))));
            family(encoder, (name, help, MetricType::Gauge), series)?;
        }

        let help = "How long the oldest record that is not confirmed has waited.";
        let ages = egresses()
            .map(|(labels, egress)| (labels, ConstGauge::new(egress.oldest_unconfirmed.as_secs_f64())));
        family(encoder, ("egress_oldest_unconfirmed_age_seconds", help, MetricType::Gauge), ages)?;

        let states = self.0.egress.iter().flat_map(|egress| {
            STATES.map(|state| {
                let labels = vec![("egress", egress.name.clone()), ("state", state.to_string())];
                (labels, ConstGauge::new(u64::from(egress.state == state)))
            })
        });
        family(encoder, ("egress_state", "1 for the state that the egress is in.", MetricType::Gauge), states)
    }

    fn encode_logs(&self, encoder: &mut DescriptorEncoder) -> fmt::Result {
        let logs = || self.0.logs.iter().map(|log| (vec![("path", log.path.clone())], log));
        let sizes = logs().map(|(labels, log)| (labels, ConstGauge::new(log.bytes)));
        family(encoder, ("log_size_bytes", "The size of the write-ahead log.", MetricType::Gauge), sizes)?;
        let limits = logs().map(|(labels, log)| (labels, ConstGauge::new(log.max_bytes)));
        let help = "The size of the write-ahead log at which publish waits.";
        family(encoder, ("log_max_bytes", help, MetricType::Gauge), limits)?;
        let losses = logs().map(|(labels, log)| (labels, ConstGauge::new(log.lost_bytes)));
        let help = "Synced bytes that were missing or damaged when the write-ahead log was opened.";
        family(encoder, ("log_lost_bytes", help, MetricType::Gauge), losses)
    }

    fn encode_lag(&self, encoder: &mut DescriptorEncoder) -> fmt::Result {
        let lags = self.0.partitions.iter().map(|each| {
            let (stream, partition) = (each.stream.to_string(), each.partition.to_string());
            let labels = vec![("stream", stream), ("topic", each.topic.clone()), ("partition", partition)];
            (labels, ConstGauge::new(each.lag))
        });
        let help = "Messages from the first that is not confirmed to the end of the partition.";
        family(encoder, ("kafka_lag_messages", help, MetricType::Gauge), lags)
    }
}

impl Collector for ReportCollector {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        for (name, read, help) in PIPELINE_COUNTERS {
            let series = [(Labels::new(), ConstCounter::new(read(&self.0)))];
            family(&mut encoder, (name, help, MetricType::Counter), series)?;
        }
        self.encode_egresses(&mut encoder)?;
        self.encode_logs(&mut encoder)?;
        self.encode_lag(&mut encoder)
    }
}
