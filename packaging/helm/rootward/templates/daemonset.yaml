{{- if and .Values.http.tokenKey (not .Values.secretName) }}
{{- fail "http.tokenKey is a key of a Secret: set secretName too" }}
{{- end }}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ include "rootward.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "rootward.labels" . | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "rootward.selector" . | nindent 6 }}
  updateStrategy:
    rollingUpdate:
      maxUnavailable: 10%
  template:
    metadata:
      labels: {{- include "rootward.labels" . | nindent 8 }}
      annotations:
        checksum/config: {{ include "rootward.config" . | sha256sum | quote }}
        {{- with .Values.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      serviceAccountName: {{ include "rootward.name" . }}
      hostPID: true
      # A Service called rootward would set variables that begin like the agent's.
      enableServiceLinks: false
      {{- with .Values.priorityClassName }}
      priorityClassName: {{ . | quote }}
      {{- end }}
      nodeSelector: {{ merge (dict "kubernetes.io/os" "linux" "kubernetes.io/arch" "amd64") (.Values.nodeSelector | default dict) | toJson }}
      tolerations: {{ toJson .Values.tolerations }}
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      containers:
        - name: agent
          image: "{{ required "set image.repository to where you have pushed the image" .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}"
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args: [agent, --config, /etc/rootward/config/agent.toml]
          env:
            - name: ROOTWARD_KUBERNETES_NODE
              valueFrom:
                fieldRef:
                  fieldPath: spec.nodeName
            - name: ROOTWARD_LABELS
              value: host=$(ROOTWARD_KUBERNETES_NODE)
            {{- with .Values.http.tokenKey }}
            - name: ROOTWARD_LISTEN
              value: "[::]:7411"
            - name: ROOTWARD_TOKEN_FILE
              value: /etc/rootward/secrets/{{ . }}
            {{- end }}
            {{- with .Values.env }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          {{- if .Values.http.tokenKey }}
          ports:
            - name: http
              containerPort: 7411
          livenessProbe:
            httpGet:
              path: /healthz
              port: http
            periodSeconds: 30
            timeoutSeconds: 15
          {{- end }}
          securityContext:
            # It also gives the node's cgroup namespace, from which pods and containers are read.
            privileged: true
            runAsUser: 0
            readOnlyRootFilesystem: true
          terminationMessagePolicy: FallbackToLogsOnError
          resources: {{ toJson .Values.resources }}
          volumeMounts:
            - name: config
              mountPath: /etc/rootward/config
              readOnly: true
            - name: state
              mountPath: /var/lib/rootward
            - name: tmp
              mountPath: /tmp
            {{- if .Values.secretName }}
            - name: secrets
              mountPath: /etc/rootward/secrets
              readOnly: true
            {{- end }}
      volumes:
        - name: config
          configMap:
            name: {{ include "rootward.name" . }}
        - name: state
          hostPath:
            path: {{ .Values.stateDir | quote }}
            type: DirectoryOrCreate
        - name: tmp
          emptyDir: {}
        {{- with .Values.secretName }}
        - name: secrets
          secret:
            secretName: {{ . | quote }}
            defaultMode: 0400
        {{- end }}
