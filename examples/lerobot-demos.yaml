# Twelve demonstrations that worked, from Meta-World's scripted experts, as a LeRobot dataset with two cameras.
apiVersion: v1
kind: ConfigMap
metadata:
  name: demo-experts
data:
  experts.py: |
    import warnings

    import numpy as np
    from metaworld.policies import ENV_POLICY_MAP

    warnings.filterwarnings("ignore", "Constant.* may be too high")


    def act(observations, context):
        rows = zip(context.task, observations["state"], context.rng)
        return np.array([
            np.clip(ENV_POLICY_MAP[f"{task}-v3"]().get_action(state) + rng.normal(0, 0.3, 4), -1, 1)
            for task, state, rng in rows
        ])
---
apiVersion: gymfleet.dev/v1alpha1
kind: RolloutJob
metadata:
  name: demos
spec:
  source: {configMap: demo-experts}
  simulatorsPerReplica: 2
  env:
    benchmark: metaworld/mt10
    maxEpisodeSteps: 100
    tasks:
      - {name: push, instruction: Push the puck to the goal}
      - {name: drawer-open, instruction: Open the drawer}
  rendering: {observe: both, cameras: [topview, gripperPOV], width: 128, height: 128, quality: fast}
  collect: {episodes: 12, keep: successes, policy: "experts:act"}
  output: {format: lerobot}
