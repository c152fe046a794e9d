# Two players with four agents each. For a build of your own, change `executable`, `args` and envsPerSimulator.
# On a cluster, add `image:` with the unity image, and first:
#   kubectl create configmap walkers --from-file=examples/unity/stand_in_player.py
apiVersion: gymfleet.dev/v1alpha1
kind: RolloutJob
metadata:
  name: walkers
spec:
  source: {configMap: walkers}
  env:
    type: unity
    unity:
      executable: stand_in_player.py
      args: [--agents=4, --staggered, --actions=hybrid]
      behavior: Walker
      environmentParameters: {reward: 0.5}
  simulatorsPerReplica: 2
  envsPerSimulator: 4
  collect: {episodes: 100}
