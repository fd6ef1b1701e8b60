# promtool test rules alerts_test.yaml
rule_files: [alerts.yaml]

tests:
  - name: a healthy daemon, and one restart, raise no alert
    interval: 1m
    input_series:
      - {series: 'up{job="parityd",instance="a"}', values: 1x30 0 1x90}
      - {series: 'parityd_ready{instance="a"}', values: 1x29 0 stale 1x90}
      - {series: 'parityd_on_gpu{instance="a"}', values: 1x120}
      - {series: 'process_start_time_seconds{job="parityd",instance="a"}', values: 5x30 9x90}
      - {series: 'parityd_device_faults_total{instance="a",kind="failed_check"}', values: 0x120}
      - {series: 'parityd_device_faults_total{instance="a",kind="hang"}', values: 2x30 0x90}
      - {series: 'parityd_device_state{instance="a",state="out of service"}', values: 0x120}
      - {series: 'parityd_device_state{instance="a",state="standby"}', values: 1x120}
      - {series: 'parityd_device_disputed_tiles_total{instance="a"}', values: 2x30 0x90}
      - {series: 'parityd_jobs_total{instance="a",outcome="failed"}', values: 0x120}
      - {series: 'parityd_jobs_total{instance="a",outcome="dropped"}', values: 0+1x120}
      - {series: 'parityd_requests_total{instance="a",status="OK"}', values: 0+100x120}
      - {series: 'parityd_requests_total{instance="a",status="UNAVAILABLE"}', values: 0+1x120}
      - {series: 'parityd_memory_reserved_bytes{instance="a"}', values: 50x120}
      - {series: 'parityd_memory_budget_bytes{instance="a"}', values: 100x120}
    promql_expr_test:
      - {expr: 'count_over_time(ALERTS{alertstate="firing"}[2h])', eval_time: 2h, exp_samples: []}

  - name: availability
    interval: 1m
    input_series:
      - {series: 'up{job="parityd",instance="a"}', values: 0x20}
      - {series: 'up{job="other",instance="z"}', values: 0x20}
      - {series: 'parityd_ready{instance="b"}', values: 1x9 0x10}
      - {series: 'process_start_time_seconds{job="parityd",instance="c"}', values: 1x5 2x5 3x5 4x5}
    alert_rule_test:
      - {alertname: ParitydDown, eval_time: 1m}
      - alertname: ParitydDown
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: warning, job: parityd, instance: a}
            exp_annotations: {summary: a does not respond to scrapes.}
      - {alertname: ParitydNoneReady, eval_time: 11m}
      - alertname: ParitydNoneReady
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: No daemon is ready. Read their logs, or run `parityd --check` on a host.
      - {alertname: ParitydNotReady, eval_time: 14m}
      - alertname: ParitydNotReady
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, instance: b}
            exp_annotations: {summary: b is running but not ready. See its /readyz.}
      - {alertname: ParitydRestarting, eval_time: 17m}
      - alertname: ParitydRestarting
        eval_time: 18m
        exp_alerts:
          - exp_labels: {severity: warning, job: parityd, instance: c}
            exp_annotations: {summary: "c restarts repeatedly. It may be losing its GPUs."}

  - name: one wrong result, disputed tile or failed job, and the first corrupt shard, each raise an alert
    interval: 1m
    input_series:
      - series: parityd_device_faults_total{instance="a",device="opencl:0",kind="failed_check"}
        values: 0x9 1x70
      - series: parityd_device_disputed_tiles_total{instance="a",device="opencl:0"}
        values: 0x9 1x70
      - {series: 'parityd_jobs_total{instance="a",outcome="failed"}', values: 0x9 1x70}
      - {series: 'parityd_requests_total{instance="a",status="DATA_LOSS"}', values: _x10 1x39 2x30}
    alert_rule_test:
      - alertname: ParitydWrongResultCaught
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: critical, instance: a, device: "opencl:0", kind: failed_check}
            exp_annotations:
              summary: opencl:0 on a computed a wrong result, which was discarded. Test or replace it.
      - {alertname: ParitydWrongResultCaught, eval_time: 75m}
      - {alertname: ParitydDeviceFaults, eval_time: 10m}
      - alertname: ParitydTilesDisputed
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, device: "opencl:0"}
            exp_annotations:
              summary: a reran tiles. A client sends corrupt shards or modifies them during calls, or opencl:0 corrupts transfers.
      - {alertname: ParitydTilesDisputed, eval_time: 30m}
      - alertname: ParitydJobsFailing
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: critical, instance: a, outcome: failed}
            exp_annotations: {summary: a failed jobs that no other device could finish.}
      - alertname: ParitydCorruptShards
        eval_time: 10m
        exp_alerts: &corrupt
          - exp_labels: {severity: warning, instance: a}
            exp_annotations:
              summary: a received corrupt shards. Check its clients' disks or the network.
      - {alertname: ParitydCorruptShards, eval_time: 40m}
      - {alertname: ParitydCorruptShards, eval_time: 50m, exp_alerts: *corrupt}

  - name: a GPU hangs and stays out of service
    interval: 1m
    input_series:
      - series: parityd_device_faults_total{instance="a",device="opencl:0",kind="hang"}
        values: 0x9 1x20
      - series: parityd_device_state{instance="a",device="opencl:0",state="out of service"}
        values: 0x9 1x20
      - {series: 'parityd_on_gpu{instance="a"}', values: 1x9 0x20}
    alert_rule_test:
      - alertname: ParitydDeviceFaults
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, device: "opencl:0", kind: hang}
            exp_annotations: {summary: "opencl:0 on a had a fault: hang."}
      - {alertname: ParitydDeviceOutOfService, eval_time: 14m}
      - alertname: ParitydDeviceOutOfService
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, device: "opencl:0", state: out of service}
            exp_annotations: {summary: opencl:0 on a is out of service. Run `parityctl doctor`.}
      - alertname: ParitydWithoutGpu
        eval_time: 25m
        exp_alerts:
          - exp_labels: {severity: info, instance: a}
            exp_annotations:
              summary: a is using the CPU only. `parityctl health` gives the likely cause.

  - name: capacity
    interval: 1m
    input_series:
      - {series: 'parityd_requests_total{instance="a",status="OK"}', values: 0+75x20}
      - {series: 'parityd_requests_total{instance="a",status="UNAVAILABLE"}', values: 0+25x20}
      - {series: 'parityd_memory_reserved_bytes{instance="a"}', values: 95x20}
      - {series: 'parityd_memory_budget_bytes{instance="a"}', values: 100x20}
    alert_rule_test:
      - {alertname: ParitydOverloaded, eval_time: 9m}
      - alertname: ParitydOverloaded
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations: {summary: a rejects 25% of calls. Add daemons or raise --memory.}
      - alertname: ParitydMemoryNearlyFull
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations: {summary: a has reserved 95% of its budget. Raise --memory.}
