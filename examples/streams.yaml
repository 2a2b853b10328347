# yaml-language-server: $schema=../millpond/millpond.schema.json
# Every reading goes to Parquet by day, and floods go to standard output too.
#   millpond run examples/streams.yaml
streams:
  - input:
      type: file
      path: ${READINGS:-examples/data/readings.ndjson}
    table: readings
    pipeline:
      processors:
        - type: json_to_arrow
          schema: {time: timestamp}
        - type: batch
          count: 10_000
          timeout_ms: 500
    egress:
      - name: lake
        type: parquet
        path: lake/{table}/day={time:%F}/
      - name: floods
        type: stdout
        when: level_m > 2.1
    error_output:
      type: jsonl
      path: rejected.ndjson
