apiVersion: v1
kind: Service
{{ include "parityd.metadata" . }}
spec:
  # Headless: the name resolves to every ready pod, and clients balance over them.
  clusterIP: None
  selector: {{- include "parityd.selector" . | nindent 4 }}
  ports:
    - {name: metrics, port: {{ .Values.metrics.port }}, targetPort: metrics}
    {{- if eq .Values.mode "pool" }}
    - {name: grpc, port: {{ .Values.pool.port }}, targetPort: grpc}
    {{- end }}
