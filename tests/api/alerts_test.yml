# For promtool test rules. A test that is running leaves a gap in its outcome and its figures.
rule_files: [../../pipelines/monitoring/alerts.yml]
evaluation_interval: 10m
tests:
  - name: outcomes
    interval: 10m
    input_series:
      - {series: 'feedcheck_check_outcome{instance="a",test="night",check="reads",outcome="failed"}', values: 0 1 stale 1 0}
      - {series: 'feedcheck_baseline_loss_ratio{instance="a",test="night",check="reads",figure="read"}', values: 0 0.2 stale 0.2 0}
      - {series: 'feedcheck_check_outcome{instance="b",test="night",check="reads",outcome="failed"}', values: 0 1 stale 1 0}
      - {series: 'feedcheck_not_mounted{instance="b",test="night",check="reads"}', values: 0 1 stale 1 0}
      - {series: 'feedcheck_outcome{instance="a",test="job",outcome="starved"}', values: 0 0 0 1 0}
      - {series: 'feedcheck_outcome{instance="a",test="night",outcome="passed"}', values: 1 0 stale 0 0 0 0 1}
      - {series: 'feedcheck_outcome{instance="a",test="night",outcome="fault"}', values: 0 0 stale 0 1 0 0 0}
      - {series: 'feedcheck_outcome{instance="a",test="night",outcome="invalid"}', values: 0 0 stale 0 0 1 0 0}
      - {series: 'feedcheck_outcome{instance="a",test="night",outcome="interrupted"}', values: 0 0 stale 0 0 0 1 0}
    alert_rule_test:
      - {eval_time: 0m, alertname: FeedcheckFailed}
      - eval_time: 20m
        alertname: FeedcheckFailed
        exp_alerts:
          - &failed
            exp_labels: {instance: a, test: night, check: reads, outcome: failed, severity: critical}
            exp_annotations: {summary: "night on a: reads failed, and is up to 20% worse than its baseline"}
      - eval_time: 30m
        alertname: FeedcheckFailed
        exp_alerts:
          - *failed
          - exp_labels: {instance: a, test: job, outcome: starved, severity: critical}
            exp_annotations: {summary: "job on a: the GPUs starved"}
      - {eval_time: 40m, alertname: FeedcheckFailed}
      - eval_time: 20m
        alertname: FeedcheckNotMounted
        exp_alerts:
          - exp_labels: {instance: b, test: night, check: reads, severity: critical}
            exp_annotations: {summary: "night on b: the storage of reads is not mounted"}
      - {eval_time: 40m, alertname: FeedcheckNotMounted}
      - {eval_time: 30m, alertname: FeedcheckFault}
      - eval_time: 40m
        alertname: FeedcheckFault
        exp_alerts:
          - exp_labels: {instance: a, test: night, outcome: fault, severity: critical}
            exp_annotations: {summary: "night on a met a fault, such as a hung mount or an I/O error"}
      - {eval_time: 50m, alertname: FeedcheckFault}
      - eval_time: 50m
        alertname: FeedcheckInvalid
        exp_alerts:
          - exp_labels: {instance: a, test: night, outcome: invalid, severity: warning}
            exp_annotations: {summary: "night on a was refused. Check its spec, its options and its paths"}
      - eval_time: 60m
        alertname: FeedcheckInconclusive
        exp_alerts:
          - exp_labels: {instance: a, test: night, outcome: interrupted, severity: warning}
            exp_annotations: {summary: night on a was interrupted}
      - {eval_time: 70m, alertname: FeedcheckInconclusive}

  - name: a fifth slower, unless that is the figure's noise, the host's doing, or the end of a doubt
    interval: 10m
    input_series:
      - {series: 'feedcheck_throughput_bytes_per_second{instance="a",mount="/m",figure="read"}', values: 100 102 98 101 99 100 100 92 100 80}
      - {series: 'feedcheck_throughput_bytes_per_second{instance="a",mount="/m",figure="write"}', values: 100x8 50}
      - {series: 'feedcheck_host_limited{instance="a",mount="/m",figure="write"}', values: _x9 1}
      - {series: 'feedcheck_doubtful{instance="a",mount="/m",figure="read"}', values: 1x9}
      - {series: 'feedcheck_throughput_bytes_per_second{instance="a",mount="/m",figure="mixed_read"}', values: 100x8 50}
      - {series: 'feedcheck_doubtful{instance="a",mount="/m",figure="mixed_read"}', values: 1x8 0}
      - {series: 'feedcheck_operations_per_second{instance="a",mount="/m",figure="read_ops"}', values: 100x8 80}
      - {series: 'feedcheck_operations_per_second{instance="a",mount="/m",figure="stat_ops"}', values: 100 120 85 115 80 100 125 90 110 80}
      - {series: 'feedcheck_time_seconds{instance="a",mount="/m",figure="checkpoint"}', values: 8x8 10}
      - {series: 'feedcheck_time_seconds{instance="a",mount="/m",figure="restore"}', values: 8x8 4}
      - {series: 'feedcheck_time_seconds{instance="a",mount="/m",figure="p99_read"}', values: 8x8 11}
      - {series: 'feedcheck_margin_ratio{instance="a",mount="/m",figure="p99_read"}', values: 0.3x9}
      - {series: 'feedcheck_margin_ratio{instance="a",mount="/m",figure="read"}', values: 0.02x9}
      - {series: 'feedcheck_margin_ratio{instance="a",mount="/m",figure="write"}', values: 0.02x9}
      - {series: 'feedcheck_margin_ratio{instance="a",mount="/m",figure="mixed_read"}', values: 0.02x9}
      - {series: 'feedcheck_margin_ratio{instance="a",mount="/m",figure="read_ops"}', values: 0.02x9}
      - {series: 'feedcheck_margin_ratio{instance="a",mount="/m",figure="stat_ops"}', values: 0.02x9}
      - {series: 'feedcheck_margin_ratio{instance="a",mount="/m",figure="checkpoint"}', values: 0.02x9}
      - {series: 'feedcheck_margin_ratio{instance="a",mount="/m",figure="restore"}', values: 0.02x9}
    alert_rule_test:
      - {eval_time: 70m, alertname: FeedcheckSlower}
      - eval_time: 90m
        alertname: FeedcheckSlower
        exp_alerts:
          - exp_labels: {instance: a, mount: /m, figure: read, kind: throughput, severity: warning}
            exp_annotations: {summary: read of /m on a is 20% slower than usual}
          - exp_labels: {instance: a, mount: /m, figure: read_ops, kind: operations, severity: warning}
            exp_annotations: {summary: read_ops of /m on a is 20% slower than usual}
          - exp_labels: {instance: a, mount: /m, figure: checkpoint, kind: time, severity: warning}
            exp_annotations: {summary: checkpoint of /m on a is 25% slower than usual}

  - name: killed, no longer started, and gone
    interval: 5m
    input_series:
      - {series: 'feedcheck_start_timestamp_seconds{instance="a",test="night"}', values: 0x330}
      - {series: 'feedcheck_running{instance="a",test="night"}', values: 0x330}
      - {series: 'feedcheck_start_timestamp_seconds{instance="b",test="night"}', values: 0x20 stale}
      - {series: 'feedcheck_running{instance="b",test="night"}', values: 1x20 stale}
    alert_rule_test:
      - {eval_time: 50m, alertname: FeedcheckHung}
      - eval_time: 70m
        alertname: FeedcheckHung
        exp_alerts:
          - exp_labels: {instance: b, test: night, severity: critical}
            exp_annotations: {summary: "night on b has hung, or was killed"}
      - {eval_time: 100m, alertname: FeedcheckAbsent}
      - eval_time: 140m
        alertname: FeedcheckAbsent
        exp_alerts:
          - exp_labels: {instance: b, test: night, severity: warning}
            exp_annotations: {summary: No metrics from night on b}
      - {eval_time: 25h, alertname: FeedcheckStale}
      - eval_time: 27h
        alertname: FeedcheckStale
        exp_alerts:
          - exp_labels: {instance: a, test: night, severity: warning}
            exp_annotations: {summary: night on a last ran 1d 3h 0m 0s ago}

  - name: never set up
    alert_rule_test:
      - eval_time: 20m
        alertname: FeedcheckAbsent
        exp_alerts: [{exp_labels: {severity: warning}, exp_annotations: {summary: No metrics from feedcheck on any host}}]
