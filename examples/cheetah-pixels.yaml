# MuJoCo from pixels, with no display. On NVIDIA nodes, change the mode to gpu.
apiVersion: gymfleet.dev/v1alpha1
kind: RolloutJob
metadata:
  name: cheetah
spec:
  env: {type: mujoco, id: HalfCheetah-v5, maxEpisodeSteps: 100}
  rendering: {mode: egl, observe: pixels, width: 84, height: 84, quality: fast}
  simulatorsPerReplica: 2
  collect: {episodes: 8}
