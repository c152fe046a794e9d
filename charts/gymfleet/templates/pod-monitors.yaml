{{- if .Values.podMonitor.enabled }}
{{- $labels := merge (include "gymfleet.labels" . | fromYaml) (.Values.podMonitor.labels | default dict) }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ include "gymfleet.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{ toJson $labels }}
spec:
  selector:
    matchLabels: {{- include "gymfleet.selector" . | nindent 6 }}
  podMetricsEndpoints:
    - port: metrics
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ .Release.Name | trunc 55 | trimSuffix "-" }}-workers
  namespace: {{ .Release.Namespace | quote }}
  labels: {{ toJson $labels }}
spec:
  {{- with .Values.watchNamespaces }}
  namespaceSelector: {matchNames: {{ toJson . }}}
  {{- else }}
  namespaceSelector: {any: true}
  {{- end }}
  selector:
    matchLabels:
      gymfleet.dev/role: worker
  podTargetLabels: [gymfleet.dev/job]
  podMetricsEndpoints:
    - port: status
{{- end }}
