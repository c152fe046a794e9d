# Meta-World's scripted experts, at three levels of noise, on the benchmark MT10: 50 goals of each of ten tasks.
# For videos in the report, run with --videos 2, which needs Mesa.
apiVersion: v1
kind: ConfigMap
metadata:
  name: noisy-experts
data:
  experts.py: |
    import warnings

    import numpy as np
    from metaworld.policies import ENV_POLICY_MAP

    warnings.filterwarnings("ignore", "Constant.* may be too high")  # the actions are clipped below


    def load(noise):
        experts = {name.removesuffix("-v3"): expert() for name, expert in ENV_POLICY_MAP.items()}

        def act(observations, context):
            rows = zip(observations["state"], context.task, context.rng)
            actions = [experts[task].get_action(row) + rng.normal(0, noise, 4) for row, task, rng in rows]
            return np.clip(actions, -1, 1)

        return act
---
apiVersion: gymfleet.dev/v1alpha1
kind: RolloutJob
metadata:
  name: noisy-experts
spec:
  source: {configMap: noisy-experts}
  env: {benchmark: metaworld/mt10}
  simulatorsPerReplica: 2
  evaluate:
    policies:
      - {name: calm, policy: "experts:load", policyKwargs: {noise: 0.1}}
      - {name: shaky, policy: "experts:load", policyKwargs: {noise: 0.5}}
      - {name: wild, policy: "experts:load", policyKwargs: {noise: 1.0}}
