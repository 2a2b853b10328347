# yaml-language-server: $schema=../millpond/millpond.schema.json
# Seven days of history to Parquet, then live to standard output, with a copy of everything.
#   cargo run --release --example workshop -- examples/workshop.yaml
#   millpond replay examples/workshop.yaml examples/data/trace.ndjson --no-pace
simulation:
  factor: 0
  logical_start_time: -7d
  go_live_at: now
  lag_monitor_interval: 10m

egress:
  - name: history
    when: history
    batch_size: 10_000
    type: parquet
    path: workshop/{table}/day={timestamp:%F}/

  - name: live
    when: live
    batch_size: 100
    flush_interval: 500ms
    type: stdout

  - name: audit
    batch_size: 10_000
    type: jsonl
    path: workshop/audit.ndjson
