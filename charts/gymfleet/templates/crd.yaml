{{- /* A template, and not in crds/, so that `helm upgrade` updates it. */}}
{{- if .Values.crds.install }}
{{- $crd := .Files.Get "files/rolloutjobs.yaml" | fromYaml }}
{{- if .Values.crds.keep }}
{{- $_ := set $crd.metadata "annotations" (dict "helm.sh/resource-policy" "keep") }}
{{- end }}
{{ toYaml $crd }}
{{- end }}
