# Prometheus alert rules for the files of feedcheck --metrics. docs/monitoring.md describes them.
#
# They suit a test that runs at least daily and takes under an hour. A test that is running has no outcome and no
# figures, so last_over_time keeps an alert firing until the next result is there.
groups:
  - name: feedcheck
    rules:
      - alert: FeedcheckFailed
        expr: >-
          last_over_time(feedcheck_check_outcome{outcome="failed"}[1h]) == 1
          unless ignoring (outcome) last_over_time(feedcheck_not_mounted[1h]) == 1
          or last_over_time(feedcheck_outcome{outcome="starved"}[1h]) == 1
        labels: {severity: critical}
        annotations:
          summary: >-
            {{ $labels.test }} on {{ $labels.instance }}: {{ or $labels.check "the GPUs" }} {{ $labels.outcome }}
            {{- with printf "max(last_over_time(feedcheck_baseline_loss_ratio{instance=%q,test=%q,check=%q}[1h])) > 0"
            $labels.instance $labels.test $labels.check | query }}, and is up to
            {{ . | first | value | humanizePercentage }} worse than its baseline{{ end }}

      - alert: FeedcheckNotMounted
        expr: last_over_time(feedcheck_not_mounted[1h]) == 1
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.test }} on {{ $labels.instance }}: the storage of {{ $labels.check }} is not mounted"

      - alert: FeedcheckFault
        expr: last_over_time(feedcheck_outcome{outcome="fault"}[1h]) == 1
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.test }} on {{ $labels.instance }} met a fault, such as a hung mount or an I/O error"

      - alert: FeedcheckInvalid
        expr: last_over_time(feedcheck_outcome{outcome="invalid"}[1h]) == 1
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.test }} on {{ $labels.instance }} was refused. Check its spec, its options and its paths"

      - alert: FeedcheckHung
        expr: time() - feedcheck_start_timestamp_seconds > 3600 and feedcheck_running == 1
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.test }} on {{ $labels.instance }} has hung, or was killed"

      - alert: FeedcheckInconclusive
        expr: last_over_time(feedcheck_outcome{outcome=~"inconclusive|interrupted"}[1h]) == 1
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.test }} on {{ $labels.instance }} was {{ $labels.outcome }}"

      # The loss that each figure is allowed: 15 %, and its own margin. Raise that for shared storage. A figure has none
      # if the test host limited it, or if its past may be too good and it no longer is.
      - record: feedcheck:allowed_loss:ratio
        expr: >-
          0.15 + last_over_time(feedcheck_margin_ratio[1h])
          unless last_over_time(feedcheck_host_limited[1h]) == 1
          unless quantile_over_time(0.5, feedcheck_doubtful[14d]) > last_over_time(feedcheck_doubtful[1h])

      # A figure is slower if it is worse than its median of two weeks by more than that, and outside its own noise. The
      # noise is taken from the better half of the past, which a slowdown leaves as it was.
      - alert: FeedcheckSlower
        expr: >-
          1 - last_over_time(feedcheck_throughput_bytes_per_second[1h])
            / quantile_over_time(0.5, feedcheck_throughput_bytes_per_second[14d]) > feedcheck:allowed_loss:ratio
          and last_over_time(feedcheck_throughput_bytes_per_second[1h])
            < 5 * quantile_over_time(0.5, feedcheck_throughput_bytes_per_second[14d])
            - 4 * quantile_over_time(0.75, feedcheck_throughput_bytes_per_second[14d])
        labels: {severity: warning, kind: throughput}
        annotations:
          summary: "{{ $labels.figure }} of {{ $labels.mount }} on {{ $labels.instance }} is {{ $value | humanizePercentage }} slower than usual"

      - alert: FeedcheckSlower
        expr: >-
          1 - last_over_time(feedcheck_operations_per_second[1h])
            / quantile_over_time(0.5, feedcheck_operations_per_second[14d]) > feedcheck:allowed_loss:ratio
          and last_over_time(feedcheck_operations_per_second[1h])
            < 5 * quantile_over_time(0.5, feedcheck_operations_per_second[14d])
            - 4 * quantile_over_time(0.75, feedcheck_operations_per_second[14d])
        labels: {severity: warning, kind: operations}
        annotations:
          summary: "{{ $labels.figure }} of {{ $labels.mount }} on {{ $labels.instance }} is {{ $value | humanizePercentage }} slower than usual"

      - alert: FeedcheckSlower
        expr: >-
          last_over_time(feedcheck_time_seconds[1h])
            / quantile_over_time(0.5, feedcheck_time_seconds[14d]) - 1 > feedcheck:allowed_loss:ratio
          and last_over_time(feedcheck_time_seconds[1h])
            > 5 * quantile_over_time(0.5, feedcheck_time_seconds[14d])
            - 4 * quantile_over_time(0.25, feedcheck_time_seconds[14d])
        labels: {severity: warning, kind: time}
        annotations:
          summary: "{{ $labels.figure }} of {{ $labels.mount }} on {{ $labels.instance }} is {{ $value | humanizePercentage }} slower than usual"

      - alert: FeedcheckStale
        expr: time() - feedcheck_start_timestamp_seconds > 26 * 3600
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.test }} on {{ $labels.instance }} last ran {{ $value | humanizeDuration }} ago"

      # A test that you retire fires this for a week.
      - alert: FeedcheckAbsent
        expr: >-
          last_over_time(feedcheck_start_timestamp_seconds[7d]) unless feedcheck_start_timestamp_seconds
          or absent_over_time(feedcheck_start_timestamp_seconds[7d])
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "No metrics from {{ or $labels.test \"feedcheck\" }} on {{ or $labels.instance \"any host\" }}"
