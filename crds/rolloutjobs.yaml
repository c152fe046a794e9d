# Generated from src/gymfleet/spec by `make generate`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: rolloutjobs.gymfleet.dev
spec:
  group: gymfleet.dev
  scope: Namespaced
  names:
    kind: RolloutJob
    plural: rolloutjobs
    singular: rolloutjob
    shortNames:
    - rj
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources:
      status: {}
      scale:
        specReplicasPath: .spec.replicas
        statusReplicasPath: .status.replicas
        labelSelectorPath: .status.selector
    additionalPrinterColumns:
    - name: Env
      type: string
      jsonPath: .status.env
      priority: 0
    - name: Rendering
      type: string
      jsonPath: .status.rendering
      priority: 0
    - name: Ready
      type: string
      jsonPath: .status.ready
      priority: 0
    - name: Phase
      type: string
      jsonPath: .status.phase
      priority: 0
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
      priority: 0
    - name: Result
      type: string
      jsonPath: .status.evaluate.headline
      priority: 0
    - name: Episodes
      type: integer
      jsonPath: .status.collect.episodes
      priority: 1
    - name: Reason
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].reason
      priority: 1
    schema:
      openAPIV3Schema:
        type: object
        description: A fleet of simulators joined to a Ray cluster.
        required:
        - spec
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            description: What to run.
            properties:
              resources:
                description: Requests and limits of the main container. On a cluster only.
                properties:
                  requests:
                    additionalProperties:
                      maxItems: 0
                      maxProperties: 0
                      minItems: 1
                      minProperties: 1
                      minimum: 0
                      not:
                        enum:
                        - true
                        - false
                      pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,2})?$
                      x-kubernetes-preserve-unknown-fields: true
                    description: 'What the container reserves, such as `cpu: 500m` or `memory: 2Gi`.'
                    type: object
                  limits:
                    additionalProperties:
                      maxItems: 0
                      maxProperties: 0
                      minItems: 1
                      minProperties: 1
                      minimum: 0
                      not:
                        enum:
                        - true
                        - false
                      pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,2})?$
                      x-kubernetes-preserve-unknown-fields: true
                    description: What the container may use at most.
                    type: object
                type: object
              podTemplate:
                description: Merged over the generated pod. On a cluster only.
                properties:
                  metadata:
                    description: Labels and annotations of the pod.
                    properties:
                      labels:
                        additionalProperties:
                          nullable: true
                          type: string
                        description: Extra labels. Those that gymfleet sets cannot be changed.
                        type: object
                      annotations:
                        additionalProperties:
                          nullable: true
                          type: string
                        description: Extra annotations.
                        type: object
                    type: object
                  spec:
                    description: Any part of a PodSpec. Containers, volumes and env merge by name, and `null` removes
                      a default.
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                type: object
              env:
                description: How to build the env.
                properties:
                  type:
                    description: '`gymnasium` runs any Gymnasium env, with the checks of the engine that it uses.
                      `pybullet`, `mujoco` and `atari` also import that engine first. `pettingzoo` runs the env
                      of several agents that `factory` returns. `unity` runs an ML-Agents player. `external` serves
                      simulators that call in.'
                    enum:
                    - gymnasium
                    - pybullet
                    - mujoco
                    - atari
                    - pettingzoo
                    - unity
                    - external
                    type: string
                    default: gymnasium
                  id:
                    maxLength: 253
                    minLength: 1
                    type: string
                    description: A Gymnasium id, such as `CartPole-v1`. Set this, `factory` or `benchmark`.
                  factory:
                    maxLength: 253
                    pattern: ^[A-Za-z_][A-Za-z0-9_]*(\.[A-Za-z_][A-Za-z0-9_]*)*:[A-Za-z_][A-Za-z0-9_]*(\.[A-Za-z_][A-Za-z0-9_]*)*$
                    type: string
                    description: '`module:callable` that returns a `gymnasium.Env` or a PettingZoo env. Set this,
                      `id` or `benchmark`.'
                  benchmark:
                    enum:
                    - aloha/transfer-cube
                    - aloha/insertion
                    - libero
                    - libero/spatial
                    - libero/object
                    - libero/goal
                    - libero/long
                    - libero/90
                    - metaworld/mt10
                    - metaworld/mt50
                    - pusht
                    type: string
                    description: A built-in benchmark. It fills in the fields of its protocol that you leave out,
                      here and in `rendering`, `health` and `evaluate`.
                  imports:
                    description: Modules to import first, such as those that register ids.
                    items:
                      maxLength: 253
                      pattern: ^[A-Za-z_][A-Za-z0-9_]*(\.[A-Za-z_][A-Za-z0-9_]*)*$
                      type: string
                    maxItems: 64
                    type: array
                  kwargs:
                    description: Keyword arguments of the env's constructor, or of the factory.
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  maxEpisodeSteps:
                    maximum: 2147483647
                    minimum: 1
                    type: integer
                    description: Truncate episodes after this many steps. It replaces the `TimeLimit` of the id
                      or of the factory.
                  wrappers:
                    description: Applied in order, after the time limit and `rendering.observe`. A PettingZoo env
                      gets them first.
                    items:
                      description: One wrapper around the env.
                      properties:
                        factory:
                          description: '`module:callable`, called with the env and `kwargs`, such as `gymnasium.wrappers:ClipAction`.'
                          maxLength: 253
                          pattern: ^[A-Za-z_][A-Za-z0-9_]*(\.[A-Za-z_][A-Za-z0-9_]*)*:[A-Za-z_][A-Za-z0-9_]*(\.[A-Za-z_][A-Za-z0-9_]*)*$
                          type: string
                        kwargs:
                          description: Keyword arguments of the wrapper.
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                      required:
                      - factory
                      type: object
                    maxItems: 64
                    type: array
                  tasks:
                    description: Variants of the env that one fleet serves. Episodes take them in turn.
                    items:
                      description: One variant of the env.
                      properties:
                        name:
                          description: What policies, `info`, results and `task=` call it.
                          maxLength: 100
                          pattern: ^[^\x00-\x1f\x7f]+$
                          type: string
                        group:
                          maxLength: 100
                          pattern: ^[^\x00-\x1f\x7f]+$
                          type: string
                          description: Results have a row for the tasks of each group, and one for the groups' average.
                        id:
                          maxLength: 253
                          minLength: 1
                          type: string
                          description: Instead of `env.id` or `env.factory`.
                        kwargs:
                          description: Added to `env.kwargs`, whose keys they replace.
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        maxEpisodeSteps:
                          maximum: 2147483647
                          minimum: 1
                          type: integer
                          description: Instead of `env.maxEpisodeSteps`.
                        instruction:
                          maxItems: 0
                          maxLength: 2000
                          maxProperties: 1
                          maximum: 0
                          minItems: 1
                          minLength: 1
                          minProperties: 1
                          minimum: 1
                          not:
                            enum:
                            - true
                            - false
                          properties:
                            info:
                              description: A key of the info that `reset` returns.
                              maxLength: 253
                              minLength: 1
                              type: string
                            attribute:
                              description: An attribute of the env or of a wrapper, which is read after each `reset`.
                              maxLength: 253
                              minLength: 1
                              type: string
                          x-kubernetes-preserve-unknown-fields: true
                          description: Instead of `env.instruction`.
                        success:
                          description: Instead of `env.success`.
                          properties:
                            key:
                              maxLength: 253
                              pattern: ^[^\x00-\x1f\x7f]+$
                              type: string
                              description: The key of `info` that is true, or at least 1, on success. By default
                                `is_success`, or else `success`.
                            when:
                              enum:
                              - any
                              - last
                              type: string
                              description: Whether that must hold at any step, or at the last. By default `last`
                                for `is_success`, and `any` for other keys.
                          type: object
                        resetOptions:
                          description: Added to `env.resetOptions`, whose keys they replace.
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        resetAttributes:
                          description: Added to `env.resetAttributes`, whose keys they replace.
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                      required:
                      - name
                      type: object
                    maxItems: 256
                    type: array
                  only:
                    description: Keep only the tasks whose name or group matches one of these patterns, such as
                      `goal-*`.
                    items:
                      maxLength: 100
                      pattern: ^[^\x00-\x1f\x7f]+$
                      type: string
                    maxItems: 256
                    type: array
                  instruction:
                    maxItems: 0
                    maxLength: 2000
                    maxProperties: 1
                    maximum: 0
                    minItems: 1
                    minLength: 1
                    minProperties: 1
                    minimum: 1
                    not:
                      enum:
                      - true
                      - false
                    properties:
                      info:
                        description: A key of the info that `reset` returns.
                        maxLength: 253
                        minLength: 1
                        type: string
                      attribute:
                        description: An attribute of the env or of a wrapper, which is read after each `reset`.
                        maxLength: 253
                        minLength: 1
                        type: string
                    x-kubernetes-preserve-unknown-fields: true
                    description: 'What the policy is asked to do, which it gets as `context.instruction`. Either
                      text, or `{info: KEY}` or `{attribute: NAME}` to read it from the env after each reset.'
                  success:
                    description: What counts as an episode's success.
                    properties:
                      key:
                        maxLength: 253
                        pattern: ^[^\x00-\x1f\x7f]+$
                        type: string
                        description: The key of `info` that is true, or at least 1, on success. By default `is_success`,
                          or else `success`.
                      when:
                        enum:
                        - any
                        - last
                        type: string
                        description: Whether that must hold at any step, or at the last. By default `last` for `is_success`,
                          and `any` for other keys.
                    type: object
                  resetOptions:
                    description: The `options` of each `reset`. `$episode` stands for the episode's number in its
                      task, from 0.
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  resetAttributes:
                    description: Attributes of the env to set before each `reset`. `$episode` is as in `resetOptions`.
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  requirements:
                    description: Lines of a pip requirements file, installed for the simulators alone.
                    items:
                      maxLength: 512
                      pattern: ^[^\x00-\x20][^\x00-\x1f]*$
                      type: string
                    maxItems: 64
                    type: array
                  python:
                    maxLength: 512
                    pattern: ^[^\x00-\x1f\x7f]+$
                    type: string
                    description: 'The simulators'' interpreter, 3.10 or later: a path, or a name on the PATH. By
                      default, gymfleet''s own, and for `unity` that of the `unity` image.'
                  unity:
                    description: With type `unity`, its player.
                    properties:
                      executable:
                        description: 'The Linux player: a path in `source`, or an absolute one. `.x86_64` may be
                          left out.'
                        maxLength: 512
                        pattern: ^[^\x00-\x1f\x7f]+$
                        type: string
                      args:
                        description: More arguments for it. The port, the log and whether it has graphics are set
                          for you.
                        items:
                          maxLength: 512
                          pattern: ^[^\x00-\x1f\x7f]+$
                          type: string
                        maxItems: 64
                        type: array
                      behavior:
                        maxLength: 512
                        pattern: ^[^\x00-\x1f\x7f]+$
                        type: string
                        description: The scene's only behaviour, to have that checked. Leave it out for a scene
                          with several.
                      timeScale:
                        description: How much faster than real time the scene runs.
                        maximum: 100
                        minimum: 1
                        type: number
                        default: 20
                      environmentParameters:
                        additionalProperties:
                          type: number
                        description: Numbers that the scene reads from `Academy.Instance.EnvironmentParameters`.
                        maxProperties: 256
                        type: object
                    required:
                    - executable
                    type: object
                  external:
                    description: With type `external`, its spaces and limits.
                    properties:
                      observationSpace:
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                        description: 'Such as `{box: {shape: [4], low: -1, high: 1}}`. Without it, the spaces are
                          those of `env.id` or `env.factory`.'
                      actionSpace:
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                        description: 'Such as `{discrete: 2}`.'
                      idleSeconds:
                        description: An episode that gets no call for this long is dropped.
                        maximum: 86400
                        minimum: 0.1
                        type: number
                        x-kubernetes-validations:
                        - message: must be at least 0.1
                          rule: self > 0.0
                        default: 300
                      actionTimeoutSeconds:
                        description: How long `get_action` waits for a sampler's policy.
                        maximum: 86400
                        minimum: 0.1
                        type: number
                        x-kubernetes-validations:
                        - message: must be at least 0.1
                          rule: self > 0.0
                        default: 30
                      maxOpenEpisodes:
                        description: In each worker.
                        maximum: 100000
                        minimum: 1
                        type: integer
                        default: 1000
                      maxBodyBytes:
                        description: The largest body that one call may have, in bytes.
                        maximum: 33554432
                        minimum: 1024
                        type: integer
                        default: 4194304
                      localPort:
                        maximum: 65535
                        minimum: 1
                        type: integer
                        description: The port of the API in a local run, on 127.0.0.1. By default, any free one.
                    type: object
                    x-kubernetes-validations:
                    - message: set both observationSpace and actionSpace, or neither
                      rule: has(self.observationSpace) == has(self.actionSpace)
                type: object
                x-kubernetes-validations:
                - message: type unity and the field unity go together
                  rule: (self.type == 'unity') == has(self.unity)
                - message: the field external needs type external
                  rule: self.type == 'external' || !has(self.external)
                - message: type unity takes none of id, factory, imports, kwargs, maxEpisodeSteps, wrappers, tasks
                  rule: self.type != 'unity' || !(has(self.id) || has(self.factory) || has(self.imports) || has(self.kwargs)
                    || has(self.maxEpisodeSteps) || has(self.wrappers) || has(self.tasks))
                - message: type pettingzoo takes none of id, benchmark
                  rule: self.type != 'pettingzoo' || !(has(self.id) || has(self.benchmark))
                - message: type external takes none of maxEpisodeSteps, wrappers, tasks, python
                  rule: self.type != 'external' || !(has(self.maxEpisodeSteps) || has(self.wrappers) || has(self.tasks)
                    || has(self.python))
                - message: a benchmark brings its own env, so it takes no id or factory, and no type unity or external
                  rule: '!has(self.benchmark) || !(has(self.id) || has(self.factory) || self.type in [''unity'',
                    ''external''] || (has(self.tasks) && self.tasks.exists(it, has(it.id))))'
                - message: the env types unity and external are not reset for each episode, so no resetOptions or
                    resetAttributes
                  rule: '!(self.type in [''unity'', ''external'']) || !(has(self.resetOptions) || has(self.resetAttributes))'
                - message: type external takes its spaces from exactly one of id, factory and external.observationSpace
                  rule: self.type != 'external' || [has(self.id), has(self.factory), has(self.external) && has(self.external.observationSpace)].exists_one(given,
                    given)
                - message: set exactly one of id, factory and benchmark, or give every task an id
                  rule: 'self.type in [''unity'', ''external''] || has(self.benchmark) || (has(self.id) || has(self.factory)
                    ? has(self.id) != has(self.factory) : has(self.tasks) && size(self.tasks) > 0 && self.tasks.all(task,
                    has(task.id)))'
                - message: two tasks have the same name
                  rule: '!has(self.tasks) || self.tasks.all(a, self.tasks.exists_one(b, a.name == b.name))'
              source:
                description: 'Your own files: the working directory and import path of simulators, policies and
                  `driver`. A local run takes a ConfigMap from the manifest''s file, and otherwise uses the manifest''s
                  folder. So does `gymfleet submit`, if you leave this out.'
                properties:
                  configMap:
                    maxLength: 253
                    pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                    type: string
                    description: A ConfigMap in the job's namespace, each of whose keys is a file. Set this or `claimName`.
                  claimName:
                    maxLength: 253
                    pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                    type: string
                    description: A PersistentVolumeClaim in the job's namespace, mounted read-only. Set this or
                      `configMap`.
                  path:
                    maxLength: 253
                    pattern: ^\.?[A-Za-z0-9_-][A-Za-z0-9_.-]*(/\.?[A-Za-z0-9_-][A-Za-z0-9_.-]*)*/?$
                    type: string
                    description: A folder on that volume. By default, its top.
                  upload:
                    description: '`gymfleet submit` sets this, in a job that names no other source.'
                    properties:
                      digest:
                        description: The SHA-256 of its archive.
                        maxLength: 64
                        pattern: ^[0-9a-f]{64}$
                        type: string
                      archiveBytes:
                        description: The size of that archive.
                        maximum: 400000000
                        minimum: 1
                        type: integer
                      folderBytes:
                        description: The size of its files.
                        maximum: 200000000
                        minimum: 0
                        type: integer
                    required:
                    - digest
                    - archiveBytes
                    - folderBytes
                    type: object
                type: object
                x-kubernetes-validations:
                - message: set exactly one of configMap and claimName
                  rule: '[has(self.configMap), has(self.claimName), has(self.upload)].exists_one(given, given)'
                - message: path needs claimName
                  rule: '!has(self.path) || has(self.claimName)'
              largeFiles:
                description: Folders beside the manifest, such as checkpoints, that reach pods through a claim or
                  a bucket. On a cluster only.
                items:
                  description: A folder that is too large for `gymfleet submit`, and that `gymfleet upload` copies
                    instead.
                  properties:
                    path:
                      description: The folder, relative to the manifest's. Pods have it at the same relative path.
                      maxLength: 253
                      pattern: ^\.?[A-Za-z0-9_-][A-Za-z0-9_.-]*(/\.?[A-Za-z0-9_-][A-Za-z0-9_.-]*)*/?$
                      type: string
                    claimName:
                      maxLength: 253
                      pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                      type: string
                      description: The PersistentVolumeClaim that holds it at that path, mounted read-only. Set
                        this or `url`.
                    url:
                      maxLength: 512
                      pattern: ^(s3|gs)://[a-z0-9][a-z0-9._-]*(/\.?[A-Za-z0-9_=+@,-][A-Za-z0-9_.=+@,:-]*)*/?$
                      type: string
                      description: The folder in a bucket that holds its files. Each pod downloads them before it
                        starts.
                    secretName:
                      maxLength: 253
                      pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                      type: string
                      description: A Secret of the usual variables for that bucket, as in `output`.
                    endpoint:
                      maxLength: 512
                      pattern: ^https?://([A-Za-z0-9][A-Za-z0-9.-]*|\[[0-9A-Fa-f:]+\])(:([1-9][0-9]{0,3}|[1-5][0-9]{4}|6[0-4][0-9]{3}|65[0-4][0-9]{2}|655[0-2][0-9]|6553[0-5]))?(/[A-Za-z0-9._~/-]*)?$
                      type: string
                      description: An S3 server other than Amazon's.
                    roles:
                      description: The pods that get it, of `worker`, `driver`, `policy` and `server`. By default,
                        all that run your code.
                      items:
                        enum:
                        - worker
                        - driver
                        - policy
                        - server
                        type: string
                      maxItems: 4
                      type: array
                  required:
                  - path
                  type: object
                  x-kubernetes-validations:
                  - message: set exactly one of claimName and url
                    rule: has(self.claimName) != has(self.url)
                  - message: secretName and endpoint need url
                    rule: has(self.url) || !(has(self.secretName) || has(self.endpoint))
                maxItems: 8
                type: array
              requirements:
                description: Lines of a pip requirements file, installed for policies, `driver` and all else that
                  runs on Ray. Simulators do not see them.
                items:
                  maxLength: 512
                  pattern: ^[^\x00-\x20][^\x00-\x1f]*$
                  type: string
                maxItems: 64
                type: array
              replicas:
                description: Worker pods, and the target of `kubectl scale`. With `autoscaling`, the least there
                  are. In a local run, agents.
                maximum: 10000
                minimum: 0
                type: integer
                default: 1
              autoscaling:
                description: Add workers when Ray has requests for this job's simulators that must wait. On a cluster
                  only.
                properties:
                  maxReplicas:
                    description: The most workers that demand can bring. `replicas` is then the least.
                    maximum: 10000
                    minimum: 1
                    type: integer
                  idleSeconds:
                    description: A worker goes once it has had no Ray work, and no request has had to wait, for
                      this long.
                    maximum: 2147483647
                    minimum: 5
                    type: integer
                    default: 60
                required:
                - maxReplicas
                type: object
              update:
                description: The pace at which workers are replaced when their settings change. On a cluster only.
                properties:
                  maxSurge:
                    description: 'Extra workers during an update: a count, or a percentage of those wanted, rounded
                      up.'
                    maxLength: 32
                    maximum: 2147483647
                    minimum: 0
                    pattern: ^(100|[0-9]{1,2}(\.[0-9]{1,6})?)%$
                    x-kubernetes-int-or-string: true
                    default: 25%
                  maxUnavailable:
                    description: 'Workers that may be missing during an update: a count, or a percentage, rounded
                      down.'
                    maxLength: 32
                    maximum: 2147483647
                    minimum: 0
                    pattern: ^(100|[0-9]{1,2}(\.[0-9]{1,6})?)%$
                    x-kubernetes-int-or-string: true
                    default: 0
                type: object
                x-kubernetes-validations:
                - message: maxSurge and maxUnavailable cannot both be 0, or no worker could ever be replaced
                  rule: '!(has(self.maxSurge) && string(self.maxSurge).matches(''^[0.]+%?$'') && has(self.maxUnavailable)
                    && string(self.maxUnavailable).matches(''^[0.]+%?$''))'
                default: {}
              drainSeconds:
                description: Time that a worker which is told to stop has to finish its episodes and other Ray work.
                maximum: 86400
                minimum: 0
                type: integer
                default: 60
              simulatorsPerReplica:
                description: Simulator processes in each worker.
                maximum: 256
                minimum: 1
                type: integer
                default: 1
              envsPerSimulator:
                description: Envs in each simulator. The policy sees them as one batch.
                maximum: 1024
                minimum: 1
                type: integer
                default: 1
              seed:
                description: Keys the permutation that turns an episode's index into its seed.
                maximum: 9007199254740991
                minimum: 0
                type: integer
                default: 0
              rendering:
                description: How frames are drawn, and whether observations hold them.
                properties:
                  mode:
                    description: '`none`: no display or GL; an engine''s CPU rasteriser still works. `xvfb`: an
                      X display with software GL. `egl`: software GL with no display. `gpu`: NVIDIA''s GL, with
                      and without the display. By default `none`, or the benchmark''s.'
                    enum:
                    - none
                    - xvfb
                    - egl
                    - gpu
                    type: string
                  observe:
                    description: 'What an observation is: the env''s own, its rendered frame, or a dict with the
                      keys `state` and `pixels`. By default `state`, or the benchmark''s, whose observation is always
                      a dict.'
                    enum:
                    - state
                    - pixels
                    - both
                    type: string
                  cameras:
                    items:
                      maxLength: 128
                      pattern: ^[^\x00-\x1f\x7f]+$
                      type: string
                    maxItems: 16
                    minItems: 1
                    type: array
                    description: Names of cameras of the benchmark, or in the env's MuJoCo model. `pixels` is then
                      a dict with these keys, and videos show the first.
                  width:
                    maximum: 8192
                    minimum: 2
                    type: integer
                    description: A frame's width, in pixels. By default, the env's own.
                  height:
                    maximum: 8192
                    minimum: 2
                    type: integer
                    description: A frame's height, in pixels. By default, the env's own.
                  quality:
                    description: '`fast` drops shadows, reflections and anti-aliasing, where the engine has them.'
                    enum:
                    - default
                    - fast
                    type: string
                    default: default
                  allowFlatFrames:
                    description: Let a worker be ready although its frames are all one colour.
                    type: boolean
                    default: false
                  gpus:
                    description: GPUs of each worker in mode `gpu`. Its simulators take them in turn.
                    maximum: 64
                    minimum: 1
                    type: integer
                    default: 1
                  runtimeClassName:
                    maxLength: 253
                    pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                    type: string
                    description: The workers' RuntimeClass in mode `gpu`, where NVIDIA's runtime is not the nodes'
                      default. On a cluster only.
                type: object
                x-kubernetes-validations:
                - message: gpus and runtimeClassName need mode gpu
                  rule: (has(self.mode) && self.mode == 'gpu') || ((!has(self.gpus) || self.gpus == 1) && !has(self.runtimeClassName))
                default: {}
              health:
                description: Deadlines, what to do about bad data, and when to replace a simulator that has not
                  failed.
                properties:
                  startTimeoutSeconds:
                    description: Time a simulator has to build, reset and step its envs once.
                    maximum: 86400
                    minimum: 0.1
                    type: number
                    x-kubernetes-validations:
                    - message: must be at least 0.1
                      rule: self > 0.0
                  resetTimeoutSeconds:
                    description: Time for one `reset` of one env.
                    maximum: 86400
                    minimum: 0.1
                    type: number
                    x-kubernetes-validations:
                    - message: must be at least 0.1
                      rule: self > 0.0
                  stepTimeoutSeconds:
                    description: Time for one `step` of one env, and for a connection check.
                    maximum: 86400
                    minimum: 0.1
                    type: number
                    x-kubernetes-validations:
                    - message: must be at least 0.1
                      rule: self > 0.0
                    default: 30
                  policyTimeoutSeconds:
                    description: Time for one call of a sampler's or `collect`'s policy. Loading it may take ten
                      times as long.
                    maximum: 86400
                    minimum: 0.1
                    type: number
                    x-kubernetes-validations:
                    - message: must be at least 0.1
                      rule: self > 0.0
                    default: 120
                  closeTimeoutSeconds:
                    description: Time a simulator has to close its envs.
                    maximum: 86400
                    minimum: 0.1
                    type: number
                    x-kubernetes-validations:
                    - message: must be at least 0.1
                      rule: self > 0.0
                    default: 5
                  probePeriodSeconds:
                    description: How often a simulator's connections to its engine and its display are checked.
                    maximum: 86400
                    minimum: 0.1
                    type: number
                    x-kubernetes-validations:
                    - message: must be at least 0.1
                      rule: self > 0.0
                    default: 5
                  outOfSpace:
                    description: What to do about a finite observation outside its space. `warn` says so once, and
                      changes nothing.
                    enum:
                    - warn
                    - clip
                    - fault
                    type: string
                    default: warn
                  maxFailedEpisodes:
                    maxLength: 32
                    maximum: 2147483647
                    minimum: 0
                    pattern: ^(100|[0-9]{1,2}(\.[0-9]{1,6})?)%$
                    x-kubernetes-int-or-string: true
                    description: 'Episodes in which the simulator may fault on every try before the run fails: a
                      count, or a percentage of the episodes asked for. A percentage above 0 allows at least one.
                      Without this, `collect` and samplers allow 1%, and an evaluation, which scores such episodes
                      as failures, has no limit.'
                  maxEpisodeMemory:
                    maxLength: 32
                    minimum: 0
                    pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,2})?$
                    x-kubernetes-int-or-string: true
                    description: A run stops at an episode that holds more than this, such as `4Gi`. By default
                      1Gi, or less where a worker's episodes would together take over half of its memory.
                  recycle:
                    description: Replace simulators between episodes. This is not a fault.
                    properties:
                      afterEpisodes:
                        maximum: 2147483647
                        minimum: 1
                        type: integer
                        description: Begin no more episodes in a simulator that has begun this many. With 1, each
                          gets a new env.
                      memory:
                        maxLength: 32
                        minimum: 0
                        pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,2})?$
                        x-kubernetes-int-or-string: true
                        description: Begin no more episodes in a simulator whose processes hold more resident memory
                          than this, such as `2Gi`.
                    type: object
                    x-kubernetes-validations:
                    - message: memory must be at least 1Mi; a plain number is bytes, and m is not M
                      rule: '!has(self.memory) || !quantity(string(self.memory)).isLessThan(quantity(''1Mi''))'
                type: object
                x-kubernetes-validations:
                - message: maxEpisodeMemory must be at least 1Mi; a plain number is bytes, and m is not M
                  rule: '!has(self.maxEpisodeMemory) || !quantity(string(self.maxEpisodeMemory)).isLessThan(quantity(''1Mi''))'
                default: {}
              collect:
                description: Collect episodes, then end. Without this, `evaluate` or `driver` the job is a standing
                  fleet. Its container is named `driver`.
                properties:
                  resources:
                    description: Requests and limits of the main container. On a cluster only.
                    properties:
                      requests:
                        additionalProperties:
                          maxItems: 0
                          maxProperties: 0
                          minItems: 1
                          minProperties: 1
                          minimum: 0
                          not:
                            enum:
                            - true
                            - false
                          pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,2})?$
                          x-kubernetes-preserve-unknown-fields: true
                        description: 'What the container reserves, such as `cpu: 500m` or `memory: 2Gi`.'
                        type: object
                      limits:
                        additionalProperties:
                          maxItems: 0
                          maxProperties: 0
                          minItems: 1
                          minProperties: 1
                          minimum: 0
                          not:
                            enum:
                            - true
                            - false
                          pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,2})?$
                          x-kubernetes-preserve-unknown-fields: true
                        description: What the container may use at most.
                        type: object
                    type: object
                  podTemplate:
                    description: Merged over the generated pod. On a cluster only.
                    properties:
                      metadata:
                        description: Labels and annotations of the pod.
                        properties:
                          labels:
                            additionalProperties:
                              nullable: true
                              type: string
                            description: Extra labels. Those that gymfleet sets cannot be changed.
                            type: object
                          annotations:
                            additionalProperties:
                              nullable: true
                              type: string
                            description: Extra annotations.
                            type: object
                        type: object
                      spec:
                        description: Any part of a PodSpec. Containers, volumes and env merge by name, and `null`
                          removes a default.
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                    type: object
                  claimSize:
                    maxLength: 32
                    minimum: 0
                    pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,2})?$
                    x-kubernetes-int-or-string: true
                    description: The size of the claim that a job without `output` gets, such as `200Gi`. By default
                      10Gi. On a cluster only.
                  policy:
                    description: '`random`; `module:attribute` naming a callable that maps a batch of observations
                      to actions; the path of a Stable-Baselines3 `.zip`, an RL Zoo run''s folder or an `.onnx`
                      file; or a LeRobot checkpoint''s folder or Hub id.'
                    maxLength: 253
                    pattern: ^(random|[A-Za-z_][A-Za-z0-9_]*(\.[A-Za-z_][A-Za-z0-9_]*)*:[A-Za-z_][A-Za-z0-9_]*(\.[A-Za-z_][A-Za-z0-9_]*)*|[^\x00-\x1f\x7f]+(\.(zip|onnx)|/|-v[0-9]+_[0-9][0-9a-f_-]*)|[^\x00-\x1f\x7f:/]*/[^\x00-\x1f\x7f:]+)$
                    type: string
                    default: random
                  policyKwargs:
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                    description: If set, even to `{}`, `policy` names a factory, which is called with these for
                      each copy. For a file, its options.
                  shared:
                    description: Load the policy once for each replica instead of once for each simulator, and batch
                      all their rows.
                    properties:
                      resources:
                        description: Requests and limits of the main container. On a cluster only.
                        properties:
                          requests:
                            additionalProperties:
                              maxItems: 0
                              maxProperties: 0
                              minItems: 1
                              minProperties: 1
                              minimum: 0
                              not:
                                enum:
                                - true
                                - false
                              pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,2})?$
                              x-kubernetes-preserve-unknown-fields: true
                            description: 'What the container reserves, such as `cpu: 500m` or `memory: 2Gi`.'
                            type: object
                          limits:
                            additionalProperties:
                              maxItems: 0
                              maxProperties: 0
                              minItems: 1
                              minProperties: 1
                              minimum: 0
                              not:
                                enum:
                                - true
                                - false
                              pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,2})?$
                              x-kubernetes-preserve-unknown-fields: true
                            description: What the container may use at most.
                            type: object
                        type: object
                      podTemplate:
                        description: Merged over the generated pod. On a cluster only.
                        properties:
                          metadata:
                            description: Labels and annotations of the pod.
                            properties:
                              labels:
                                additionalProperties:
                                  nullable: true
                                  type: string
                                description: Extra labels. Those that gymfleet sets cannot be changed.
                                type: object
                              annotations:
                                additionalProperties:
                                  nullable: true
                                  type: string
                                description: Extra annotations.
                                type: object
                            type: object
                          spec:
                            description: Any part of a PodSpec. Containers, volumes and env merge by name, and `null`
                              removes a default.
                            type: object
                            x-kubernetes-preserve-unknown-fields: true
                        type: object
                      replicas:
                        description: Copies of the policy. On a cluster each has a pod, whose container is named
                          `policy`.
                        maximum: 256
                        minimum: 1
                        type: integer
                        default: 1
                      maxBatch:
                        description: The most rows that the policy gets in one call.
                        maximum: 65536
                        minimum: 1
                        type: integer
                        default: 16
                      image:
                        maxLength: 512
                        pattern: ^[A-Za-z0-9][A-Za-z0-9_.:/@-]*$
                        type: string
                        description: Instead of `spec.image`. It must be built on the worker image. On a cluster
                          only.
                    type: object
                  server:
                    description: 'Instead of `policy`: ask a server for actions.'
                    properties:
                      resources:
                        description: Requests and limits of the main container. On a cluster only.
                        properties:
                          requests:
                            additionalProperties:
                              maxItems: 0
                              maxProperties: 0
                              minItems: 1
                              minProperties: 1
                              minimum: 0
                              not:
                                enum:
                                - true
                                - false
                              pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,2})?$
                              x-kubernetes-preserve-unknown-fields: true
                            description: 'What the container reserves, such as `cpu: 500m` or `memory: 2Gi`.'
                            type: object
                          limits:
                            additionalProperties:
                              maxItems: 0
                              maxProperties: 0
                              minItems: 1
                              minProperties: 1
                              minimum: 0
                              not:
                                enum:
                                - true
                                - false
                              pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,2})?$
                              x-kubernetes-preserve-unknown-fields: true
                            description: What the container may use at most.
                            type: object
                        type: object
                      podTemplate:
                        description: Merged over the generated pod. On a cluster only.
                        properties:
                          metadata:
                            description: Labels and annotations of the pod.
                            properties:
                              labels:
                                additionalProperties:
                                  nullable: true
                                  type: string
                                description: Extra labels. Those that gymfleet sets cannot be changed.
                                type: object
                              annotations:
                                additionalProperties:
                                  nullable: true
                                  type: string
                                description: Extra annotations.
                                type: object
                            type: object
                          spec:
                            description: Any part of a PodSpec. Containers, volumes and env merge by name, and `null`
                              removes a default.
                            type: object
                            x-kubernetes-preserve-unknown-fields: true
                        type: object
                      protocol:
                        description: What the server speaks.
                        enum:
                        - openpi
                        - vla-eval
                        - gr00t
                        type: string
                      url:
                        maxLength: 512
                        pattern: ^(wss?://([A-Za-z0-9][A-Za-z0-9.-]*|\[[0-9A-Fa-f:]+\])(:([1-9][0-9]{0,3}|[1-5][0-9]{4}|6[0-4][0-9]{3}|65[0-4][0-9]{2}|655[0-2][0-9]|6553[0-5]))?(/[A-Za-z0-9._~%/-]*)?|tcp://([A-Za-z0-9][A-Za-z0-9.-]*|\[[0-9A-Fa-f:]+\]):([1-9][0-9]{0,3}|[1-5][0-9]{4}|6[0-4][0-9]{3}|65[0-4][0-9]{2}|655[0-2][0-9]|6553[0-5]))$
                        type: string
                        description: A server that runs already, such as `ws://pi0:8000` or `tcp://gr00t:5555`.
                          Set this or `command`.
                      command:
                        items:
                          pattern: ^[^\x00]*$
                          type: string
                        maxItems: 256
                        minItems: 1
                        type: array
                        description: The program and arguments of a server for gymfleet to run. No shell reads them.
                          Set this or `url`.
                      image:
                        maxLength: 512
                        pattern: ^[A-Za-z0-9][A-Za-z0-9_.:/@-]*$
                        type: string
                        description: The image of `command`, which needs no gymfleet. By default `spec.image`. On
                          a cluster only.
                      port:
                        description: Where `command` listens. It also gets this as `$PORT`. gr00t needs another,
                          usually 5555.
                        maximum: 65535
                        minimum: 1
                        type: integer
                        default: 8000
                      replicas:
                        description: Pods that run `command`, in a container named `server`. On a cluster only.
                        maximum: 256
                        minimum: 1
                        type: integer
                        default: 1
                      keySecret:
                        maxLength: 253
                        pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                        type: string
                        description: A Secret whose key `api_key` holds the server's API key. A local run reads
                          `$GYMFLEET_SERVER_KEY`.
                      timeoutSeconds:
                        description: Time for one call to the server.
                        maximum: 86400
                        minimum: 0.1
                        type: number
                        x-kubernetes-validations:
                        - message: must be at least 0.1
                          rule: self > 0.0
                        default: 120
                      startTimeoutSeconds:
                        maximum: 86400
                        minimum: 0.1
                        type: number
                        x-kubernetes-validations:
                        - message: must be at least 0.1
                          rule: self > 0.0
                        description: How long the server may take no connection, at first or after it has failed.
                          By default 120 with `url`, and 1200 with `command`.
                      adapter:
                        maxLength: 253
                        pattern: ^[A-Za-z_][A-Za-z0-9_]*(\.[A-Za-z_][A-Za-z0-9_]*)*:[A-Za-z_][A-Za-z0-9_]*(\.[A-Za-z_][A-Za-z0-9_]*)*$
                        type: string
                        description: '`module:attribute`, called as `adapter(observation, context, infer)` for one
                          row. It returns that row''s action or chunk. By default, a benchmark''s server gets what
                          its project''s own client sends.'
                      oneEpisodeAtATime:
                        type: boolean
                        description: Whether the server keeps one memory for all its connections. By default, true
                          if a vla-eval server's greeting or a few trial calls show that.
                    required:
                    - protocol
                    type: object
                    x-kubernetes-validations:
                    - message: set exactly one of url and command
                      rule: has(self.url) != has(self.command)
                    - message: image, port and replicas are for a server with command; a url has its port in it
                      rule: has(self.command) || (!has(self.image) && self.port == 8000 && self.replicas == 1)
                    - message: the url starts with tcp:// for gr00t, and with ws:// or wss:// for the other protocols
                      rule: '!has(self.url) || self.url.startsWith(''tcp://'') == (self.protocol == ''gr00t'')'
                    - message: gr00t with command needs a port other than the default, 8000; NVIDIA's server listens
                        on 5555
                      rule: '!has(self.command) || self.protocol != ''gr00t'' || self.port != 8000'
                  chunk:
                    maximum: 1000
                    minimum: 1
                    type: integer
                    description: The policy returns at least this many actions for each row, and this many are carried
                      out before it is asked again. By default a LeRobot checkpoint's `n_action_steps`, and for
                      a server on a benchmark, as many as its project's own client carries out.
                  policyGpus:
                    description: The fraction of one of its worker's GPUs that each runner asks Ray for. A worker
                      has one runner for each simulator.
                    maximum: 1
                    minimum: 0
                    type: number
                    default: 0
                  episodes:
                    description: How many episodes to collect.
                    maximum: 2147483647
                    minimum: 1
                    type: integer
                  agents:
                    additionalProperties:
                      description: The fields that describe one policy.
                      properties:
                        policy:
                          description: '`random`; `module:attribute` naming a callable that maps a batch of observations
                            to actions; the path of a Stable-Baselines3 `.zip`, an RL Zoo run''s folder or an `.onnx`
                            file; or a LeRobot checkpoint''s folder or Hub id.'
                          maxLength: 253
                          pattern: ^(random|[A-Za-z_][A-Za-z0-9_]*(\.[A-Za-z_][A-Za-z0-9_]*)*:[A-Za-z_][A-Za-z0-9_]*(\.[A-Za-z_][A-Za-z0-9_]*)*|[^\x00-\x1f\x7f]+(\.(zip|onnx)|/|-v[0-9]+_[0-9][0-9a-f_-]*)|[^\x00-\x1f\x7f:/]*/[^\x00-\x1f\x7f:]+)$
                          type: string
                          default: random
                        policyKwargs:
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                          description: If set, even to `{}`, `policy` names a factory, which is called with these
                            for each copy. For a file, its options.
                        shared:
                          description: Load the policy once for each replica instead of once for each simulator,
                            and batch all their rows.
                          properties:
                            resources:
                              description: Requests and limits of the main container. On a cluster only.
                              properties:
                                requests:
                                  additionalProperties:
                                    maxItems: 0
                                    maxProperties: 0
                                    minItems: 1
                                    minProperties: 1
                                    minimum: 0
                                    not:
                                      enum:
                                      - true
                                      - false
                                    pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,2})?$
                                    x-kubernetes-preserve-unknown-fields: true
                                  description: 'What the container reserves, such as `cpu: 500m` or `memory: 2Gi`.'
                                  type: object
                                limits:
                                  additionalProperties:
                                    maxItems: 0
                                    maxProperties: 0
                                    minItems: 1
                                    minProperties: 1
                                    minimum: 0
                                    not:
                                      enum:
                                      - true
                                      - false
                                    pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,2})?$
                                    x-kubernetes-preserve-unknown-fields: true
                                  description: What the container may use at most.
                                  type: object
                              type: object
                            podTemplate:
                              description: Merged over the generated pod. On a cluster only.
                              properties:
                                metadata:
                                  description: Labels and annotations of the pod.
                                  properties:
                                    labels:
                                      additionalProperties:
                                        nullable: true
                                        type: string
                                      description: Extra labels. Those that gymfleet sets cannot be changed.
                                      type: object
                                    annotations:
                                      additionalProperties:
                                        nullable: true
                                        type: string
                                      description: Extra annotations.
                                      type: object
                                  type: object
                                spec:
                                  description: Any part of a PodSpec. Containers, volumes and env merge by name,
                                    and `null` removes a default.
                                  type: object
                                  x-kubernetes-preserve-unknown-fields: true
                              type: object
                            replicas:
                              description: Copies of the policy. On a cluster each has a pod, whose container is
                                named `policy`.
                              maximum: 256
                              minimum: 1
                              type: integer
                              default: 1
                            maxBatch:
                              description: The most rows that the policy gets in one call.
                              maximum: 65536
                              minimum: 1
                              type: integer
                              default: 16
                            image:
                              maxLength: 512
                              pattern: ^[A-Za-z0-9][A-Za-z0-9_.:/@-]*$
                              type: string
                              description: Instead of `spec.image`. It must be built on the worker image. On a cluster
                                only.
                          type: object
                        server:
                          description: 'Instead of `policy`: ask a server for actions.'
                          properties:
                            resources:
                              description: Requests and limits of the main container. On a cluster only.
                              properties:
                                requests:
                                  additionalProperties:
                                    maxItems: 0
                                    maxProperties: 0
                                    minItems: 1
                                    minProperties: 1
                                    minimum: 0
                                    not:
                                      enum:
                                      - true
                                      - false
                                    pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,2})?$
                                    x-kubernetes-preserve-unknown-fields: true
                                  description: 'What the container reserves, such as `cpu: 500m` or `memory: 2Gi`.'
                                  type: object
                                limits:
                                  additionalProperties:
                                    maxItems: 0
                                    maxProperties: 0
                                    minItems: 1
                                    minProperties: 1
                                    minimum: 0
                                    not:
                                      enum:
                                      - true
                                      - false
                                    pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,2})?$
                                    x-kubernetes-preserve-unknown-fields: true
                                  description: What the container may use at most.
                                  type: object
                              type: object
                            podTemplate:
                              description: Merged over the generated pod. On a cluster only.
                              properties:
                                metadata:
                                  description: Labels and annotations of the pod.
                                  properties:
                                    labels:
                                      additionalProperties:
                                        nullable: true
                                        type: string
                                      description: Extra labels. Those that gymfleet sets cannot be changed.
                                      type: object
                                    annotations:
                                      additionalProperties:
                                        nullable: true
                                        type: string
                                      description: Extra annotations.
                                      type: object
                                  type: object
                                spec:
                                  description: Any part of a PodSpec. Containers, volumes and env merge by name,
                                    and `null` removes a default.
                                  type: object
                                  x-kubernetes-preserve-unknown-fields: true
                              type: object
                            protocol:
                              description: What the server speaks.
                              enum:
                              - openpi
                              - vla-eval
                              - gr00t
                              type: string
                            url:
                              maxLength: 512
                              pattern: ^(wss?://([A-Za-z0-9][A-Za-z0-9.-]*|\[[0-9A-Fa-f:]+\])(:([1-9][0-9]{0,3}|[1-5][0-9]{4}|6[0-4][0-9]{3}|65[0-4][0-9]{2}|655[0-2][0-9]|6553[0-5]))?(/[A-Za-z0-9._~%/-]*)?|tcp://([A-Za-z0-9][A-Za-z0-9.-]*|\[[0-9A-Fa-f:]+\]):([1-9][0-9]{0,3}|[1-5][0-9]{4}|6[0-4][0-9]{3}|65[0-4][0-9]{2}|655[0-2][0-9]|6553[0-5]))$
                              type: string
                              description: A server that runs already, such as `ws://pi0:8000` or `tcp://gr00t:5555`.
                                Set this or `command`.
                            command:
                              items:
                                pattern: ^[^\x00]*$
                                type: string
                              maxItems: 256
                              minItems: 1
                              type: array
                              description: The program and arguments of a server for gymfleet to run. No shell reads
                                them. Set this or `url`.
                            image:
                              maxLength: 512
                              pattern: ^[A-Za-z0-9][A-Za-z0-9_.:/@-]*$
                              type: string
                              description: The image of `command`, which needs no gymfleet. By default `spec.image`.
                                On a cluster only.
                            port:
                              description: Where `command` listens. It also gets this as `$PORT`. gr00t needs another,
                                usually 5555.
                              maximum: 65535
                              minimum: 1
                              type: integer
                              default: 8000
                            replicas:
                              description: Pods that run `command`, in a container named `server`. On a cluster
                                only.
                              maximum: 256
                              minimum: 1
                              type: integer
                              default: 1
                            keySecret:
                              maxLength: 253
                              pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                              type: string
                              description: A Secret whose key `api_key` holds the server's API key. A local run
                                reads `$GYMFLEET_SERVER_KEY`.
                            timeoutSeconds:
                              description: Time for one call to the server.
                              maximum: 86400
                              minimum: 0.1
                              type: number
                              x-kubernetes-validations:
                              - message: must be at least 0.1
                                rule: self > 0.0
                              default: 120
                            startTimeoutSeconds:
                              maximum: 86400
                              minimum: 0.1
                              type: number
                              x-kubernetes-validations:
                              - message: must be at least 0.1
                                rule: self > 0.0
                              description: How long the server may take no connection, at first or after it has
                                failed. By default 120 with `url`, and 1200 with `command`.
                            adapter:
                              maxLength: 253
                              pattern: ^[A-Za-z_][A-Za-z0-9_]*(\.[A-Za-z_][A-Za-z0-9_]*)*:[A-Za-z_][A-Za-z0-9_]*(\.[A-Za-z_][A-Za-z0-9_]*)*$
                              type: string
                              description: '`module:attribute`, called as `adapter(observation, context, infer)`
                                for one row. It returns that row''s action or chunk. By default, a benchmark''s
                                server gets what its project''s own client sends.'
                            oneEpisodeAtATime:
                              type: boolean
                              description: Whether the server keeps one memory for all its connections. By default,
                                true if a vla-eval server's greeting or a few trial calls show that.
                          required:
                          - protocol
                          type: object
                          x-kubernetes-validations:
                          - message: set exactly one of url and command
                            rule: has(self.url) != has(self.command)
                          - message: image, port and replicas are for a server with command; a url has its port
                              in it
                            rule: has(self.command) || (!has(self.image) && self.port == 8000 && self.replicas ==
                              1)
                          - message: the url starts with tcp:// for gr00t, and with ws:// or wss:// for the other
                              protocols
                            rule: '!has(self.url) || self.url.startsWith(''tcp://'') == (self.protocol == ''gr00t'')'
                          - message: gr00t with command needs a port other than the default, 8000; NVIDIA's server
                              listens on 5555
                            rule: '!has(self.command) || self.protocol != ''gr00t'' || self.port != 8000'
                        chunk:
                          maximum: 1000
                          minimum: 1
                          type: integer
                          description: The policy returns at least this many actions for each row, and this many
                            are carried out before it is asked again. By default a LeRobot checkpoint's `n_action_steps`,
                            and for a server on a benchmark, as many as its project's own client carries out.
                        policyGpus:
                          description: The fraction of one of its worker's GPUs that each runner asks Ray for. A
                            worker has one runner for each simulator.
                          maximum: 1
                          minimum: 0
                          type: number
                          default: 0
                      type: object
                      x-kubernetes-validations:
                      - message: policyKwargs needs a policy that names a factory
                        rule: '!has(self.policyKwargs) || self.policy != ''random'''
                      - message: server takes the place of policy and shared; leave those out
                        rule: '!has(self.server) || (self.policy == ''random'' && !has(self.shared))'
                      - message: policyGpus is for a policy beside each simulator; with shared or server, put the
                          GPU in their resources
                        rule: self.policyGpus == 0.0 || !(has(self.shared) || has(self.server))
                    maxProperties: 16
                    minProperties: 1
                    type: object
                    description: 'Instead of `policy`, in an env of several agents: a policy for each pattern of
                      their names, such as `"red_*"`. Each has the fields from `policy` to `policyGpus`.'
                  keep:
                    description: '`successes` keeps only episodes that succeeded, and goes on until each task has
                      its share of them.'
                    enum:
                    - all
                    - successes
                    type: string
                    default: all
                  maxAttempts:
                    maximum: 2147483647
                    minimum: 1
                    type: integer
                    description: 'With `keep: successes`, the most episodes to try, shared evenly among the tasks.
                      By default ten times `episodes`, and at least 100 for each task, but no more than a benchmark
                      has starts.'
                  videos:
                    description: Write the first this many episodes as MP4 files too.
                    maximum: 1000
                    minimum: 0
                    type: integer
                    default: 0
                required:
                - episodes
                type: object
                x-kubernetes-validations:
                - message: policyKwargs needs a policy that names a factory
                  rule: '!has(self.policyKwargs) || self.policy != ''random'''
                - message: server takes the place of policy and shared; leave those out
                  rule: '!has(self.server) || (self.policy == ''random'' && !has(self.shared))'
                - message: policyGpus is for a policy beside each simulator; with shared or server, put the GPU
                    in their resources
                  rule: self.policyGpus == 0.0 || !(has(self.shared) || has(self.server))
                - message: 'maxAttempts needs keep: successes, and must be at least episodes'
                  rule: '!has(self.maxAttempts) || (self.keep == ''successes'' && self.maxAttempts >= self.episodes)'
                - message: with agents, each pattern has its own policy, shared, server and chunk; leave those out
                    here
                  rule: '!has(self.agents) || (self.policy == ''random'' && !has(self.shared) && !has(self.server)
                    && !has(self.chunk))'
              evaluate:
                description: 'Instead of `collect`: score and compare policies, then end. Its container is named
                  `driver`.'
                properties:
                  resources:
                    description: Requests and limits of the main container. On a cluster only.
                    properties:
                      requests:
                        additionalProperties:
                          maxItems: 0
                          maxProperties: 0
                          minItems: 1
                          minProperties: 1
                          minimum: 0
                          not:
                            enum:
                            - true
                            - false
                          pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,2})?$
                          x-kubernetes-preserve-unknown-fields: true
                        description: 'What the container reserves, such as `cpu: 500m` or `memory: 2Gi`.'
                        type: object
                      limits:
                        additionalProperties:
                          maxItems: 0
                          maxProperties: 0
                          minItems: 1
                          minProperties: 1
                          minimum: 0
                          not:
                            enum:
                            - true
                            - false
                          pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,2})?$
                          x-kubernetes-preserve-unknown-fields: true
                        description: What the container may use at most.
                        type: object
                    type: object
                  podTemplate:
                    description: Merged over the generated pod. On a cluster only.
                    properties:
                      metadata:
                        description: Labels and annotations of the pod.
                        properties:
                          labels:
                            additionalProperties:
                              nullable: true
                              type: string
                            description: Extra labels. Those that gymfleet sets cannot be changed.
                            type: object
                          annotations:
                            additionalProperties:
                              nullable: true
                              type: string
                            description: Extra annotations.
                            type: object
                        type: object
                      spec:
                        description: Any part of a PodSpec. Containers, volumes and env merge by name, and `null`
                          removes a default.
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                    type: object
                  claimSize:
                    maxLength: 32
                    minimum: 0
                    pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,2})?$
                    x-kubernetes-int-or-string: true
                    description: The size of the claim that a job without `output` gets, such as `200Gi`. By default
                      10Gi. On a cluster only.
                  policies:
                    description: Each has a `name`, and the fields with which `collect` describes its policy.
                    items:
                      description: One of the policies to score.
                      properties:
                        policy:
                          description: '`random`; `module:attribute` naming a callable that maps a batch of observations
                            to actions; the path of a Stable-Baselines3 `.zip`, an RL Zoo run''s folder or an `.onnx`
                            file; or a LeRobot checkpoint''s folder or Hub id.'
                          maxLength: 253
                          pattern: ^(random|[A-Za-z_][A-Za-z0-9_]*(\.[A-Za-z_][A-Za-z0-9_]*)*:[A-Za-z_][A-Za-z0-9_]*(\.[A-Za-z_][A-Za-z0-9_]*)*|[^\x00-\x1f\x7f]+(\.(zip|onnx)|/|-v[0-9]+_[0-9][0-9a-f_-]*)|[^\x00-\x1f\x7f:/]*/[^\x00-\x1f\x7f:]+)$
                          type: string
                          default: random
                        policyKwargs:
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                          description: If set, even to `{}`, `policy` names a factory, which is called with these
                            for each copy. For a file, its options.
                        shared:
                          description: Load the policy once for each replica instead of once for each simulator,
                            and batch all their rows.
                          properties:
                            resources:
                              description: Requests and limits of the main container. On a cluster only.
                              properties:
                                requests:
                                  additionalProperties:
                                    maxItems: 0
                                    maxProperties: 0
                                    minItems: 1
                                    minProperties: 1
                                    minimum: 0
                                    not:
                                      enum:
                                      - true
                                      - false
                                    pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,2})?$
                                    x-kubernetes-preserve-unknown-fields: true
                                  description: 'What the container reserves, such as `cpu: 500m` or `memory: 2Gi`.'
                                  type: object
                                limits:
                                  additionalProperties:
                                    maxItems: 0
                                    maxProperties: 0
                                    minItems: 1
                                    minProperties: 1
                                    minimum: 0
                                    not:
                                      enum:
                                      - true
                                      - false
                                    pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,2})?$
                                    x-kubernetes-preserve-unknown-fields: true
                                  description: What the container may use at most.
                                  type: object
                              type: object
                            podTemplate:
                              description: Merged over the generated pod. On a cluster only.
                              properties:
                                metadata:
                                  description: Labels and annotations of the pod.
                                  properties:
                                    labels:
                                      additionalProperties:
                                        nullable: true
                                        type: string
                                      description: Extra labels. Those that gymfleet sets cannot be changed.
                                      type: object
                                    annotations:
                                      additionalProperties:
                                        nullable: true
                                        type: string
                                      description: Extra annotations.
                                      type: object
                                  type: object
                                spec:
                                  description: Any part of a PodSpec. Containers, volumes and env merge by name,
                                    and `null` removes a default.
                                  type: object
                                  x-kubernetes-preserve-unknown-fields: true
                              type: object
                            replicas:
                              description: Copies of the policy. On a cluster each has a pod, whose container is
                                named `policy`.
                              maximum: 256
                              minimum: 1
                              type: integer
                              default: 1
                            maxBatch:
                              description: The most rows that the policy gets in one call.
                              maximum: 65536
                              minimum: 1
                              type: integer
                              default: 16
                            image:
                              maxLength: 512
                              pattern: ^[A-Za-z0-9][A-Za-z0-9_.:/@-]*$
                              type: string
                              description: Instead of `spec.image`. It must be built on the worker image. On a cluster
                                only.
                          type: object
                        server:
                          description: 'Instead of `policy`: ask a server for actions.'
                          properties:
                            resources:
                              description: Requests and limits of the main container. On a cluster only.
                              properties:
                                requests:
                                  additionalProperties:
                                    maxItems: 0
                                    maxProperties: 0
                                    minItems: 1
                                    minProperties: 1
                                    minimum: 0
                                    not:
                                      enum:
                                      - true
                                      - false
                                    pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,2})?$
                                    x-kubernetes-preserve-unknown-fields: true
                                  description: 'What the container reserves, such as `cpu: 500m` or `memory: 2Gi`.'
                                  type: object
                                limits:
                                  additionalProperties:
                                    maxItems: 0
                                    maxProperties: 0
                                    minItems: 1
                                    minProperties: 1
                                    minimum: 0
                                    not:
                                      enum:
                                      - true
                                      - false
                                    pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,2})?$
                                    x-kubernetes-preserve-unknown-fields: true
                                  description: What the container may use at most.
                                  type: object
                              type: object
                            podTemplate:
                              description: Merged over the generated pod. On a cluster only.
                              properties:
                                metadata:
                                  description: Labels and annotations of the pod.
                                  properties:
                                    labels:
                                      additionalProperties:
                                        nullable: true
                                        type: string
                                      description: Extra labels. Those that gymfleet sets cannot be changed.
                                      type: object
                                    annotations:
                                      additionalProperties:
                                        nullable: true
                                        type: string
                                      description: Extra annotations.
                                      type: object
                                  type: object
                                spec:
                                  description: Any part of a PodSpec. Containers, volumes and env merge by name,
                                    and `null` removes a default.
                                  type: object
                                  x-kubernetes-preserve-unknown-fields: true
                              type: object
                            protocol:
                              description: What the server speaks.
                              enum:
                              - openpi
                              - vla-eval
                              - gr00t
                              type: string
                            url:
                              maxLength: 512
                              pattern: ^(wss?://([A-Za-z0-9][A-Za-z0-9.-]*|\[[0-9A-Fa-f:]+\])(:([1-9][0-9]{0,3}|[1-5][0-9]{4}|6[0-4][0-9]{3}|65[0-4][0-9]{2}|655[0-2][0-9]|6553[0-5]))?(/[A-Za-z0-9._~%/-]*)?|tcp://([A-Za-z0-9][A-Za-z0-9.-]*|\[[0-9A-Fa-f:]+\]):([1-9][0-9]{0,3}|[1-5][0-9]{4}|6[0-4][0-9]{3}|65[0-4][0-9]{2}|655[0-2][0-9]|6553[0-5]))$
                              type: string
                              description: A server that runs already, such as `ws://pi0:8000` or `tcp://gr00t:5555`.
                                Set this or `command`.
                            command:
                              items:
                                pattern: ^[^\x00]*$
                                type: string
                              maxItems: 256
                              minItems: 1
                              type: array
                              description: The program and arguments of a server for gymfleet to run. No shell reads
                                them. Set this or `url`.
                            image:
                              maxLength: 512
                              pattern: ^[A-Za-z0-9][A-Za-z0-9_.:/@-]*$
                              type: string
                              description: The image of `command`, which needs no gymfleet. By default `spec.image`.
                                On a cluster only.
                            port:
                              description: Where `command` listens. It also gets this as `$PORT`. gr00t needs another,
                                usually 5555.
                              maximum: 65535
                              minimum: 1
                              type: integer
                              default: 8000
                            replicas:
                              description: Pods that run `command`, in a container named `server`. On a cluster
                                only.
                              maximum: 256
                              minimum: 1
                              type: integer
                              default: 1
                            keySecret:
                              maxLength: 253
                              pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                              type: string
                              description: A Secret whose key `api_key` holds the server's API key. A local run
                                reads `$GYMFLEET_SERVER_KEY`.
                            timeoutSeconds:
                              description: Time for one call to the server.
                              maximum: 86400
                              minimum: 0.1
                              type: number
                              x-kubernetes-validations:
                              - message: must be at least 0.1
                                rule: self > 0.0
                              default: 120
                            startTimeoutSeconds:
                              maximum: 86400
                              minimum: 0.1
                              type: number
                              x-kubernetes-validations:
                              - message: must be at least 0.1
                                rule: self > 0.0
                              description: How long the server may take no connection, at first or after it has
                                failed. By default 120 with `url`, and 1200 with `command`.
                            adapter:
                              maxLength: 253
                              pattern: ^[A-Za-z_][A-Za-z0-9_]*(\.[A-Za-z_][A-Za-z0-9_]*)*:[A-Za-z_][A-Za-z0-9_]*(\.[A-Za-z_][A-Za-z0-9_]*)*$
                              type: string
                              description: '`module:attribute`, called as `adapter(observation, context, infer)`
                                for one row. It returns that row''s action or chunk. By default, a benchmark''s
                                server gets what its project''s own client sends.'
                            oneEpisodeAtATime:
                              type: boolean
                              description: Whether the server keeps one memory for all its connections. By default,
                                true if a vla-eval server's greeting or a few trial calls show that.
                          required:
                          - protocol
                          type: object
                          x-kubernetes-validations:
                          - message: set exactly one of url and command
                            rule: has(self.url) != has(self.command)
                          - message: image, port and replicas are for a server with command; a url has its port
                              in it
                            rule: has(self.command) || (!has(self.image) && self.port == 8000 && self.replicas ==
                              1)
                          - message: the url starts with tcp:// for gr00t, and with ws:// or wss:// for the other
                              protocols
                            rule: '!has(self.url) || self.url.startsWith(''tcp://'') == (self.protocol == ''gr00t'')'
                          - message: gr00t with command needs a port other than the default, 8000; NVIDIA's server
                              listens on 5555
                            rule: '!has(self.command) || self.protocol != ''gr00t'' || self.port != 8000'
                        chunk:
                          maximum: 1000
                          minimum: 1
                          type: integer
                          description: The policy returns at least this many actions for each row, and this many
                            are carried out before it is asked again. By default a LeRobot checkpoint's `n_action_steps`,
                            and for a server on a benchmark, as many as its project's own client carries out.
                        policyGpus:
                          description: The fraction of one of its worker's GPUs that each runner asks Ray for. A
                            worker has one runner for each simulator.
                          maximum: 1
                          minimum: 0
                          type: number
                          default: 0
                        name:
                          description: What the results call it.
                          maxLength: 100
                          pattern: ^[^\x00-\x1f\x7f]+$
                          type: string
                        checkpoints:
                          maxLength: 512
                          pattern: ^[^\x00-\x1f\x7f*]*\*([^\x00-\x1f\x7f*]+\*)*[^\x00-\x1f\x7f*]*$
                          type: string
                          description: A path or a bucket's URL, such as `runs/model_*_steps.zip`. Each match is
                            scored as `NAME@STEP`, and the number that `*` matches is its step. With `policy`, that
                            factory gets `checkpoint=PATH`.
                      required:
                      - name
                      type: object
                      x-kubernetes-validations:
                      - message: policyKwargs needs a policy that names a factory, or checkpoints
                        rule: '!has(self.policyKwargs) || has(self.checkpoints) || self.policy != ''random'''
                      - message: server takes the place of policy and shared; leave those out
                        rule: '!has(self.server) || (self.policy == ''random'' && !has(self.shared))'
                      - message: policyGpus is for a policy beside each simulator; with shared or server, put the
                          GPU in their resources
                        rule: self.policyGpus == 0.0 || !(has(self.shared) || has(self.server))
                      - message: a server loads its own weights, so it cannot have checkpoints
                        rule: '!has(self.checkpoints) || !has(self.server)'
                      - message: with checkpoints, policy is a factory such as my_policies:load, or is left out
                        rule: '!has(self.checkpoints) || self.policy.matches(''^(random|[A-Za-z0-9_.]+:[A-Za-z0-9_.]+)$'')'
                    maxItems: 32
                    minItems: 1
                    type: array
                  episodes:
                    maximum: 1000000
                    minimum: 1
                    type: integer
                    description: How many each policy plays of each task. Set this or `seeds`, unless a benchmark
                      does.
                  stop:
                    type: string
                    description: '`whenSure` ends each comparison and the gate once more episodes could hardly change
                      it. `episodes` is then the most.'
                    enum:
                    - whenSure
                  firstSeed:
                    maximum: 2147483647
                    minimum: 0
                    type: integer
                    description: 'With `episodes`: episode n of every task gets this plus n as the env''s seed.'
                  seeds:
                    items:
                      maximum: 4294967295
                      minimum: 0
                      type: integer
                    maxItems: 2048
                    minItems: 1
                    type: array
                    description: The env's seed for each episode of each task. Set this or `episodes`.
                  seats:
                    items:
                      maxLength: 100
                      pattern: ^[^\x00-\x1f\x7f]+$
                      type: string
                    maxItems: 2
                    minItems: 2
                    type: array
                    description: Two agents of a PettingZoo env, or patterns for two teams. Each pair of policies
                      then plays each episode in both seatings, and the seat with the higher return wins.
                  vary:
                    maxProperties: 16
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                    description: Lists of values, each of which every policy plays too, on the same episodes. The
                      keys are `kwargs.NAME`, `attributes.NAME`, `resetOptions.NAME`, `policyKwargs.NAME`, `chunk`,
                      `actionDelay` (in steps), and `actionNoise` and `observationNoise` (deviations).
                  parallelPolicies:
                    description: How many policies are loaded at once. They divide the simulators among them.
                    maximum: 32
                    minimum: 1
                    type: integer
                    default: 1
                  videos:
                    description: 'How many episodes of each task to film for every policy: failures, and where policies
                      disagree.'
                    maximum: 20
                    minimum: 0
                    type: integer
                    default: 0
                  metrics:
                    description: Numbers in `info` to report. Each is a key, for the last step's value, or a map.
                    items:
                      description: A number to report of each episode.
                      maxItems: 0
                      maxLength: 253
                      maxProperties: 2
                      maximum: 0
                      minItems: 1
                      minLength: 1
                      minProperties: 1
                      minimum: 1
                      not:
                        enum:
                        - true
                        - false
                      pattern: ^[^\x00-\x1f\x7f]+$
                      properties:
                        key:
                          description: A key of `info`. A dot leads into a dict.
                          maxLength: 253
                          pattern: ^[^\x00-\x1f\x7f]+$
                          type: string
                        over:
                          description: What to take of the steps that have the key. By default `last`, the last
                            step's value.
                          enum:
                          - last
                          - max
                          - min
                          - mean
                          - sum
                          type: string
                      required:
                      - key
                      x-kubernetes-preserve-unknown-fields: true
                    maxItems: 32
                    type: array
                  trajectories:
                    description: Keep the episodes too, as a Minari dataset for each policy and task.
                    type: boolean
                    default: false
                  require:
                    description: Unless this holds, the job fails. Its results are kept.
                    properties:
                      policy:
                        maxLength: 100
                        pattern: ^[^\x00-\x1f\x7f]+$
                        type: string
                        description: The policy's name. Leave it out if there is only one.
                      minSuccessRate:
                        maximum: 1
                        minimum: 0
                        type: number
                        description: The policy's success rate must be at least this, from 0 to 1.
                      minMeanReturn:
                        type: number
                        description: The policy's mean return must be at least this.
                      notWorseThan:
                        maxLength: 100
                        pattern: ^[^\x00-\x1f\x7f]+$
                        type: string
                        description: A test of these two alone must not find the policy of this name better, and
                          must have had the episodes to do so.
                      margin:
                        minimum: 0
                        type: number
                        description: 'With `notWorseThan`: the interval of the difference must instead rule out
                          that it is worse by more than this, such as 0.05 of success rate.'
                    type: object
                    x-kubernetes-validations:
                    - message: set minSuccessRate, minMeanReturn or notWorseThan
                      rule: has(self.minSuccessRate) || has(self.minMeanReturn) || has(self.notWorseThan)
                    - message: margin needs notWorseThan
                      rule: '!has(self.margin) || has(self.notWorseThan)'
                    - message: notWorseThan needs policy, and must name another one
                      rule: '!has(self.notWorseThan) || (has(self.policy) && self.policy != self.notWorseThan)'
                  watchSeconds:
                    exclusiveMinimum: true
                    type: number
                    description: Score `checkpoints` as a trainer writes them, until none has come for this long.
                    minimum: 0
                  log:
                    description: Send the figures and videos to TensorBoard or Weights & Biases, on each checkpoint's
                      own step.
                    properties:
                      tensorboard:
                        description: Write TensorBoard's files into the output's folder `tensorboard`.
                        type: boolean
                        default: false
                      wandb:
                        description: Log to Weights & Biases.
                        properties:
                          project:
                            description: The project that gets the run.
                            maxLength: 128
                            pattern: ^[^\x00-\x1f\x7f]+$
                            type: string
                          entity:
                            maxLength: 128
                            pattern: ^[^\x00-\x1f\x7f]+$
                            type: string
                            description: The project's team. By default, that of the key.
                          name:
                            maxLength: 128
                            pattern: ^[^\x00-\x1f\x7f]+$
                            type: string
                            description: What W&B calls the run. By default, the job's name.
                          keySecret:
                            maxLength: 253
                            pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                            type: string
                            description: A Secret whose key `api_key` holds the API key. A local run reads `$WANDB_API_KEY`,
                              or your login.
                          url:
                            maxLength: 512
                            pattern: ^https?://([A-Za-z0-9][A-Za-z0-9.-]*|\[[0-9A-Fa-f:]+\])(:([1-9][0-9]{0,3}|[1-5][0-9]{4}|6[0-4][0-9]{3}|65[0-4][0-9]{2}|655[0-2][0-9]|6553[0-5]))?(/[A-Za-z0-9._~/-]*)?$
                            type: string
                            description: A W&B server of your own.
                          offline:
                            description: Send nothing, and keep the run in the output's folder `wandb`, for `wandb
                              sync`.
                            type: boolean
                            default: false
                        required:
                        - project
                        type: object
                    type: object
                  resume:
                    description: Add to the evaluation that another job has left in `output.path`. On a cluster
                      only.
                    type: boolean
                    default: false
                required:
                - policies
                type: object
                x-kubernetes-validations:
                - message: set at most one of episodes and seeds
                  rule: '!(has(self.episodes) && has(self.seeds))'
                - message: set at most one of firstSeed and seeds
                  rule: '!(has(self.firstSeed) && has(self.seeds))'
                - message: 'stop needs something to decide: a second policy, require, checkpoints or vary'
                  rule: '!has(self.stop) || size(self.policies) > 1 || has(self.require) || has(self.vary) || self.policies.exists(p,
                    has(p.checkpoints))'
                - message: seats needs two different seats, and at least two policies to play each other
                  rule: '!has(self.seats) || (self.seats[0] != self.seats[1] && size(self.policies) > 1)'
                - message: seats cannot go with require; leave one of them out
                  rule: '!has(self.seats) || !(has(self.require))'
                - message: seats cannot go with stop; leave one of them out
                  rule: '!has(self.seats) || !(has(self.stop))'
                - message: seats cannot go with vary; leave one of them out
                  rule: '!has(self.seats) || !(has(self.vary))'
                - message: seats cannot go with log; leave one of them out
                  rule: '!has(self.seats) || !(has(self.log))'
                - message: seats cannot go with watchSeconds; leave one of them out
                  rule: '!has(self.seats) || !(has(self.watchSeconds))'
                - message: seats cannot go with trajectories; leave one of them out
                  rule: '!has(self.seats) || !(self.trajectories)'
                - message: seats cannot go with parallelPolicies; leave one of them out
                  rule: '!has(self.seats) || !(self.parallelPolicies > 1)'
                - message: seats cannot go with checkpoints; leave one of them out
                  rule: '!has(self.seats) || !(self.policies.exists(p, has(p.checkpoints)))'
                - message: watchSeconds needs a policy with checkpoints
                  rule: '!has(self.watchSeconds) || self.policies.exists(p, has(p.checkpoints))'
                - message: no name may start with NAME@ if the policy NAME has checkpoints, which get such names
                  rule: self.policies.all(a, !has(a.checkpoints) || !self.policies.exists(b, b.name.startsWith(a.name
                    + '@')))
                - message: two policies have the same name
                  rule: self.policies.all(a, self.policies.exists_one(b, a.name == b.name))
                - message: with several policies, require needs the name of one as its policy
                  rule: '!has(self.require) || has(self.require.policy) || size(self.policies) == 1'
                - message: require.policy must be the name of one of policies
                  rule: '!has(self.require) || !has(self.require.policy) || self.policies.exists(p, p.name == self.require.policy)'
                - message: require.notWorseThan must be the name of one of policies
                  rule: '!has(self.require) || !has(self.require.notWorseThan) || self.policies.exists(p, p.name
                    == self.require.notWorseThan)'
              driver:
                description: 'Instead of `collect`: run your trainer as a node of the job''s Ray cluster, and end
                  as it ends. Its container is named `driver`.'
                properties:
                  resources:
                    description: Requests and limits of the main container. On a cluster only.
                    properties:
                      requests:
                        additionalProperties:
                          maxItems: 0
                          maxProperties: 0
                          minItems: 1
                          minProperties: 1
                          minimum: 0
                          not:
                            enum:
                            - true
                            - false
                          pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,2})?$
                          x-kubernetes-preserve-unknown-fields: true
                        description: 'What the container reserves, such as `cpu: 500m` or `memory: 2Gi`.'
                        type: object
                      limits:
                        additionalProperties:
                          maxItems: 0
                          maxProperties: 0
                          minItems: 1
                          minProperties: 1
                          minimum: 0
                          not:
                            enum:
                            - true
                            - false
                          pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,2})?$
                          x-kubernetes-preserve-unknown-fields: true
                        description: What the container may use at most.
                        type: object
                    type: object
                  podTemplate:
                    description: Merged over the generated pod. On a cluster only.
                    properties:
                      metadata:
                        description: Labels and annotations of the pod.
                        properties:
                          labels:
                            additionalProperties:
                              nullable: true
                              type: string
                            description: Extra labels. Those that gymfleet sets cannot be changed.
                            type: object
                          annotations:
                            additionalProperties:
                              nullable: true
                              type: string
                            description: Extra annotations.
                            type: object
                        type: object
                      spec:
                        description: Any part of a PodSpec. Containers, volumes and env merge by name, and `null`
                          removes a default.
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                    type: object
                  command:
                    description: The program and its arguments. No shell reads them.
                    items:
                      pattern: ^[^\x00]*$
                      type: string
                    maxItems: 256
                    minItems: 1
                    type: array
                  image:
                    maxLength: 512
                    pattern: ^[A-Za-z0-9][A-Za-z0-9_.:/@-]*$
                    type: string
                    description: Instead of `spec.image`. It must be built on the worker image. On a cluster only.
                required:
                - command
                type: object
              shared:
                description: Pods for the policy of `fleet.sampler(policy, shared=True)`, in a standing fleet or
                  a job with `driver`.
                properties:
                  resources:
                    description: Requests and limits of the main container. On a cluster only.
                    properties:
                      requests:
                        additionalProperties:
                          maxItems: 0
                          maxProperties: 0
                          minItems: 1
                          minProperties: 1
                          minimum: 0
                          not:
                            enum:
                            - true
                            - false
                          pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,2})?$
                          x-kubernetes-preserve-unknown-fields: true
                        description: 'What the container reserves, such as `cpu: 500m` or `memory: 2Gi`.'
                        type: object
                      limits:
                        additionalProperties:
                          maxItems: 0
                          maxProperties: 0
                          minItems: 1
                          minProperties: 1
                          minimum: 0
                          not:
                            enum:
                            - true
                            - false
                          pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,2})?$
                          x-kubernetes-preserve-unknown-fields: true
                        description: What the container may use at most.
                        type: object
                    type: object
                  podTemplate:
                    description: Merged over the generated pod. On a cluster only.
                    properties:
                      metadata:
                        description: Labels and annotations of the pod.
                        properties:
                          labels:
                            additionalProperties:
                              nullable: true
                              type: string
                            description: Extra labels. Those that gymfleet sets cannot be changed.
                            type: object
                          annotations:
                            additionalProperties:
                              nullable: true
                              type: string
                            description: Extra annotations.
                            type: object
                        type: object
                      spec:
                        description: Any part of a PodSpec. Containers, volumes and env merge by name, and `null`
                          removes a default.
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                    type: object
                  replicas:
                    description: Copies of the policy. On a cluster each has a pod, whose container is named `policy`.
                    maximum: 256
                    minimum: 1
                    type: integer
                    default: 1
                  maxBatch:
                    description: The most rows that the policy gets in one call.
                    maximum: 65536
                    minimum: 1
                    type: integer
                    default: 16
                  image:
                    maxLength: 512
                    pattern: ^[A-Za-z0-9][A-Za-z0-9_.:/@-]*$
                    type: string
                    description: Instead of `spec.image`. It must be built on the worker image. On a cluster only.
                type: object
              output:
                description: Where `collect` and `evaluate` write on a cluster, and the `$GYMFLEET_OUTPUT` of `driver`.
                  Without a claim or a bucket, the job gets a claim of its own, which goes with it, and waits until
                  it can have one. A local run writes to `--output`, or else to the bucket.
                properties:
                  claimName:
                    maxLength: 253
                    pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                    type: string
                    description: A PersistentVolumeClaim in the job's namespace. If it is ReadWriteMany, workers
                      write to it too.
                  path:
                    maxLength: 253
                    pattern: ^\.?[A-Za-z0-9_-][A-Za-z0-9_.-]*(/\.?[A-Za-z0-9_-][A-Za-z0-9_.-]*)*/?$
                    type: string
                    description: A folder on that volume, which for `collect` and `evaluate` must be new or empty.
                      By default, the job's name and the start of its UID.
                  url:
                    maxLength: 512
                    pattern: ^(s3|gs)://[a-z0-9][a-z0-9._-]*(/\.?[A-Za-z0-9_=+@,-][A-Za-z0-9_.=+@,:-]*)*/?$
                    type: string
                    description: 'Instead of a claim: a new or empty folder in a bucket, such as `s3://bucket/runs/reach`
                      or `gs://...`.'
                  secretName:
                    maxLength: 253
                    pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                    type: string
                    description: A Secret of the usual variables for that bucket, such as `AWS_ACCESS_KEY_ID`. Without
                      it, pods use their own identity. A local run reads its own variables.
                  endpoint:
                    maxLength: 512
                    pattern: ^https?://([A-Za-z0-9][A-Za-z0-9.-]*|\[[0-9A-Fa-f:]+\])(:([1-9][0-9]{0,3}|[1-5][0-9]{4}|6[0-4][0-9]{3}|65[0-4][0-9]{2}|655[0-2][0-9]|6553[0-5]))?(/[A-Za-z0-9._~/-]*)?$
                    type: string
                    description: An S3 server other than Amazon's, such as `http://minio.storage:9000`.
                  format:
                    description: The format of a `collect`'s dataset, and of an evaluation's trajectories.
                    enum:
                    - minari
                    - lerobot
                    type: string
                    default: minari
                  lerobot:
                    description: Settings of the format `lerobot`.
                    properties:
                      fps:
                        maximum: 1000
                        minimum: 1
                        type: number
                        description: Steps a second of simulated time. By default the env's own rate, such as 1
                          / `dt`.
                      features:
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                        description: By a feature's name, the key of the observation that it holds, or a list of
                          keys to join. By default images are `observation.images.KEY`, and other numbers are joined
                          as `observation.state`.
                      robotType:
                        maxLength: 253
                        pattern: ^[^\x00-\x1f\x7f]+$
                        type: string
                        description: The dataset's `robot_type`.
                    type: object
                type: object
                x-kubernetes-validations:
                - message: set at most one of claimName and url
                  rule: '!(has(self.claimName) && has(self.url))'
                - message: path needs claimName; a bucket's folder goes in url
                  rule: '!has(self.path) || has(self.claimName)'
                - message: secretName needs url
                  rule: '!has(self.secretName) || has(self.url)'
                - message: endpoint needs a url that starts with s3://
                  rule: '!has(self.endpoint) || (has(self.url) && self.url.startsWith(''s3://''))'
                - message: 'lerobot needs format: lerobot'
                  rule: '!has(self.lerobot) || self.format == ''lerobot'''
              summaryOnly:
                type: boolean
                description: If true, the job gets no claim of its own, and keeps only its status and the latest
                  fault reports. A job that has its claim already keeps it. On a cluster only.
              backoffLimit:
                maximum: 1000
                minimum: 0
                type: integer
                description: 'How often the driver may fail and start again before the job fails: by default 6,
                  or 0 with `driver`. Evictions do not count, nor does deleting a running driver''s pod without
                  force. On a cluster only.'
              suspend:
                description: Remove the job's pods, the driver's first, until this is false again. On a cluster
                  only.
                type: boolean
                default: false
              activeDeadlineSeconds:
                maximum: 2147483647
                minimum: 1
                type: integer
                description: The job fails if it has not ended this long after `status.startTime`. On a cluster
                  only.
              ttlSecondsAfterFinished:
                maximum: 2147483647
                minimum: 0
                type: integer
                description: The job is deleted this long after it has ended. What it wrote to `output` stays, and
                  a claim of its own goes. On a cluster only.
              ray:
                description: The job's Ray cluster.
                properties:
                  address:
                    maxLength: 260
                    pattern: ^([A-Za-z0-9][A-Za-z0-9.-]*|\[[0-9A-Fa-f:]+\]):([1-9][0-9]{0,3}|[1-5][0-9]{4}|6[0-4][0-9]{3}|65[0-4][0-9]{2}|655[0-2][0-9]|6553[0-5])$
                    type: string
                    description: Join the Ray head at this `host:port` instead of starting one. On a cluster only.
                  cluster:
                    maxLength: 54
                    pattern: ^[a-z]([-a-z0-9]*[a-z0-9])?$
                    type: string
                    description: Join the KubeRay RayCluster of this name in the job's namespace. On a cluster only.
                  tokenSecret:
                    maxLength: 253
                    pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                    type: string
                    description: The Secret whose key `auth_token` holds that cluster's token. With `cluster`, by
                      default the one that KubeRay uses.
                  auth:
                    enum:
                    - token
                    - kubernetes
                    - none
                    type: string
                    description: 'How that cluster admits nodes: by its token, by their service account, or without
                      asking. By default `token`, or with `cluster` what its `authOptions` say.'
                  serviceAccountName:
                    maxLength: 253
                    pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                    type: string
                    description: The service account with which pods join in the mode `kubernetes`. By default,
                      that of the RayCluster's own pods.
                  head:
                    description: The pod of the job's Ray head, whose container is named `head`. With `address`
                      or `cluster`, the pod that watches that head, whose container is named `watcher`.
                    properties:
                      resources:
                        description: Requests and limits of the main container. On a cluster only.
                        properties:
                          requests:
                            additionalProperties:
                              maxItems: 0
                              maxProperties: 0
                              minItems: 1
                              minProperties: 1
                              minimum: 0
                              not:
                                enum:
                                - true
                                - false
                              pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,2})?$
                              x-kubernetes-preserve-unknown-fields: true
                            description: 'What the container reserves, such as `cpu: 500m` or `memory: 2Gi`.'
                            type: object
                          limits:
                            additionalProperties:
                              maxItems: 0
                              maxProperties: 0
                              minItems: 1
                              minProperties: 1
                              minimum: 0
                              not:
                                enum:
                                - true
                                - false
                              pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,2})?$
                              x-kubernetes-preserve-unknown-fields: true
                            description: What the container may use at most.
                            type: object
                        type: object
                      podTemplate:
                        description: Merged over the generated pod. On a cluster only.
                        properties:
                          metadata:
                            description: Labels and annotations of the pod.
                            properties:
                              labels:
                                additionalProperties:
                                  nullable: true
                                  type: string
                                description: Extra labels. Those that gymfleet sets cannot be changed.
                                type: object
                              annotations:
                                additionalProperties:
                                  nullable: true
                                  type: string
                                description: Extra annotations.
                                type: object
                            type: object
                          spec:
                            description: Any part of a PodSpec. Containers, volumes and env merge by name, and `null`
                              removes a default.
                            type: object
                            x-kubernetes-preserve-unknown-fields: true
                        type: object
                      dashboard:
                        description: Run Ray's dashboard on port 8265, which `ray job submit` needs. On a cluster
                          only.
                        type: boolean
                        default: false
                    type: object
                    default: {}
                type: object
                x-kubernetes-validations:
                - message: set at most one of address and cluster
                  rule: '!(has(self.address) && has(self.cluster))'
                - message: address needs tokenSecret
                  rule: '!has(self.address) || has(self.tokenSecret) || (has(self.auth) && self.auth != ''token'')'
                - message: auth needs address or cluster; a job's own head always has a token
                  rule: '!has(self.auth) || has(self.address) || has(self.cluster)'
                - message: 'auth: kubernetes and serviceAccountName need cluster'
                  rule: has(self.cluster) || !(has(self.serviceAccountName) || (has(self.auth) && self.auth == 'kubernetes'))
                - message: tokenSecret needs address or cluster; a job's own head gets a generated token
                  rule: '!has(self.tokenSecret) || has(self.address) || has(self.cluster)'
                - message: head.dashboard is for a job's own head; leave it out with address or cluster
                  rule: '!self.head.dashboard || !(has(self.address) || has(self.cluster))'
                default: {}
              image:
                maxLength: 512
                pattern: ^[A-Za-z0-9][A-Za-z0-9_.:/@-]*$
                type: string
                description: Image of all the job's pods. By default, the chart's worker image when the job was
                  created. On a cluster only.
            required:
            - env
            type: object
            x-kubernetes-validations:
            - message: set at most one of collect, evaluate and driver
              rule: '[has(self.collect), has(self.evaluate), has(self.driver)].filter(given, given).size() <= 1'
            - message: shared is for samplers; in a job with evaluate, give it to each policy that is to be shared
              rule: '!(has(self.evaluate) && has(self.shared))'
            - message: the env types unity and external cannot repeat an episode, so no evaluate; collect with each
                policy, and use gymfleet compare
              rule: '!has(self.evaluate) || !(self.env.type in [''unity'', ''external''])'
            - message: evaluate needs episodes or seeds
              rule: '!has(self.evaluate) || has(self.evaluate.episodes) || has(self.evaluate.seeds) || has(self.env.benchmark)'
            - message: 'rendering.cameras needs observe: pixels or both'
              rule: '!has(self.rendering.cameras) || (has(self.rendering.observe) && self.rendering.observe != ''state'')
                || (has(self.env.benchmark) && !has(self.rendering.observe))'
            - message: evaluate.claimSize is for the claim that a job without output gets; leave one of them out
              rule: '!(has(self.output) && (has(self.output.claimName) || has(self.output.url))) || !has(self.evaluate)
                || !has(self.evaluate.claimSize)'
            - message: shared is for samplers; in a job with collect, use collect.shared
              rule: '!(has(self.collect) && has(self.shared))'
            - message: simulators that call in ask for one action at a time, so no collect.chunk or collect.server
              rule: self.env.type != 'external' || !has(self.collect) || !(has(self.collect.chunk) || has(self.collect.server))
            - message: a simulator that calls in has one agent, so no collect.agents
              rule: self.env.type != 'external' || !has(self.collect) || !has(self.collect.agents)
            - message: a LeRobot dataset has one robot; for several agents, use output.format minari
              rule: '!has(self.output) || self.output.format != ''lerobot'' || (self.env.type != ''pettingzoo''
                && !(has(self.collect) && has(self.collect.agents)))'
            - message: output needs collect, evaluate or driver, which write to it
              rule: '!has(self.output) || has(self.collect) || has(self.evaluate) || has(self.driver)'
            - message: summaryOnly is for a job with collect, evaluate or driver and no output.claimName or url
              rule: '!has(self.summaryOnly) || !self.summaryOnly || ((has(self.collect) || has(self.evaluate) ||
                has(self.driver)) && !(has(self.output) && (has(self.output.claimName) || has(self.output.url))))'
            - message: a driver writes its own files, so its output needs claimName, and has no url or format
              rule: '!has(self.output) || !has(self.driver) || (has(self.output.claimName) && self.output.format
                == ''minari'')'
            - message: collect.claimSize is for the claim that a job without output gets; leave one of them out
              rule: '!(has(self.output) && (has(self.output.claimName) || has(self.output.url))) || !has(self.collect)
                || !has(self.collect.claimSize)'
            - message: the env types unity and external have no render(), so no rendering.observe or collect.videos
              rule: '!(self.env.type in [''unity'', ''external'']) || (!(has(self.rendering.observe) && self.rendering.observe
                != ''state'') && (!has(self.collect) || self.collect.videos == 0))'
            - message: a Unity player draws only in a window; use rendering.mode xvfb instead of egl
              rule: self.env.type != 'unity' || !has(self.rendering.mode) || self.rendering.mode != 'egl'
            - message: env type external has one gateway in each worker, which draws nothing; leave out simulatorsPerReplica,
                envsPerSimulator and rendering.mode
              rule: self.env.type != 'external' || (self.simulatorsPerReplica == 1 && self.envsPerSimulator == 1
                && (!has(self.rendering.mode) || self.rendering.mode == 'none'))
            - message: backoffLimit needs collect, evaluate or driver, whose pod it applies to
              rule: '!has(self.backoffLimit) || has(self.collect) || has(self.evaluate) || has(self.driver)'
            - message: replicas is the least that autoscaling keeps, and cannot be above autoscaling.maxReplicas
              rule: '!has(self.autoscaling) || self.replicas <= self.autoscaling.maxReplicas'
            - message: largeFiles cannot be mounted inside source.configMap or source.claimName; leave source out
              rule: '!has(self.largeFiles) || size(self.largeFiles) == 0 || !has(self.source) || has(self.source.upload)'
            - message: collect cannot be added or removed; create a new job
              rule: has(self.collect) == has(oldSelf.collect)
            - message: evaluate cannot be added or removed; create a new job
              rule: has(self.evaluate) == has(oldSelf.evaluate)
            - message: driver cannot be added or removed; create a new job
              rule: has(self.driver) == has(oldSelf.driver)
            - message: env cannot change in a job with collect, evaluate or driver; create a new job
              rule: '!(has(oldSelf.collect) || has(oldSelf.evaluate) || has(oldSelf.driver)) || (self.env == oldSelf.env)'
            - message: rendering cannot change in a job with collect, evaluate or driver; create a new job
              rule: '!(has(oldSelf.collect) || has(oldSelf.evaluate) || has(oldSelf.driver)) || (self.rendering
                == oldSelf.rendering)'
            - message: seed cannot change in a job with collect, evaluate or driver; create a new job
              rule: '!(has(oldSelf.collect) || has(oldSelf.evaluate) || has(oldSelf.driver)) || (self.seed == oldSelf.seed)'
            - message: health.outOfSpace cannot change in a job with collect, evaluate or driver; create a new job
              rule: '!(has(oldSelf.collect) || has(oldSelf.evaluate) || has(oldSelf.driver)) || (self.health.outOfSpace
                == oldSelf.health.outOfSpace)'
            - message: health.maxFailedEpisodes cannot change in a job with collect, evaluate or driver; create
                a new job
              rule: '!(has(oldSelf.collect) || has(oldSelf.evaluate) || has(oldSelf.driver)) || (has(self.health.maxFailedEpisodes)
                ? has(oldSelf.health.maxFailedEpisodes) && self.health.maxFailedEpisodes == oldSelf.health.maxFailedEpisodes
                : !has(oldSelf.health.maxFailedEpisodes))'
            - message: envsPerSimulator cannot change in a job with collect, evaluate or driver; create a new job
              rule: '!(has(oldSelf.collect) || has(oldSelf.evaluate) || has(oldSelf.driver)) || (self.envsPerSimulator
                == oldSelf.envsPerSimulator)'
            - message: source cannot change in a job with collect, evaluate or driver; create a new job
              rule: '!(has(oldSelf.collect) || has(oldSelf.evaluate) || has(oldSelf.driver)) || (has(self.source)
                ? has(oldSelf.source) && self.source == oldSelf.source : !has(oldSelf.source))'
            - message: largeFiles cannot change in a job with collect, evaluate or driver; create a new job
              rule: '!(has(oldSelf.collect) || has(oldSelf.evaluate) || has(oldSelf.driver)) || (has(self.largeFiles)
                ? has(oldSelf.largeFiles) && self.largeFiles == oldSelf.largeFiles : !has(oldSelf.largeFiles))'
            - message: requirements cannot change in a job with collect, evaluate or driver; create a new job
              rule: '!(has(oldSelf.collect) || has(oldSelf.evaluate) || has(oldSelf.driver)) || (has(self.requirements)
                ? has(oldSelf.requirements) && self.requirements == oldSelf.requirements : !has(oldSelf.requirements))'
            - message: output cannot change in a job with collect, evaluate or driver; create a new job
              rule: '!(has(oldSelf.collect) || has(oldSelf.evaluate) || has(oldSelf.driver)) || (has(self.output)
                ? has(oldSelf.output) && self.output == oldSelf.output : !has(oldSelf.output))'
            - message: backoffLimit cannot change in a job with collect, evaluate or driver; create a new job
              rule: '!(has(oldSelf.collect) || has(oldSelf.evaluate) || has(oldSelf.driver)) || (has(self.backoffLimit)
                ? has(oldSelf.backoffLimit) && self.backoffLimit == oldSelf.backoffLimit : !has(oldSelf.backoffLimit))'
            - message: ray.address cannot change in a job with collect, evaluate or driver; create a new job
              rule: '!(has(oldSelf.collect) || has(oldSelf.evaluate) || has(oldSelf.driver)) || (has(self.ray.address)
                ? has(oldSelf.ray.address) && self.ray.address == oldSelf.ray.address : !has(oldSelf.ray.address))'
            - message: ray.cluster cannot change in a job with collect, evaluate or driver; create a new job
              rule: '!(has(oldSelf.collect) || has(oldSelf.evaluate) || has(oldSelf.driver)) || (has(self.ray.cluster)
                ? has(oldSelf.ray.cluster) && self.ray.cluster == oldSelf.ray.cluster : !has(oldSelf.ray.cluster))'
            - message: ray.tokenSecret cannot change in a job with collect, evaluate or driver; create a new job
              rule: '!(has(oldSelf.collect) || has(oldSelf.evaluate) || has(oldSelf.driver)) || (has(self.ray.tokenSecret)
                ? has(oldSelf.ray.tokenSecret) && self.ray.tokenSecret == oldSelf.ray.tokenSecret : !has(oldSelf.ray.tokenSecret))'
            - message: ray.auth cannot change in a job with collect, evaluate or driver; create a new job
              rule: '!(has(oldSelf.collect) || has(oldSelf.evaluate) || has(oldSelf.driver)) || (has(self.ray.auth)
                ? has(oldSelf.ray.auth) && self.ray.auth == oldSelf.ray.auth : !has(oldSelf.ray.auth))'
            - message: collect.episodes cannot change in a job with collect; create a new job
              rule: '!has(oldSelf.collect) || !has(self.collect) || (self.collect.episodes == oldSelf.collect.episodes)'
            - message: collect.policy cannot change in a job with collect; create a new job
              rule: '!has(oldSelf.collect) || !has(self.collect) || (self.collect.policy == oldSelf.collect.policy)'
            - message: collect.videos cannot change in a job with collect; create a new job
              rule: '!has(oldSelf.collect) || !has(self.collect) || (self.collect.videos == oldSelf.collect.videos)'
            - message: collect.keep cannot change in a job with collect; create a new job
              rule: '!has(oldSelf.collect) || !has(self.collect) || (self.collect.keep == oldSelf.collect.keep)'
            - message: collect.maxAttempts cannot change in a job with collect; create a new job
              rule: '!has(oldSelf.collect) || !has(self.collect) || (has(self.collect.maxAttempts) ? has(oldSelf.collect.maxAttempts)
                && self.collect.maxAttempts == oldSelf.collect.maxAttempts : !has(oldSelf.collect.maxAttempts))'
            - message: collect.policyGpus cannot change in a job with collect; create a new job
              rule: '!has(oldSelf.collect) || !has(self.collect) || (self.collect.policyGpus == oldSelf.collect.policyGpus)'
            - message: collect.policyKwargs cannot change in a job with collect; create a new job
              rule: '!has(oldSelf.collect) || !has(self.collect) || (has(self.collect.policyKwargs) ? has(oldSelf.collect.policyKwargs)
                && self.collect.policyKwargs == oldSelf.collect.policyKwargs : !has(oldSelf.collect.policyKwargs))'
            - message: collect.claimSize cannot change in a job with collect; create a new job
              rule: '!has(oldSelf.collect) || !has(self.collect) || (has(self.collect.claimSize) ? has(oldSelf.collect.claimSize)
                && self.collect.claimSize == oldSelf.collect.claimSize : !has(oldSelf.collect.claimSize))'
            - message: collect.chunk cannot change in a job with collect; create a new job
              rule: '!has(oldSelf.collect) || !has(self.collect) || (has(self.collect.chunk) ? has(oldSelf.collect.chunk)
                && self.collect.chunk == oldSelf.collect.chunk : !has(oldSelf.collect.chunk))'
            - message: collect.agents cannot change in a job with collect; create a new job
              rule: '!has(oldSelf.collect) || !has(self.collect) || (has(self.collect.agents) ? has(oldSelf.collect.agents)
                && self.collect.agents == oldSelf.collect.agents : !has(oldSelf.collect.agents))'
            - message: collect.shared cannot change in a job with collect; create a new job
              rule: '!has(oldSelf.collect) || !has(self.collect) || (has(self.collect.shared) == has(oldSelf.collect.shared))'
            - message: collect.shared.replicas cannot change in a job with collect; create a new job
              rule: '!has(oldSelf.collect) || !has(self.collect) || (!has(self.collect.shared) || !has(oldSelf.collect.shared)
                || (self.collect.shared.replicas == oldSelf.collect.shared.replicas))'
            - message: collect.shared.maxBatch cannot change in a job with collect; create a new job
              rule: '!has(oldSelf.collect) || !has(self.collect) || (!has(self.collect.shared) || !has(oldSelf.collect.shared)
                || (self.collect.shared.maxBatch == oldSelf.collect.shared.maxBatch))'
            - message: collect.server cannot change in a job with collect; create a new job
              rule: '!has(oldSelf.collect) || !has(self.collect) || (has(self.collect.server) == has(oldSelf.collect.server))'
            - message: collect.server.protocol cannot change in a job with collect; create a new job
              rule: '!has(oldSelf.collect) || !has(self.collect) || (!has(self.collect.server) || !has(oldSelf.collect.server)
                || (self.collect.server.protocol == oldSelf.collect.server.protocol))'
            - message: collect.server.port cannot change in a job with collect; create a new job
              rule: '!has(oldSelf.collect) || !has(self.collect) || (!has(self.collect.server) || !has(oldSelf.collect.server)
                || (self.collect.server.port == oldSelf.collect.server.port))'
            - message: collect.server.timeoutSeconds cannot change in a job with collect; create a new job
              rule: '!has(oldSelf.collect) || !has(self.collect) || (!has(self.collect.server) || !has(oldSelf.collect.server)
                || (self.collect.server.timeoutSeconds == oldSelf.collect.server.timeoutSeconds))'
            - message: collect.server.url cannot change in a job with collect; create a new job
              rule: '!has(oldSelf.collect) || !has(self.collect) || (!has(self.collect.server) || !has(oldSelf.collect.server)
                || (has(self.collect.server.url) ? has(oldSelf.collect.server.url) && self.collect.server.url ==
                oldSelf.collect.server.url : !has(oldSelf.collect.server.url)))'
            - message: collect.server.command cannot change in a job with collect; create a new job
              rule: '!has(oldSelf.collect) || !has(self.collect) || (!has(self.collect.server) || !has(oldSelf.collect.server)
                || (has(self.collect.server.command) ? has(oldSelf.collect.server.command) && self.collect.server.command
                == oldSelf.collect.server.command : !has(oldSelf.collect.server.command)))'
            - message: collect.server.image cannot change in a job with collect; create a new job
              rule: '!has(oldSelf.collect) || !has(self.collect) || (!has(self.collect.server) || !has(oldSelf.collect.server)
                || (has(self.collect.server.image) ? has(oldSelf.collect.server.image) && self.collect.server.image
                == oldSelf.collect.server.image : !has(oldSelf.collect.server.image)))'
            - message: collect.server.keySecret cannot change in a job with collect; create a new job
              rule: '!has(oldSelf.collect) || !has(self.collect) || (!has(self.collect.server) || !has(oldSelf.collect.server)
                || (has(self.collect.server.keySecret) ? has(oldSelf.collect.server.keySecret) && self.collect.server.keySecret
                == oldSelf.collect.server.keySecret : !has(oldSelf.collect.server.keySecret)))'
            - message: collect.server.startTimeoutSeconds cannot change in a job with collect; create a new job
              rule: '!has(oldSelf.collect) || !has(self.collect) || (!has(self.collect.server) || !has(oldSelf.collect.server)
                || (has(self.collect.server.startTimeoutSeconds) ? has(oldSelf.collect.server.startTimeoutSeconds)
                && self.collect.server.startTimeoutSeconds == oldSelf.collect.server.startTimeoutSeconds : !has(oldSelf.collect.server.startTimeoutSeconds)))'
            - message: collect.server.adapter cannot change in a job with collect; create a new job
              rule: '!has(oldSelf.collect) || !has(self.collect) || (!has(self.collect.server) || !has(oldSelf.collect.server)
                || (has(self.collect.server.adapter) ? has(oldSelf.collect.server.adapter) && self.collect.server.adapter
                == oldSelf.collect.server.adapter : !has(oldSelf.collect.server.adapter)))'
            - message: evaluate.policies cannot change in a job with evaluate; create a new job
              rule: '!has(oldSelf.evaluate) || !has(self.evaluate) || (self.evaluate.policies == oldSelf.evaluate.policies)'
            - message: evaluate.parallelPolicies cannot change in a job with evaluate; create a new job
              rule: '!has(oldSelf.evaluate) || !has(self.evaluate) || (self.evaluate.parallelPolicies == oldSelf.evaluate.parallelPolicies)'
            - message: evaluate.videos cannot change in a job with evaluate; create a new job
              rule: '!has(oldSelf.evaluate) || !has(self.evaluate) || (self.evaluate.videos == oldSelf.evaluate.videos)'
            - message: evaluate.trajectories cannot change in a job with evaluate; create a new job
              rule: '!has(oldSelf.evaluate) || !has(self.evaluate) || (self.evaluate.trajectories == oldSelf.evaluate.trajectories)'
            - message: evaluate.resume cannot change in a job with evaluate; create a new job
              rule: '!has(oldSelf.evaluate) || !has(self.evaluate) || (self.evaluate.resume == oldSelf.evaluate.resume)'
            - message: evaluate.episodes cannot change in a job with evaluate; create a new job
              rule: '!has(oldSelf.evaluate) || !has(self.evaluate) || (has(self.evaluate.episodes) ? has(oldSelf.evaluate.episodes)
                && self.evaluate.episodes == oldSelf.evaluate.episodes : !has(oldSelf.evaluate.episodes))'
            - message: evaluate.firstSeed cannot change in a job with evaluate; create a new job
              rule: '!has(oldSelf.evaluate) || !has(self.evaluate) || (has(self.evaluate.firstSeed) ? has(oldSelf.evaluate.firstSeed)
                && self.evaluate.firstSeed == oldSelf.evaluate.firstSeed : !has(oldSelf.evaluate.firstSeed))'
            - message: evaluate.seeds cannot change in a job with evaluate; create a new job
              rule: '!has(oldSelf.evaluate) || !has(self.evaluate) || (has(self.evaluate.seeds) ? has(oldSelf.evaluate.seeds)
                && self.evaluate.seeds == oldSelf.evaluate.seeds : !has(oldSelf.evaluate.seeds))'
            - message: evaluate.require cannot change in a job with evaluate; create a new job
              rule: '!has(oldSelf.evaluate) || !has(self.evaluate) || (has(self.evaluate.require) ? has(oldSelf.evaluate.require)
                && self.evaluate.require == oldSelf.evaluate.require : !has(oldSelf.evaluate.require))'
            - message: evaluate.stop cannot change in a job with evaluate; create a new job
              rule: '!has(oldSelf.evaluate) || !has(self.evaluate) || (has(self.evaluate.stop) ? has(oldSelf.evaluate.stop)
                && self.evaluate.stop == oldSelf.evaluate.stop : !has(oldSelf.evaluate.stop))'
            - message: evaluate.claimSize cannot change in a job with evaluate; create a new job
              rule: '!has(oldSelf.evaluate) || !has(self.evaluate) || (has(self.evaluate.claimSize) ? has(oldSelf.evaluate.claimSize)
                && self.evaluate.claimSize == oldSelf.evaluate.claimSize : !has(oldSelf.evaluate.claimSize))'
            - message: evaluate.seats cannot change in a job with evaluate; create a new job
              rule: '!has(oldSelf.evaluate) || !has(self.evaluate) || (has(self.evaluate.seats) ? has(oldSelf.evaluate.seats)
                && self.evaluate.seats == oldSelf.evaluate.seats : !has(oldSelf.evaluate.seats))'
            - message: evaluate.watchSeconds cannot change in a job with evaluate; create a new job
              rule: '!has(oldSelf.evaluate) || !has(self.evaluate) || (has(self.evaluate.watchSeconds) ? has(oldSelf.evaluate.watchSeconds)
                && self.evaluate.watchSeconds == oldSelf.evaluate.watchSeconds : !has(oldSelf.evaluate.watchSeconds))'
            - message: evaluate.vary cannot change in a job with evaluate; create a new job
              rule: '!has(oldSelf.evaluate) || !has(self.evaluate) || (has(self.evaluate.vary) ? has(oldSelf.evaluate.vary)
                && self.evaluate.vary == oldSelf.evaluate.vary : !has(oldSelf.evaluate.vary))'
            - message: evaluate.log cannot change in a job with evaluate; create a new job
              rule: '!has(oldSelf.evaluate) || !has(self.evaluate) || (has(self.evaluate.log) ? has(oldSelf.evaluate.log)
                && self.evaluate.log == oldSelf.evaluate.log : !has(oldSelf.evaluate.log))'
            - message: driver.command cannot change in a job with driver; create a new job
              rule: '!has(oldSelf.driver) || !has(self.driver) || (self.driver.command == oldSelf.driver.command)'
          status:
            description: What is running.
            properties:
              phase:
                enum:
                - Pending
                - Running
                - Suspended
                - Succeeded
                - Failed
                type: string
                description: '`Pending` until the head and a worker are ready, then `Running`. A job with `collect`,
                  `evaluate` or `driver` ends as `Succeeded` or `Failed`. Any job whose env cannot start, or that
                  runs past its deadline, is `Failed`. With `suspend` it is `Suspended`.'
              startTime:
                type: string
                description: When the job started, or was last resumed.
                format: date-time
              completionTime:
                type: string
                description: When it succeeded or failed.
                format: date-time
              observedGeneration:
                type: integer
                description: The generation that this status describes.
              env:
                type: string
                description: The env's benchmark, id or factory, or its number of tasks.
              rendering:
                type: string
                description: '`rendering.mode`, as the spec or its benchmark has it.'
              renderer:
                type: string
                description: The GL renderer that the workers have, as it names itself. There is none in mode `none`.
              image:
                type: string
                description: The image that new pods get.
              pinned:
                description: The chart's defaults when the job was created. An operator upgrade does not change
                  them.
                properties:
                  image:
                    description: The chart's worker image.
                    type: string
                  imagePullSecrets:
                    description: The chart's pull secrets.
                    items:
                      type: string
                    type: array
                  jobDefaults:
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                    description: The chart's resources and pod template for each role.
                  logFormat:
                    type: string
                    description: The chart's log format, unless it is `text`.
                  assignedUserIds:
                    type: boolean
                    description: Whether the cluster chooses the pods' user and group, as OpenShift does.
                required:
                - image
                type: object
              replicas:
                type: integer
                description: Worker pods that exist.
              desiredReplicas:
                type: integer
                description: 'Worker pods wanted: `spec.replicas` or what autoscaling has chosen; 0 if the job is
                  suspended, has ended or waits for a checkpoint.'
              readyReplicas:
                type: integer
                description: Workers whose simulators were built, reset and stepped, and whose Ray node has joined.
              updatedReplicas:
                type: integer
                description: Workers made from the current spec.
              ready:
                type: string
                description: Ready and desired workers, as `kubectl get` shows them.
              selector:
                type: string
                description: The label selector of the workers.
              simulators:
                description: Simulator counts.
                properties:
                  ready:
                    description: Simulators in ready workers.
                    type: integer
                  desired:
                    description: '`desiredReplicas` times `simulatorsPerReplica`.'
                    type: integer
                required:
                - ready
                - desired
                type: object
              ray:
                description: How to reach the job's Ray cluster.
                properties:
                  ready:
                    description: Whether the head takes connections.
                    type: boolean
                  address:
                    description: The head's address inside the cluster.
                    type: string
                  clientAddress:
                    description: The head's `ray://` address inside the cluster.
                    type: string
                  resource:
                    description: The Ray resource of which each simulator offers one unit.
                    type: string
                  tokenSecret:
                    description: The Secret whose key `auth_token` holds Ray's token.
                    type: string
                  auth:
                    type: string
                    description: '`kubernetes` or `none`, if the Ray cluster has no such token.'
                required:
                - ready
                - address
                - clientAddress
                - resource
                - tokenSecret
                type: object
              external:
                description: 'Where simulators of `env.type: external` call in.'
                properties:
                  url:
                    description: The API's address inside the cluster.
                    type: string
                  tokenSecret:
                    description: The Secret whose key `token` holds its token.
                    type: string
                required:
                - url
                - tokenSecret
                type: object
              sourceHash:
                type: string
                description: The hash of the `source` that a standing fleet's workers are to have. A claim has one
                  only once it has changed.
              envHasStarted:
                type: boolean
                description: Whether any worker has ever been ready.
              faults:
                description: Faults of the job's simulators.
                properties:
                  counts:
                    additionalProperties:
                      type: integer
                    description: All the job's faults by kind, also of pods that are gone.
                    type: object
                  latest:
                    description: The latest ten, oldest first.
                    items:
                      description: One fault, in short.
                      properties:
                        id:
                          description: Names the whole report, which `gymfleet status --save` brings.
                          type: string
                        time:
                          description: When it happened.
                          type: string
                        kind:
                          description: '`crash`, `hang`, `exception`, `invalid` or `lost`.'
                          type: string
                        pod:
                          type: string
                          description: Where it happened.
                        task:
                          type: string
                          description: The task whose env failed.
                        message:
                          description: What happened.
                          type: string
                      required:
                      - id
                      - time
                      - kind
                      - message
                      type: object
                    type: array
                  counted:
                    additionalProperties:
                      additionalProperties:
                        type: integer
                      type: object
                    description: The operator's note of how much of each pod's count it has added.
                    type: object
                type: object
              replacements:
                description: Recent replacements of workers that could not keep a simulator alive.
                properties:
                  revision:
                    description: The workers' revision that this counts for.
                    type: string
                  rounds:
                    description: How often such workers were replaced.
                    type: integer
                  lastTime:
                    description: When that last happened.
                    format: date-time
                    type: string
                required:
                - revision
                - rounds
                - lastTime
                type: object
              outputClaim:
                type: string
                description: 'The PersistentVolumeClaim that the driver writes to: that of `output`, or the job''s
                  own.'
              collect:
                description: Progress, and then the result, of `collect`.
                properties:
                  episodes:
                    description: Episodes in the dataset so far.
                    type: integer
                  attempts:
                    type: integer
                    description: 'With `keep: successes`, the episodes that were tried for those. The success rate
                      is of these.'
                  steps:
                    description: Steps in those episodes.
                    type: integer
                  meanReturn:
                    type: number
                    description: The mean return of those episodes.
                  meanReturns:
                    additionalProperties:
                      type: number
                    type: object
                    description: If the env has several agents, the mean return of each of the first 32.
                  successRate:
                    type: number
                    description: The share of episodes that succeeded, of the tasks that report `is_success` or
                      `success`. One that a fault cut short after its reset did not.
                  stepsPerSecond:
                    description: Steps a second, from the moment the first simulator was leased.
                    type: number
                  faults:
                    additionalProperties:
                      type: integer
                    description: Faults by kind.
                    type: object
                  retries:
                    description: How often an episode ran again from its seed.
                    type: integer
                  failedEpisodes:
                    description: Episodes in which the simulator faulted on every try. They are not in the dataset.
                    type: integer
                  tasks:
                    additionalProperties:
                      description: The results of one task.
                      properties:
                        episodes:
                          description: The task's episodes so far.
                          type: integer
                        attempts:
                          type: integer
                          description: 'With `keep: successes`, the episodes that were tried for those.'
                        steps:
                          description: Steps in those episodes.
                          type: integer
                        meanReturn:
                          type: number
                          description: The mean return of those episodes.
                        successRate:
                          type: number
                          description: The share of its episodes that succeeded.
                        faults:
                          additionalProperties:
                            type: integer
                          description: Faults by kind that this task's env is to blame for.
                          type: object
                        failedEpisodes:
                          description: The task's episodes in which the simulator faulted on every try.
                          type: integer
                      type: object
                    description: By name, the `episodes`, `steps`, `meanReturn`, `successRate`, `faults` and `failedEpisodes`
                      of each of `env.tasks`.
                    type: object
                  time:
                    description: Where the time went.
                    properties:
                      simulators:
                        description: 'The share for resetting, stepping and recording: the sum of `env`, `drawing`
                          and `gymfleet`.'
                        type: number
                      env:
                        type: number
                        description: The share for building, resetting and stepping envs, without drawing.
                      drawing:
                        type: number
                        description: The share for drawing frames.
                      gymfleet:
                        type: number
                        description: 'The share for gymfleet''s own work: messages, checks and recording.'
                      policy:
                        description: The share in which the policy worked on its rows.
                        type: number
                      waiting:
                        description: 'The share in which it waited: for a policy that was busy or away, or for its
                          episodes to be taken.'
                        type: number
                      meanBatchSize:
                        type: number
                        description: Rows in a call of the policy. A server does not say.
                      advice:
                        description: Which setting would make the run faster.
                        type: string
                    required:
                    - simulators
                    - policy
                    - waiting
                    type: object
                  videos:
                    description: MP4 files written.
                    type: integer
                  warnings:
                    description: What you should know about the data.
                    items:
                      type: string
                    type: array
                  dataset:
                    type: string
                    description: The dataset's folder on the output volume, or its bucket's URL.
                type: object
              evaluate:
                description: Progress, and then the result, of `evaluate`. summary.json in the output has all figures.
                properties:
                  episodes:
                    description: Episodes scored so far, of all policies.
                    type: integer
                  episodesWanted:
                    description: How many there are to score.
                    type: integer
                  headline:
                    description: The progress, and at the end the two highest policies. Between them is `>` if the
                      first is better, and `~` if these episodes cannot tell. With `checkpoints`, the latest and
                      the best.
                    type: string
                  waiting:
                    type: boolean
                    description: True while it waits for a checkpoint, and so needs no worker.
                  stoppedEarly:
                    type: boolean
                    description: True if `stop` has ended it before the last episode.
                  verdict:
                    type: string
                    description: The result in words.
                  policies:
                    description: In the order of the spec.
                    items:
                      description: One of `evaluate.policies`. It has figures once it has finished. With `checkpoints`,
                        they are those of the best on new episodes.
                      properties:
                        name:
                          description: The policy's name in the spec.
                          type: string
                        state:
                          description: A policy gets its pods when it is `Running`. `Waiting`, it keeps them until
                            another needs the place.
                          enum:
                          - Waiting
                          - Running
                          - Finished
                          - Failed
                          type: string
                        episodes:
                          description: The policy's episodes so far, with those of its checkpoints and variations.
                          type: integer
                        episodesWanted:
                          type: integer
                          description: How many of those there are to score.
                        checkpoints:
                          description: How its `checkpoints` have scored. summary.json in the output has them all.
                          properties:
                            scored:
                              description: Checkpoints that have their score.
                              type: integer
                            failed:
                              description: Checkpoints that could not be scored.
                              type: integer
                            latest:
                              description: The scored checkpoint with the highest step.
                              properties:
                                step:
                                  description: The checkpoint's step.
                                  type: integer
                                successRate:
                                  type: number
                                  description: The share of its episodes that succeeded.
                                meanReturn:
                                  type: number
                                  description: The mean return of its episodes.
                              required:
                              - step
                              type: object
                            best:
                              description: The checkpoint with the highest score.
                              properties:
                                step:
                                  description: The checkpoint's step.
                                  type: integer
                                successRate:
                                  type: number
                                  description: The share of its episodes that succeeded.
                                meanReturn:
                                  type: number
                                  description: The mean return of its episodes.
                              required:
                              - step
                              type: object
                          type: object
                        successes:
                          type: integer
                          description: How many of them succeeded.
                        successRate:
                          type: number
                          description: The share that succeeded, of the tasks that report success.
                        successCi95:
                          items:
                            type: number
                          type: array
                          description: The 95% interval of that share.
                        faulted:
                          type: integer
                          description: The policy's episodes in which the simulator faulted on every try. They count
                            as failures.
                        meanReturn:
                          type: number
                          description: The mean return of the others.
                        error:
                          type: string
                          description: Why it has failed.
                        time:
                          description: Where the time went while the policy played, once the evaluation has ended.
                          properties:
                            simulators:
                              description: 'The share for resetting, stepping and recording: the sum of `env`, `drawing`
                                and `gymfleet`.'
                              type: number
                            env:
                              type: number
                              description: The share for building, resetting and stepping envs, without drawing.
                            drawing:
                              type: number
                              description: The share for drawing frames.
                            gymfleet:
                              type: number
                              description: 'The share for gymfleet''s own work: messages, checks and recording.'
                            policy:
                              description: The share in which the policy worked on its rows.
                              type: number
                            waiting:
                              description: 'The share in which it waited: for a policy that was busy or away, or
                                for its episodes to be taken.'
                              type: number
                            meanBatchSize:
                              type: number
                              description: Rows in a call of the policy. A server does not say.
                            advice:
                              description: Which setting would make the run faster.
                              type: string
                          required:
                          - simulators
                          - policy
                          - waiting
                          type: object
                      required:
                      - name
                      type: object
                    type: array
                  details:
                    items:
                      type: string
                    type: array
                    description: Final lines of text on a benchmark's departures and groups, and on variations,
                      if they fit.
                type: object
              conditions:
                description: Standard conditions.
                items:
                  description: One aspect of the job's state.
                  properties:
                    type:
                      description: '`Ready`, `Progressing`, `Degraded`, `ScalingLimited`, `DatasetNotKept`, `Suspended`,
                        `Complete` or `Failed`.'
                      type: string
                    status:
                      description: Whether the condition holds.
                      enum:
                      - 'True'
                      - 'False'
                      - Unknown
                      type: string
                    reason:
                      description: The cause, in one word.
                      type: string
                    message:
                      description: The cause and its fix.
                      type: string
                    lastTransitionTime:
                      description: When `status` last changed.
                      format: date-time
                      type: string
                    observedGeneration:
                      description: The generation that this was judged on.
                      type: integer
                  required:
                  - type
                  - status
                  - reason
                  - message
                  - lastTransitionTime
                  - observedGeneration
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
            type: object
        x-kubernetes-validations:
        - rule: size(self.metadata.name) <= 40 && self.metadata.name.matches('^[a-z]([-a-z0-9]*[a-z0-9])?$')
          message: the name must be at most 40 lower-case letters, digits and '-', starting with a letter and not
            ending with '-'
