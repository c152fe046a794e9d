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
