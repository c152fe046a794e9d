# All 50 Meta-World tasks on two simulators, played by Meta-World's scripted experts.
# To see them, add `rendering: {mode: egl, width: 256, height: 256, quality: fast}` and run with --videos 5.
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
        return np.clip([expert.get_action(row) for expert, row in zip(experts, observations)], -1, 1)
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
  collect: {episodes: 100, policy: "experts:act"}
  env:
    type: mujoco
    id: Meta-World/MT1
    kwargs: {terminate_on_success: true, camera_name: topview}
    tasks:
      - {name: assembly, kwargs: {env_name: assembly-v3}}
      - {name: basketball, kwargs: {env_name: basketball-v3}}
      - {name: bin-picking, kwargs: {env_name: bin-picking-v3}}
      - {name: box-close, kwargs: {env_name: box-close-v3}}
      - {name: button-press-topdown, kwargs: {env_name: button-press-topdown-v3}}
      - {name: button-press-topdown-wall, kwargs: {env_name: button-press-topdown-wall-v3}}
      - {name: button-press, kwargs: {env_name: button-press-v3}}
      - {name: button-press-wall, kwargs: {env_name: button-press-wall-v3}}
      - {name: coffee-button, kwargs: {env_name: coffee-button-v3}}
      - {name: coffee-pull, kwargs: {env_name: coffee-pull-v3}}
      - {name: coffee-push, kwargs: {env_name: coffee-push-v3}}
      - {name: dial-turn, kwargs: {env_name: dial-turn-v3}}
      - {name: disassemble, kwargs: {env_name: disassemble-v3}}
      - {name: door-close, kwargs: {env_name: door-close-v3}}
      - {name: door-lock, kwargs: {env_name: door-lock-v3}}
      - {name: door-open, kwargs: {env_name: door-open-v3}}
      - {name: door-unlock, kwargs: {env_name: door-unlock-v3}}
      - {name: drawer-close, kwargs: {env_name: drawer-close-v3}}
      - {name: drawer-open, kwargs: {env_name: drawer-open-v3}}
      - {name: faucet-close, kwargs: {env_name: faucet-close-v3}}
      - {name: faucet-open, kwargs: {env_name: faucet-open-v3}}
      - {name: hammer, kwargs: {env_name: hammer-v3}}
      - {name: hand-insert, kwargs: {env_name: hand-insert-v3}}
      - {name: handle-press-side, kwargs: {env_name: handle-press-side-v3}}
      - {name: handle-press, kwargs: {env_name: handle-press-v3}}
      - {name: handle-pull-side, kwargs: {env_name: handle-pull-side-v3}}
      - {name: handle-pull, kwargs: {env_name: handle-pull-v3}}
      - {name: lever-pull, kwargs: {env_name: lever-pull-v3}}
      - {name: peg-insert-side, kwargs: {env_name: peg-insert-side-v3}}
      - {name: peg-unplug-side, kwargs: {env_name: peg-unplug-side-v3}}
      - {name: pick-out-of-hole, kwargs: {env_name: pick-out-of-hole-v3}}
      - {name: pick-place, kwargs: {env_name: pick-place-v3}}
      - {name: pick-place-wall, kwargs: {env_name: pick-place-wall-v3}}
      - {name: plate-slide-back-side, kwargs: {env_name: plate-slide-back-side-v3}}
      - {name: plate-slide-back, kwargs: {env_name: plate-slide-back-v3}}
      - {name: plate-slide-side, kwargs: {env_name: plate-slide-side-v3}}
      - {name: plate-slide, kwargs: {env_name: plate-slide-v3}}
      - {name: push-back, kwargs: {env_name: push-back-v3}}
      - {name: push, kwargs: {env_name: push-v3}}
      - {name: push-wall, kwargs: {env_name: push-wall-v3}}
      - {name: reach, kwargs: {env_name: reach-v3}}
      - {name: reach-wall, kwargs: {env_name: reach-wall-v3}}
      - {name: shelf-place, kwargs: {env_name: shelf-place-v3}}
      - {name: soccer, kwargs: {env_name: soccer-v3}}
      - {name: stick-pull, kwargs: {env_name: stick-pull-v3}}
      - {name: stick-push, kwargs: {env_name: stick-push-v3}}
      - {name: sweep-into, kwargs: {env_name: sweep-into-v3}}
      - {name: sweep, kwargs: {env_name: sweep-v3}}
      - {name: window-close, kwargs: {env_name: window-close-v3}}
      - {name: window-open, kwargs: {env_name: window-open-v3}}
