# Prometheus alert rules for `muster serve`. Name this file under `rule_files`, and the scrape job "muster".
# Replicas of one job give one alert. For several clusters, give each a job of its own, such as "muster-east".
groups:
  - name: muster
    rules:
      - alert: MusterCriticalFinding
        expr: max by (job, code) (muster_findings{severity="critical"}) > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Critical: {{ $labels.code }}."
          description: "`muster check --code {{ $labels.code }}` gives the cause and the remedy."

      - alert: MusterWarningFinding
        expr: max by (job, code) (muster_findings{severity="warning"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "A fault has lasted 15 minutes: {{ $labels.code }}."
          description: "`muster check --code {{ $labels.code }}` gives the cause and the remedy."

      - alert: MusterNodesUndrainable
        expr: max by (job) (muster_nodes_undrainable) > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "Some nodes could not be drained, so an upgrade would hang."
          description: "`muster forecast --each` says what holds them."

      - alert: MusterOperationUnfinished
        expr: max by (job, state) (muster_operations{state=~"stopped|interrupted"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "An operation is {{ $labels.state }}, and may have left nodes cordoned."
          description: "`muster ops` says why. Resume it or cancel it."

      - alert: MusterSnapshotStale
        expr: max by (job) (muster_snapshot_fresh) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "muster cannot read the cluster, so its other alerts are out of date."
          description: "Its page and its log say why."

      - alert: MusterCannotTell
        expr: min by (job) (muster_unknown_facts) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "muster cannot read part of the cluster, and may miss faults."
          description: "`muster check` lists what is missing."

      - alert: MusterJournalUnreadable
        expr: max by (job) (muster_journal_readable) == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "muster cannot read its journal, and may miss a stopped operation."
          description: "Its log says why."

      - alert: MusterNotificationsFailing
        expr: max by (job) (muster_receiver_failing) == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "muster's last notification to a receiver was not delivered."
          description: "Its log names the receiver. `muster serve --test-notifications` tries each."

      - alert: MusterDown
        expr: max by (job) (up{job=~"muster.*"}) == 0 or absent(up{job=~"muster.*"})
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "No `muster serve` answers, so nothing is keeping watch."
          description: "Check the process, and the scrape job's token."
