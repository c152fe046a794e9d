# Trains with RLlib. Here: gymfleet run examples/train-rllib.yaml
# On a cluster, first: kubectl create configmap train-rllib --from-file=examples/train_rllib.py
apiVersion: gymfleet.dev/v1alpha1
kind: RolloutJob
metadata:
  name: train-rllib
spec:
  env: {id: CartPole-v1}
  replicas: 2
  envsPerSimulator: 4
  source: {configMap: train-rllib}
  requirements: ["ray[rllib]", torch]
  driver:
    command: [python, train_rllib.py]
