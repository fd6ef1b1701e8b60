{{- if eq .Values.mode "node" -}}
apiVersion: apps/v1
kind: DaemonSet
{{ include "parityd.metadata" . }}
spec:
  # The old daemon must release the socket and the GPU first.
  updateStrategy:
    rollingUpdate: {maxUnavailable: 1, maxSurge: 0}
  selector:
    matchLabels: {{- include "parityd.selector" . | nindent 6 }}
  template: {{- include "parityd.pod" . | nindent 4 }}
{{- end }}
