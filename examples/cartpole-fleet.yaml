# Without `collect` the job is a standing fleet: see sample.py.
apiVersion: gymfleet.dev/v1alpha1
kind: RolloutJob
metadata:
  name: cartpole
spec:
  env:
    id: CartPole-v1
  replicas: 2
  envsPerSimulator: 8
