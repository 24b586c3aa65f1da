apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "rootward.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "rootward.labels" . | nindent 4 }}
data:
  agent.toml: | {{- include "rootward.config" . | nindent 4 }}
