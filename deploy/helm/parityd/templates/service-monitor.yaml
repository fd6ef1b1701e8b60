{{- if .Values.metrics.serviceMonitor.enabled -}}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
{{ include "parityd.metadata" . }}
    {{- with .Values.metrics.serviceMonitor.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  # Sets the job label to "parityd" for any release name, as the alert rules expect.
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels: {{- include "parityd.selector" . | nindent 6 }}
  endpoints:
    - {port: metrics, path: /metrics, interval: {{ .Values.metrics.serviceMonitor.interval }}}
{{- end }}
