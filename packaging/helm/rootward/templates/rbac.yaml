{{- $role := printf "%s-%s" .Release.Namespace (include "rootward.name" .) -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "rootward.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "rootward.labels" . | nindent 4 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $role }}
  labels: {{- include "rootward.labels" . | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $role }}
  labels: {{- include "rootward.labels" . | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: {{ $role }}
subjects:
  - kind: ServiceAccount
    name: {{ include "rootward.name" . }}
    namespace: {{ .Release.Namespace | quote }}
