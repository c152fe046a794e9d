# Two simple CartPole controllers play up to 500 episodes each. The job ends once one is surely better.
apiVersion: v1
kind: ConfigMap
metadata:
  name: controllers
data:
  controllers.py: |
    def by_angle(observations):
        return (observations[:, 2] > 0).astype(int)


    def by_spin(observations):
        return (observations[:, 3] > 0).astype(int)
---
apiVersion: gymfleet.dev/v1alpha1
kind: RolloutJob
metadata:
  name: stop-when-sure
spec:
  source: {configMap: controllers}
  env: {id: CartPole-v1}
  evaluate:
    episodes: 500
    stop: whenSure
    policies:
      - {name: angle, policy: "controllers:by_angle"}
      - {name: spin, policy: "controllers:by_spin"}
