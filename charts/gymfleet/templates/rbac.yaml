apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "gymfleet.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "gymfleet.labels" . | nindent 4 }}
{{- /* One set of rights for each watched namespace, or one for the cluster. */}}
{{- range .Values.watchNamespaces | default (list "") }}
{{- $kind := ternary "ClusterRole" "Role" (empty .) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata:
  name: {{ include "gymfleet.name" $ }}
  {{- with . }}
  namespace: {{ quote . }}
  {{- end }}
  labels: {{- include "gymfleet.labels" $ | nindent 4 }}
rules:
  # delete: for ttlSecondsAfterFinished.
  - apiGroups: [gymfleet.dev]
    resources: [rolloutjobs]
    verbs: [get, list, watch, delete]
  # finalizers: needed to set blockOwnerDeletion where OwnerReferencesPermissionEnforcement is on.
  - apiGroups: [gymfleet.dev]
    resources: [rolloutjobs/status, rolloutjobs/finalizers]
    verbs: [update]
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch, create, delete]
  - apiGroups: [""]
    resources: [services]
    verbs: [get, list, watch, create]
  - apiGroups: [""]
    resources: [secrets]
    verbs: [create]
  # get: to see whether workers can mount a job's output too.
  - apiGroups: [""]
    resources: [persistentvolumeclaims]
    verbs: [get, create]
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [get, create, update]
  - apiGroups: [""]
    resources: [events]
    verbs: [list, create]
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [get, list, watch, create, delete]
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [get, list, create, update, delete]
  # For spec.ray.cluster: its head's Service, and how it admits nodes.
  - apiGroups: [ray.io]
    resources: [rayclusters]
    verbs: [get]
  # This role owns the budgets, so that none outlives the release.
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [{{ lower $kind }}s]
    resourceNames: [{{ include "gymfleet.name" $ }}]
    verbs: [get]
  {{- if $.Values.networkPolicy.enabled }}
  - apiGroups: [networking.k8s.io]
    resources: [networkpolicies]
    verbs: [get, create, update]
  {{- end }}
---
{{ include "gymfleet.binding" (list $ $kind (include "gymfleet.name" $) .) }}
{{- end }}
