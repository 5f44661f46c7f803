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
