# Trains two agents with RLlib. Here: gymfleet run examples/train-rllib-agents.yaml
# On a cluster, first: kubectl create configmap train-rllib-agents --from-file=examples/train_rllib_agents.py
apiVersion: gymfleet.dev/v1alpha1
kind: RolloutJob
metadata:
  name: train-rllib-agents
spec:
  env:
    type: pettingzoo
    factory: mpe2.simple_speaker_listener_v4:parallel_env
    requirements: [mpe2]
  replicas: 2
  envsPerSimulator: 10
  source: {configMap: train-rllib-agents}
  requirements: ["ray[rllib]", torch]
  driver:
    command: [python, train_rllib_agents.py]
