# Rests at no workers, and grows when a client asks: gymfleet.connect("elastic").vector_env(8)
apiVersion: gymfleet.dev/v1alpha1
kind: RolloutJob
metadata:
  name: elastic
spec:
  env: {id: CartPole-v1}
  envsPerSimulator: 4
  replicas: 0
  autoscaling: {maxReplicas: 3, idleSeconds: 60}
