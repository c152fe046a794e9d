apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "gymfleet.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "gymfleet.labels" . | nindent 4 }}
spec:
  replicas: {{ .Values.operator.replicas }}
  selector:
    matchLabels: {{- include "gymfleet.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "gymfleet.labels" . | nindent 8 }}
    spec:
      serviceAccountName: {{ include "gymfleet.name" . }}
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      nodeSelector: {{ toJson .Values.operator.nodeSelector }}
      tolerations:
        {{- range .Values.operator.tolerations }}
        - {{ toJson . }}
        {{- end }}
        # Nothing is replaced while the operator is on a lost node, and by default it would stay for 300 s.
        - {key: node.kubernetes.io/unreachable, operator: Exists, effect: NoExecute, tolerationSeconds: 5}
        - {key: node.kubernetes.io/not-ready, operator: Exists, effect: NoExecute, tolerationSeconds: 30}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "gymfleet.selector" . | nindent 14 }}
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: operator
          image: {{ include "gymfleet.image" (list .Values.operator.image .) | quote }}
          env:
            - name: POD_IP
              valueFrom:
                fieldRef: {fieldPath: status.podIP}
          args:
            - --health-ip=$(POD_IP)
            - --lease={{ .Release.Namespace }}/{{ include "gymfleet.name" . }}
            - --role={{ include "gymfleet.name" . }}
            - --log-format={{ .Values.logFormat }}
            {{- if or .Values.assignedUserIds (.Capabilities.APIVersions.Has "security.openshift.io/v1") }}
            - --assigned-user-ids
            {{- end }}
            {{- if .Values.networkPolicy.enabled }}
            {{- $here := dict "matchLabels" (dict "kubernetes.io/metadata.name" .Release.Namespace) }}
            {{- $operator := dict "namespaceSelector" $here "podSelector" (dict "matchLabels" (include "gymfleet.selector" . | fromYaml)) }}
            {{- $peers := dict "clients" (.Values.networkPolicy.clients | default list) "monitors" (append (.Values.networkPolicy.monitors | default list) $operator) }}
            - {{ printf "--network-policy=%s" (toJson $peers | replace "$" "$$") | quote }}
            {{- end }}
            {{- range .Values.watchNamespaces }}
            - --namespace={{ . }}
            {{- end }}
            - {{ printf "--worker-image=%s" (include "gymfleet.image" (list .Values.worker.image .)) | quote }}
            # The kubelet expands $(NAME) in an argument; doubled, a $ stays text.
            - {{ printf "--job-defaults=%s" (toJson (.Values.jobDefaults | default dict) | replace "$" "$$") | quote }}
            {{- range .Values.imagePullSecrets }}
            - {{ printf "--image-pull-secret=%s" .name | quote }}
            {{- end }}
          ports:
            - {name: health, containerPort: 8080}
            - {name: metrics, containerPort: 8081}
          readinessProbe:
            httpGet: {path: /healthz, port: health}
            periodSeconds: 2
            timeoutSeconds: 10
          livenessProbe:
            httpGet: {path: /healthz, port: health}
            periodSeconds: 10
            timeoutSeconds: 10
            failureThreshold: 12
          resources: {{ toJson .Values.operator.resources }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
