# One torch network plays Breakout in eight simulators. Locally it needs: pip install '.[atari,torch]'
# On a cluster, first: kubectl create configmap cnn-policy --from-file=examples/cnn_policy.py
apiVersion: gymfleet.dev/v1alpha1
kind: RolloutJob
metadata:
  name: shared-policy
spec:
  env: {type: atari, id: ALE/Breakout-v5}
  source: {configMap: cnn-policy}
  simulatorsPerReplica: 8
  collect:
    episodes: 16
    policy: cnn_policy:load
    policyKwargs: {actions: 4}
    chunk: 4
    shared:
      image: registry.example/team/worker-with-torch:1  # workers need no torch
      resources: {limits: {nvidia.com/gpu: 1}}
