# What breaks a controller that swings a pendulum up: other gravity, late actions, or noise.
apiVersion: v1
kind: ConfigMap
metadata:
  name: swing-up
data:
  swing_up.py: |
    import numpy as np


    def load(gain):
        def act(observations):
            cos, sin, speed = observations.T
            balance = -gain * np.arctan2(sin, cos) - gain / 5 * speed
            lacking_energy = 15 * (1 - cos) - speed**2 / 2
            pump = np.where(speed < 0, -1, 1) * lacking_energy
            return np.where(cos > 0.85, balance, pump).clip(-2, 2)[:, None]

        return act
---
apiVersion: gymfleet.dev/v1alpha1
kind: RolloutJob
metadata:
  name: swing-up
spec:
  source: {configMap: swing-up}
  env: {id: Pendulum-v1}
  simulatorsPerReplica: 2
  evaluate:
    episodes: 50
    policies:
      - {name: mine, policy: "swing_up:load", policyKwargs: {gain: 8}}
    vary:
      kwargs.g: [8, 12]
      actionDelay: [1, 2, 4]
      observationNoise: [0.05, 0.3]
