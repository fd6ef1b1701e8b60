{{- define "parityd.name" -}}
{{ ternary .Release.Name (printf "%s-parityd" .Release.Name) (contains "parityd" .Release.Name) }}
{{- end }}

{{- define "parityd.selector" -}}
app.kubernetes.io/name: parityd
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{/* Ends with the labels, so that a template can add more. */}}
{{- define "parityd.metadata" -}}
metadata:
  name: {{ include "parityd.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "parityd.selector" . | nindent 4 }}
    app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
    app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}
