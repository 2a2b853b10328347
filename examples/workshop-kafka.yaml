# yaml-language-server: $schema=../millpond/millpond.schema.json
# Seven days of history to Parquet, then live to Kafka, with a copy of everything.
#   cargo run --release --example workshop -- examples/workshop-kafka.yaml
simulation: {factor: 0, logical_start_time: -7d, go_live_at: now, lag_monitor_interval: 10m}

egress:
  - {name: history, when: history, batch_size: 10_000, type: parquet, path: "workshop/{table}/day={timestamp:%F}/"}
  - {name: audit, batch_size: 10_000, type: jsonl, path: workshop/audit.ndjson}
  - name: live
    when: live
    batch_size: 100
    flush_interval: 500ms
    type: kafka
    brokers: ${KAFKA_BROKERS:-localhost:9092}
    topic: ${KAFKA_TOPIC:-workshop}
    key: "{key}"
