{{- if .Values.dashboard.enabled }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name | trunc 53 | trimSuffix "-" }}-dashboard
  namespace: {{ .Release.Namespace | quote }}
  labels: {{ merge (include "gymfleet.labels" . | fromYaml) (.Values.dashboard.labels | default dict) | toJson }}
data:
  gymfleet.json: {{ .Files.Get "files/dashboard.json" | quote }}
{{- end }}
