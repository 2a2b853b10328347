//! A simulation's values in Parquet.

use millpond_core::{Json, Simulation, SimulationOptions};
use serde_json::json;

use super::*;

/// Runs `publish` with a flush for every `batch_size` rows, and returns the value columns of each row.
fn simulate(fixture: &SinkFixture, batch_size: usize, publish: impl FnOnce(&mut Simulation)) -> Vec<Value> {
    let running = fixture.run_with(fixture.parquet("{table}/", |_| {}), |options| {
        let mut settings = SimulationOptions::default();
        (settings.factor, settings.lag_monitor_interval) = (0.0, None);
        (options.simulation, options.egress[0].batching.batch_size) = (Some(settings), batch_size);
    });
    publish(&mut running.pipeline.simulation().unwrap());
    running.finish();
    let mut rows = fixture.rows();
    rows.iter_mut().for_each(|row| row.as_object_mut().unwrap().retain(|key, _| key.starts_with("value")));
    rows
}

#[test]
fn every_kind_of_value_has_its_column_in_one_file_however_small_the_flushes() {
    let cases = [
        ("4", json!({"value_integer": 4})),
        ("4.0", json!({"value_number": 4.0})),
        ("-0.10000000000000001e1", json!({"value_number": -1.0})),
        (" true", json!({"value_bool": true})),
        (r#""caf\u00e9""#, json!({"value_text": "café"})),
        ("null", json!({})),
        ("[1]", json!({"value_json": [1]})),
        ("18446744073709551615", json!({"value_json": u64::MAX})),
        ("0.100000000000000000001", json!({"value_json": 0.1})),
        ("1e-999", json!({"value_json": 0.0})),
        (r#"{"qty": 3}"#, json!({"value": {"qty": 3}})),
        (r#"{"qty": "many"}"#, json!({"value_json": {"qty": "many"}})),
        (r#"{"at": {"row": [1]}}"#, json!({"value": {"at": {"row": [1]}}})),
        (r#"{"qty": 1, "at": null}"#, json!({"value": {"qty": 1}, "value_json": {"qty": 1, "at": null}})),
        ("{ }", json!({"value": {}, "value_json": {}})),
    ];
    for batch_size in [1, 4, 100] {
        let fixture = SinkFixture::new();
        let rows = simulate(&fixture, batch_size, |simulation| {
            simulation.publish_telemetry("typed", 0.5).unwrap();
            simulation.publish_telemetry("typed", "text").unwrap();
            cases.iter().for_each(|(text, _)| simulation.publish_telemetry("json", Json(text)).unwrap());
        });
        assert_eq!(rows[..2], [json!({"value_number": 0.5}), json!({"value_text": "text"})]);
        assert_eq!(rows[2..], cases.each_ref().map(|case| case.1.clone()));
        assert_eq!((fixture.files().len(), fixture.warnings.lock().len()), (1, 0));
    }
}

#[test]
fn keys_that_are_data_fill_a_bounded_struct_and_the_rest_stay_json() {
    let fixture = SinkFixture::new();
    let values: Vec<_> = (0..300).map(|n| json!({format!("k{n}"): n})).collect();
    let rows = simulate(&fixture, 10, |simulation| {
        values.iter().for_each(|value| simulation.publish_event("e", Json(&value.to_string())).unwrap());
    });
    let expected = values
        .iter()
        .enumerate()
        .map(|(n, value)| json!({if n < 128 { "value" } else { "value_json" }: value}));
    assert_eq!((rows, fixture.files().len()), (expected.collect(), 1));
}

#[test]
fn duckdb_answers_the_manuals_queries_across_files_that_differ() {
    let fixture = SinkFixture::new();
    simulate(&fixture, 2, |simulation| {
        simulation.publish_telemetry("load", 0.5).unwrap();
        simulation.publish_telemetry("load", Json("2")).unwrap();
        simulation.publish_event("a", "no object yet").unwrap();
        simulation.flush().unwrap();
        simulation.publish_event("b", Json(r#"{"status": "queued", "qty": 1, "note": null}"#)).unwrap();
        simulation.flush().unwrap();
        simulation
            .publish_event("c", Json(r#"{"status": "done", "qty": 1.5, "note": {"by": "x"}}"#))
            .unwrap();
        simulation.publish_event("d", Json(r#"{"status": "lost", "qty": "all"}"#)).unwrap();
    });
    parquet::read_back("simulation", fixture.folder.path());
}
