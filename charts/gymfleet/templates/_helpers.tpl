{{- define "gymfleet.name" -}}
{{ printf "%s-operator" (.Release.Name | trunc 54 | trimSuffix "-") }}
{{- end }}

{{- define "gymfleet.selector" -}}
app.kubernetes.io/name: gymfleet-operator
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "gymfleet.labels" -}}
{{ include "gymfleet.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{/* Takes a list of the image's values and the root context. */}}
{{- define "gymfleet.image" -}}
{{- $image := first . -}}
{{ $image.repository }}:{{ $image.tag | default (last .).Chart.AppVersion }}
{{- end }}

{{/* Gives the operator a role. Takes a list of the root context and the role's kind, name and namespace. */}}
{{- define "gymfleet.binding" -}}
{{- $root := index . 0 -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ index . 1 }}Binding
metadata:
  name: {{ index . 2 }}
  {{- with index . 3 }}
  namespace: {{ quote . }}
  {{- end }}
  labels: {{- include "gymfleet.labels" $root | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ index . 1 }}
  name: {{ index . 2 }}
subjects:
  - kind: ServiceAccount
    name: {{ include "gymfleet.name" $root }}
    namespace: {{ $root.Release.Namespace | quote }}
{{- end }}
