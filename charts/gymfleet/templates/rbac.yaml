apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "gymfleet.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "gymfleet.labels" . | nindent 4 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "gymfleet.name" . }}
  labels: {{- include "gymfleet.labels" . | nindent 4 }}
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
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [get, create, update]
  - apiGroups: [""]
    resources: [events]
    verbs: [list, create]
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [get, list, watch, create, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ include "gymfleet.name" . }}
  labels: {{- include "gymfleet.labels" . | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: {{ include "gymfleet.name" . }}
subjects:
  - kind: ServiceAccount
    name: {{ include "gymfleet.name" . }}
    namespace: {{ .Release.Namespace | quote }}
