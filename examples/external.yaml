# Simulators that own their loop call in over HTTP. Their spaces are CartPole's, or declare them:
#   external: {observationSpace: {box: {shape: [4]}}, actionSpace: {discrete: 2}}
apiVersion: gymfleet.dev/v1alpha1
kind: RolloutJob
metadata:
  name: callers
spec:
  env: {type: external, id: CartPole-v1}
  replicas: 2
