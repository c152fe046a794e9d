# Trains with Stable-Baselines3. Here: gymfleet run examples/train-sb3.yaml
# On a cluster, first: kubectl create configmap train-sb3 --from-file=examples/train_sb3.py
apiVersion: gymfleet.dev/v1alpha1
kind: RolloutJob
metadata:
  name: train-sb3
spec:
  env: {id: CartPole-v1}
  replicas: 2
  envsPerSimulator: 4
  source: {configMap: train-sb3}
  requirements: [stable-baselines3]
  driver:
    command: [python, train_sb3.py]
  # The checkpoint is on a claim that goes with the job. To keep it longer, name your own:
  # output: {claimName: checkpoints}
