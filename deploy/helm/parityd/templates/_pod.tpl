{{- define "parityd.image" -}}
image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
{{- end }}

{{- define "parityd.args" -}}
- --listen=unix:/run/parityd/socket
- --metrics-listen={{ .Values.bindAddress }}:{{ .Values.metrics.port }}
- --devices={{ .Values.devices }}
- --log-format=json
- --log-level={{ .Values.logLevel }}
{{- with .Values.memory }}
- --memory={{ . }}
{{- end }}
{{- if eq .Values.mode "node" }}
- --socket-mode=660
{{- else }}
{{- $pool := .Values.pool }}
- --listen={{ .Values.bindAddress }}:{{ $pool.port }}
- --max-connection-age={{ $pool.maxConnectionAge }}
- --drain-delay={{ $pool.drainDelaySeconds }}s
{{- if $pool.tlsSecret }}
- --tls-cert=/etc/parityd/tls/tls.crt
- --tls-key=/etc/parityd/tls/tls.key
{{- end }}
{{- if $pool.insecure }}
- --insecure
{{- else if $pool.tlsSecret }}
- --tls-client-ca=/etc/parityd/tls/ca.crt
{{- else }}
{{- fail "a pool needs pool.tlsSecret for mutual TLS, or pool.insecure=true on a trusted network" }}
{{- end }}
{{- end }}
{{- range .Values.extraArgs }}
- {{ quote . }}
{{- end }}
{{- end }}

{{- define "parityd.resources" -}}
{{- $resources := deepCopy (.Values.resources | default dict) }}
{{- if and (ne .Values.devices "cpu") .Values.gpu.count }}
{{- $resources = merge $resources (dict "limits" (dict .Values.gpu.resource .Values.gpu.count)) }}
{{- end }}
{{- toYaml $resources }}
{{- end }}

{{- define "parityd.pod" -}}
{{- $pool := eq .Values.mode "pool" }}
{{- $tls := and $pool .Values.pool.tlsSecret }}
{{- $group := ternary 7316 .Values.node.group $pool | int64 -}}
metadata:
  labels: {{- include "parityd.selector" . | nindent 4 }}
  {{- with .Values.podAnnotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  automountServiceAccountToken: false
  # Service links would become PARITYD_* variables, which the daemon reads as settings.
  enableServiceLinks: false
  # After the drain delay, the daemon takes at most 28 s to stop.
  terminationGracePeriodSeconds: {{ add 30 (ternary .Values.pool.drainDelaySeconds 0 $pool) }}
  securityContext:
    runAsNonRoot: true
    runAsUser: 7316
    runAsGroup: {{ $group }}
    fsGroup: {{ $group }}
    supplementalGroups: {{ toJson .Values.supplementalGroups }}
    seccompProfile: {type: RuntimeDefault}
  {{- range $key := list "runtimeClassName" "priorityClassName" "nodeSelector" "affinity" "tolerations" }}
  {{- with get $.Values $key }}
  {{ $key }}: {{- toYaml . | nindent 4 }}
  {{- end }}
  {{- end }}
  {{- with .Values.image.pullSecrets }}
  imagePullSecrets:
    {{- range . }}
    - name: {{ quote . }}
    {{- end }}
  {{- end }}
  {{- if $pool }}
  topologySpreadConstraints:
    - topologyKey: kubernetes.io/hostname
      maxSkew: 1
      whenUnsatisfiable: ScheduleAnyway
      labelSelector:
        matchLabels: {{- include "parityd.selector" . | nindent 10 }}
  {{- else }}
  initContainers:
    # The kubelet creates the directory as root, and fsGroup does not apply to a hostPath.
    - name: chown-socket-directory
      {{- include "parityd.image" . | nindent 6 }}
      command: [chown, "7316:{{ $group }}", /run/parityd]
      securityContext:
        runAsNonRoot: false
        runAsUser: 0
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities: {drop: [ALL], add: [CHOWN]}
      resources:
        requests: {cpu: 10m, memory: 32Mi}
        limits: {memory: 32Mi}
      volumeMounts:
        - {name: socket, mountPath: /run/parityd}
  {{- end }}
  containers:
    - name: parityd
      {{- include "parityd.image" . | nindent 6 }}
      command: [parityd]
      args: {{- include "parityd.args" . | nindent 8 }}
      ports:
        - {name: metrics, containerPort: {{ .Values.metrics.port }}}
        {{- if $pool }}
        - {name: grpc, containerPort: {{ .Values.pool.port }}}
        {{- end }}
      # HTTP, because the kubelet's gRPC probes cannot present a certificate.
      startupProbe:
        httpGet: {path: /readyz, port: metrics}
        periodSeconds: 2
        failureThreshold: 150
      readinessProbe:
        httpGet: {path: /readyz, port: metrics}
        periodSeconds: 2
        timeoutSeconds: 2
        failureThreshold: 2
      livenessProbe:
        httpGet: {path: /livez, port: metrics}
        periodSeconds: 10
        timeoutSeconds: 5
      terminationMessagePolicy: FallbackToLogsOnError
      resources: {{- include "parityd.resources" . | nindent 8 }}
      securityContext:
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities: {drop: [ALL]}
      volumeMounts:
        - {name: socket, mountPath: /run/parityd}
        - {name: kernels, mountPath: /var/cache/parityd}
        # AMD's kernel compiler writes temporary files.
        - {name: tmp, mountPath: /tmp}
        {{- if $tls }}
        - {name: tls, mountPath: /etc/parityd/tls, readOnly: true}
        {{- end }}
  volumes:
    - name: socket
      {{- if $pool }}
      emptyDir: {}
      {{- else }}
      hostPath: {path: {{ quote .Values.node.hostPath }}, type: DirectoryOrCreate}
      {{- end }}
    - name: kernels
      emptyDir: {}
    - name: tmp
      emptyDir: {}
    {{- if $tls }}
    - name: tls
      secret: {secretName: {{ quote $tls }}, defaultMode: 288}  # 0440
    {{- end }}
{{- end }}
