{{- if .Values.networkPolicy.enabled -}}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
{{ include "parityd.metadata" . }}
spec:
  podSelector:
    matchLabels: {{- include "parityd.selector" . | nindent 6 }}
  policyTypes: [Ingress, Egress]
  # A rule with no peers would admit everyone, so it is left out.
  ingress:
    {{- with .Values.networkPolicy.scrapers }}
    - ports: [{port: {{ $.Values.metrics.port }}}]
      from: {{- toYaml . | nindent 8 }}
    {{- end }}
    {{- with and (eq .Values.mode "pool") .Values.networkPolicy.clients }}
    - ports: [{port: {{ $.Values.pool.port }}}]
      from: {{- toYaml . | nindent 8 }}
    {{- end }}
{{- end }}
