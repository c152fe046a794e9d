# 200 random episodes of a Panda arm reaching for a goal, on two workers.
apiVersion: gymfleet.dev/v1alpha1
kind: RolloutJob
metadata:
  name: reach
spec:
  env:
    type: pybullet
    id: PandaReach-v3
    imports: [panda_gym]
  replicas: 2
  rendering:
    mode: none
  collect:
    episodes: 200
