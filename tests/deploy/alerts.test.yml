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

  # Filters that load in under an hour, are damaged or await a change feed are not stuck.
  - interval: 1m
    input_series:
      - { series: 'maybed_filter_full{filter="fixed"}', values: 0+0x9 1 0+0x8 1+0x70 }
      - { series: 'maybed_filter_full{filter="stuck"}', values: 0+0x90 }
      - { series: 'maybed_filter_ready{filter="stuck"}', values: 1+0x19 0+0x70 }
      - { series: 'maybed_filter_damaged{filter="stuck"}', values: 0+0x90 }
      - { series: 'maybed_filter_ready{filter="reloaded"}', values: 0+0x49 1 0+0x39 }
      - { series: 'maybed_filter_ready{filter="damaged"}', values: 0+0x90 }
      - { series: 'maybed_filter_damaged{filter="damaged"}', values: 1+0x90 }
      - { series: 'maybed_filter_ready{filter="followed"}', values: 0+0x90 }
      - { series: 'maybed_filter_lag_seconds{filter="followed"}', values: 0+60x90 }
    promql_expr_test:
      - { expr: 'ALERTS{alertstate="firing"}', eval_time: 10m, exp_samples: [] }
      - expr: count by (alertname, filter) (ALERTS{alertstate="firing"})
        eval_time: 79m
        exp_samples:
          - { labels: '{alertname="MaybedFilterFull", filter="fixed"}', value: 1 }
      - expr: count by (alertname, filter) (ALERTS{alertstate="firing"})
        eval_time: 81m
        exp_samples:
          - { labels: '{alertname="MaybedFilterFull", filter="fixed"}', value: 1 }
          - { labels: '{alertname="MaybedFilterStuckLoading", filter="stuck"}', value: 1 }

  # Before minute 20 the group has only brief troubles: a rolling restart, and a burst of writes.
  - interval: 1m
    input_series:
      - { series: 'maybed_group_has_leader{instance="cut off"}', values: 1+0x9 0 1+0x8 0+0x20 }
      - { series: 'maybed_group_in_step{instance="cut off"}', values: 1+0x9 0 1+0x8 0+0x20 }
      - { series: 'maybed_group_has_leader{instance="behind"}', values: 1+0x40 }
      - { series: 'maybed_group_in_step{instance="behind"}', values: 1+0x16 0+0x1 1 0+0x20 }
      - { series: 'maybed_group_unapplied_bytes{instance="slow"}', values: 0+0x16 2e7+0x1 0 2e7+0x20 }
      - { series: 'maybed_group_voters{instance="leader"}', values: 3+0x40 }
      - { series: 'maybed_group_voters{instance="follower"}', values: 3+0x40 }
      - { series: 'maybed_group_answering_voters{instance="leader"}', values: 3+0x15 2+0x2 3 2+0x20 }
      - { series: 'maybed_group_term{instance="leader"}', values: 1+0x15 2 3 4 4 5+1x20 }
    promql_expr_test:
      - { expr: 'ALERTS{alertstate="firing"}', eval_time: 10m, exp_samples: [] }
      - { expr: 'ALERTS{alertstate="firing"}', eval_time: 18m, exp_samples: [] }
      - { expr: ALERTS, eval_time: 19m, exp_samples: [] }
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 31m
        exp_samples:
          - { labels: '{alertname="MaybedNoLeader", instance="cut off"}', value: 1 }
          - { labels: '{alertname="MaybedMemberSilent", instance="leader"}', value: 1 }
          - { labels: '{alertname="MaybedMemberLagging", instance="behind"}', value: 1 }
          - { labels: '{alertname="MaybedMemberLagging", instance="slow"}', value: 1 }
          - { labels: '{alertname="MaybedFrequentElections", instance="leader"}', value: 1 }
