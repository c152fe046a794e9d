apiVersion: v2
name: gymfleet
description: A Kubernetes operator for distributed reinforcement-learning rollouts
type: application
version: 0.1.0
appVersion: 0.1.0
# Native sidecars
kubeVersion: ">=1.29.0-0"
