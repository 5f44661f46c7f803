groups:
  - name: maybed
    rules:
      - alert: MaybedDown
        expr: up{job="maybed"} == 0
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: maybed cannot be scraped. It is down, or the password is wrong.

      - alert: MaybedFilterDamaged
        expr: maybed_filters{state="damaged"} > 0
        labels:
          severity: critical
        annotations:
          summary: A filter may have lost keys and answers with errors. Rebuild it.

      - alert: MaybedFilterFull
        expr: maybed_filter_full == 1
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: >-
            {{ $labels.filter }} refuses new keys. Rebuild it with a larger capacity, or give it more memory if it may grow.

      # Keys go on arriving in a filter whose load has died, so only the time tells.
      - alert: MaybedFilterStuckLoading
        expr: maybed_filter_ready == 0 unless maybed_filter_damaged == 1 unless maybed_filter_lag_seconds
        for: 1h
        labels:
          severity: warning
        annotations:
          summary: >-
            {{ $labels.filter }} has answered Yes to every check for an hour. Finish its load or rebuild, or drop it.

      - alert: MaybedFeedLapsed
        expr: maybed_filters_lapsed > 0
        for: 1m
        labels:
          severity: warning
        annotations:
          summary: A filter answers Yes, since its change feed is down or behind. Commits may be waiting for it.

      - alert: MaybedWritesRefused
        expr: maybed_writes_refused == 1
        labels:
          severity: critical
        annotations:
          summary: The log cannot be written. Look for a full or failing disk.

      - alert: MaybedSnapshotsFailing
        expr: maybed_snapshot_failing == 1
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: Snapshots fail, so the log grows. Look for a full or failing disk.

      - alert: MaybedMemoryNearBudget
        expr: maybed_memory_bytes / maybed_max_memory_bytes > 0.9
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: Filters take over 90% of max_memory. Expect paging, or raise it.

  # A single node has none of these series.
  - name: maybed-group
    rules:
      - alert: MaybedNoLeader
        expr: maybed_group_has_leader == 0
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: This node hears from no leader, so it answers with errors. Run maybed nodes.

      - alert: MaybedMemberSilent
        expr: maybed_group_answering_voters < maybed_group_voters
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: A voter does not answer the leader. Bring it back before another fails.

      - alert: MaybedMemberLagging
        expr: >-
          maybed_group_in_step < maybed_group_has_leader
          or maybed_group_unapplied_bytes > 16 * 1024 * 1024
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: This node is behind its group, so its checks wait or fail. Look at its disk and network.

      # A rolling restart of three nodes takes up to three elections.
      - alert: MaybedFrequentElections
        expr: changes(maybed_group_term[15m]) > 5
        labels:
          severity: warning
        annotations:
          summary: The leader keeps changing. Look for a slow disk, a busy machine or a bad network.
