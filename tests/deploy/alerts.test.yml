# For `promtool test rules`. Each trouble begins at minute 20.
rule_files: [../../deploy/alerts.yml]
tests:
  - interval: 1m
    input_series:
      - { series: 'up{job="maybed"}', values: 1+0x19 0+0x20 }
      - { series: 'maybed_filters{state="ready"}', values: 5+0x40 }
      - { series: 'maybed_filters{state="damaged"}', values: 0+0x19 1+0x20 }
      - { series: maybed_writes_refused, values: 0+0x19 1+0x20 }
      - { series: maybed_snapshot_failing, values: 0+0x19 1+0x20 }
      - { series: maybed_memory_bytes, values: 89+0x19 91+0x20 }
      - { series: maybed_max_memory_bytes, values: 100+0x40 }
    promql_expr_test:
      - { expr: ALERTS, eval_time: 19m, exp_samples: [] }
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 31m
        exp_samples:
          - { labels: '{alertname="MaybedDown"}', value: 1 }
          - { labels: '{alertname="MaybedFilterDamaged"}', value: 1 }
          - { labels: '{alertname="MaybedWritesRefused"}', value: 1 }
          - { labels: '{alertname="MaybedSnapshotsFailing"}', value: 1 }
          - { labels: '{alertname="MaybedMemoryNearBudget"}', value: 1 }
