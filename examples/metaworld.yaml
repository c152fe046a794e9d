# All 50 Meta-World tasks on two simulators, played by Meta-World's scripted experts.
# To see them, run with --videos 5, which needs Mesa.
apiVersion: v1
kind: ConfigMap
metadata:
  name: metaworld-experts
data:
  experts.py: |
    import warnings

    import numpy as np
    from metaworld.policies import ENV_POLICY_MAP

    warnings.filterwarnings("ignore", "Constant.* may be too high")  # the actions are clipped below


    def act(observations, context):
        experts = [ENV_POLICY_MAP[f"{task}-v3"]() for task in context.task]
        return np.clip([expert.get_action(row) for expert, row in zip(experts, observations["state"])], -1, 1)
---
apiVersion: gymfleet.dev/v1alpha1
kind: RolloutJob
metadata:
  name: metaworld
spec:
  source: {configMap: metaworld-experts}
  simulatorsPerReplica: 2
  resources:
    requests: {cpu: 1, memory: 2Gi}
  env: {benchmark: metaworld/mt50}
  collect: {episodes: 100, policy: "experts:act"}
