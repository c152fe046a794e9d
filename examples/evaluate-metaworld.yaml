# Meta-World's scripted experts, at three levels of noise, on each of the 50 goals of ten tasks.
# For videos in the report, add `mode: egl` to `rendering`, which needs Mesa, and run with --videos 2.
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
            rows = zip(observations, context.task, context.rng)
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
  simulatorsPerReplica: 2
  rendering: {width: 256, height: 256, quality: fast}
  evaluate:
    episodes: 50
    policies:
      - {name: calm, policy: "experts:load", policyKwargs: {noise: 0.1}}
      - {name: shaky, policy: "experts:load", policyKwargs: {noise: 0.5}}
      - {name: wild, policy: "experts:load", policyKwargs: {noise: 1.0}}
  env:
    type: mujoco
    id: Meta-World/MT1
    kwargs: {terminate_on_success: true, camera_name: corner2}
    maxEpisodeSteps: 200
    resetOptions: {goal: $episode}
    tasks:
      - {name: reach, kwargs: {env_name: reach-v3}}
      - {name: push, kwargs: {env_name: push-v3}}
      - {name: pick-place, kwargs: {env_name: pick-place-v3}}
      - {name: door-open, kwargs: {env_name: door-open-v3}}
      - {name: drawer-open, kwargs: {env_name: drawer-open-v3}}
      - {name: drawer-close, kwargs: {env_name: drawer-close-v3}}
      - {name: button-press-topdown, kwargs: {env_name: button-press-topdown-v3}}
      - {name: peg-insert-side, kwargs: {env_name: peg-insert-side-v3}}
      - {name: window-open, kwargs: {env_name: window-open-v3}}
      - {name: window-close, kwargs: {env_name: window-close-v3}}
