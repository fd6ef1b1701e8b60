{{- if eq .Values.mode "pool" -}}
apiVersion: apps/v1
kind: Deployment
{{ include "parityd.metadata" . }}
spec:
  replicas: {{ .Values.pool.replicas }}
  # Time for clients to find a new pod before the next old one stops.
  minReadySeconds: 30
  strategy:
    rollingUpdate:
      maxUnavailable: {{ .Values.pool.maxUnavailable }}
      maxSurge: {{ .Values.pool.maxSurge }}
  selector:
    matchLabels: {{- include "parityd.selector" . | nindent 6 }}
  template: {{- include "parityd.pod" . | nindent 4 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
{{ include "parityd.metadata" . }}
spec:
  maxUnavailable: {{ .Values.pool.maxUnavailable | default 1 }}
  selector:
    matchLabels: {{- include "parityd.selector" . | nindent 6 }}
{{- end }}
