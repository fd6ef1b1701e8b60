# Prometheus alert rules. They expect the scrape job to be called "parityd".
groups:
  - name: parityd-availability
    rules:
      - alert: ParitydNoneReady
        expr: absent(parityd_ready == 1)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No daemon is ready. Read their logs, or run `parityd --check` on a host.
      - alert: ParitydDown
        expr: up{job="parityd"} == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} does not respond to scrapes."
      - alert: ParitydNotReady
        expr: parityd_ready == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is running but not ready. See its /readyz."
      - alert: ParitydRestarting
        expr: changes(process_start_time_seconds{job="parityd"}[30m]) >= 3
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} restarts repeatedly. It may be losing its GPUs."

  - name: parityd-correctness
    rules:
      - alert: ParitydWrongResultCaught
        expr: increase(parityd_device_faults_total{kind="failed_check"}[1h]) > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.device }} on {{ $labels.instance }} computed a wrong result, which was discarded. Test or replace it."
      - alert: ParitydTilesDisputed
        expr: increase(parityd_device_disputed_tiles_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} reran tiles. A client sends corrupt shards or modifies them during calls, or {{ $labels.device }} corrupts transfers."
      - alert: ParitydJobsFailing
        expr: increase(parityd_jobs_total{outcome="failed"}[15m]) > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} failed jobs that no other device could finish."
      - alert: ParitydCorruptShards
        # A status has no series until its first call, which increase() alone would miss.
        expr: |
          sum by (job, instance) (
            increase(parityd_requests_total{status="DATA_LOSS"}[15m]) > 0
            or (parityd_requests_total{status="DATA_LOSS"}
                unless last_over_time(parityd_requests_total{status="DATA_LOSS"}[1h] offset 15m))
          )
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} received corrupt shards. Check its clients' disks or the network."

  - name: parityd-devices
    rules:
      - alert: ParitydDeviceFaults
        expr: increase(parityd_device_faults_total{kind!="failed_check"}[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.device }} on {{ $labels.instance }} had a fault: {{ $labels.kind }}."
      - alert: ParitydDeviceOutOfService
        expr: parityd_device_state{state="out of service"} == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.device }} on {{ $labels.instance }} is out of service. Run `parityctl doctor`."
      - alert: ParitydWithoutGpu
        expr: parityd_on_gpu == 0
        for: 15m
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.instance }} is using the CPU only. `parityctl health` gives the likely cause."

  - name: parityd-capacity
    rules:
      - alert: ParitydOverloaded
        expr: |
          sum by (job, instance) (rate(parityd_requests_total{status="UNAVAILABLE"}[5m]))
            / sum by (job, instance) (rate(parityd_requests_total[5m])) > 0.05
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} rejects {{ $value | humanizePercentage }} of calls. Add daemons or raise --memory."
      - alert: ParitydMemoryNearlyFull
        expr: parityd_memory_reserved_bytes / parityd_memory_budget_bytes > 0.9
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has reserved {{ $value | humanizePercentage }} of its budget. Raise --memory."
