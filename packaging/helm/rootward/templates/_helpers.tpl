{{- define "rootward.name" -}}
{{- ternary .Release.Name (printf "%s-rootward" .Release.Name) (contains "rootward" .Release.Name) | trunc 63 | trimSuffix "-" -}}
{{- end -}}

{{- define "rootward.selector" -}}
app.kubernetes.io/name: rootward
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{- define "rootward.labels" -}}
{{ include "rootward.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end -}}

{{- /* TOML has its plain keys before its tables. */ -}}
{{- define "rootward.config" -}}
service_name_from = {{ toJson (.Values.serviceNameFrom | default list) }}
{{ .Values.config }}
[kubernetes]
pod_labels = {{ toJson (.Values.samplePodLabels | default list) }}
{{ with .Values.push }}{{ toToml (dict "push" .) }}{{ end }}
{{- end -}}
