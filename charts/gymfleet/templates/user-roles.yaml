{{- if .Values.userRoles }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "gymfleet.name" . }}-view
  labels:
    {{- include "gymfleet.labels" . | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
  - apiGroups: [gymfleet.dev]
    resources: [rolloutjobs, rolloutjobs/status, rolloutjobs/scale]
    verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "gymfleet.name" . }}-edit
  labels:
    {{- include "gymfleet.labels" . | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
rules:
  - apiGroups: [gymfleet.dev]
    resources: [rolloutjobs, rolloutjobs/scale]
    verbs: [create, update, patch, delete, deletecollection]
{{- end }}
