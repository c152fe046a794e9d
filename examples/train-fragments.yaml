# Trains with a PPO of its own, on fragments. Here: gymfleet run examples/train-fragments.yaml
# On a cluster, first: kubectl create configmap train-fragments --from-file=examples/train_fragments.py
apiVersion: gymfleet.dev/v1alpha1
kind: RolloutJob
metadata:
  name: train-fragments
spec:
  env: {id: CartPole-v1}
  replicas: 2
  envsPerSimulator: 4
  source: {configMap: train-fragments}
  requirements: [torch]
  driver:
    command: [python, train_fragments.py]
