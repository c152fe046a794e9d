"""Manifests that the local loader and the API server must judge alike. Both tiers read these tables."""

HEAD = "apiVersion: gymfleet.dev/v1alpha1\nkind: RolloutJob\nmetadata:\n  name: job\nspec:\n"
ENV = "  env:\n    id: CartPole-v1\n"


def with_spec(text):
    return f"{HEAD}{ENV}  {text}\n"


def with_env(text):
    return f"{HEAD}  env: {text}\n"


def named(name):
    return (HEAD + ENV).replace("name: job", f"name: {name}")


ACCEPTED = [
    HEAD + ENV,
    named("a" * 40),
    with_spec("replicas: 0"),
    with_env("{benchmark: pusht}\n  rendering: {cameras: [top]}\n  evaluate: {policies: [{name: a}]}"),
    with_env("{id: a, only: [b], tasks: [{name: b, group: c, maxEpisodeSteps: 1}]}"),
    with_spec("shared: {}"),
    with_spec(
        "evaluate: {episodes: 1, watchSeconds: 0.5, policies: [{name: a, checkpoints: 'a [1]/*/b_*', "
        "policyKwargs: {c: 1}}, {name: b, checkpoints: '*', policy: 'a.b:c', shared: {}}]}"
    ),
    with_spec("collect: {episodes: 1, agents: {'a_*': {policy: 'a:b', shared: {}}, '*': {}}}"),
    with_spec("evaluate: {episodes: 1, seats: [a, 'b_*'], policies: [{name: a}, {name: b}]}"),
    with_spec(
        "collect: {episodes: 2, keep: successes, maxAttempts: 2, claimSize: 1Gi}\n  output: {format: lerobot}"
    ),
    with_spec(
        "collect: {episodes: 1}\n  output: {url: 's3://a/b=1/', secretName: c, endpoint: 'http://d:9000'}"
    ),
    with_spec(
        "collect: {episodes: 1}\n  output: {url: 'gs://a', format: lerobot, lerobot: "
        "{fps: 10, robotType: b, features: {observation.state: [c, d], observation.images.e: f}}}"
    ),
    with_spec("rendering: {observe: both, cameras: [top, gripperPOV]}"),
    with_spec("evaluate: {episodes: 1, policies: [{name: a}], require: {minSuccessRate: 1}}"),
    with_spec(
        "evaluate: {seeds: [0, 4294967295], require: {policy: a, notWorseThan: b, margin: 0.05}, "
        "policies: [{name: a, policy: 'a:b', shared: {}}, {name: b, server: {protocol: openpi, url: 'ws://a'}}]}"
    ),
    with_env(
        "{id: a, success: {key: b, when: last}, resetOptions: {c: $episode}, resetAttributes: {d: [1]}}"
    ),
    with_spec("collect: {episodes: 1, policy: 'my models/a.onnx', policyKwargs: {output: b}, chunk: 4}"),
    with_spec("collect: {episodes: 1, policy: 'a:b', shared: {replicas: 2, resources: {limits: {cpu: 1}}}}"),
    with_spec("collect: {episodes: 1, server: {protocol: openpi, url: 'wss://a.example/v1', keySecret: b}}"),
    with_spec("collect: {episodes: 1, server: {protocol: vla-eval, command: [a], port: 9, adapter: 'a:b'}}"),
    with_spec("collect: {episodes: 1, server: {protocol: gr00t, url: 'tcp://a:5555'}}"),
    with_env("{id: a, instruction: 'Öffne die Tür', tasks: [{name: b, instruction: {info: c}}]}"),
    with_env("{id: a, instruction: {attribute: mission}}"),
    with_spec("evaluate: {episodes: 1, policies: [{name: a}], metrics: [a, {key: b}, {key: a, over: max}]}"),
    with_spec("suspend: true\n  activeDeadlineSeconds: 1\n  ttlSecondsAfterFinished: 0"),
    with_spec("autoscaling: {maxReplicas: 1, idleSeconds: 5}\n  drainSeconds: 0"),
    with_spec("update: {maxSurge: 0, maxUnavailable: 0.5%}"),
    with_spec("ray: {address: '[::1]:6379', tokenSecret: a}"),
    with_spec("ray: {cluster: shared}"),
    with_spec("replicas: 2.0"),
    with_spec("replicas: 1e3"),
    with_spec("seed: 0x10"),
    with_spec("rendering:"),
    with_env("{id: a, python: /opt/old/bin/python, requirements: ['numpy<2']}"),
    with_env("{type: unity, unity: {executable: a, timeScale: 1.5, environmentParameters: {b: 2}}}"),
    with_env("{type: external, id: a}"),
    with_env("{type: external, external: {observationSpace: {discrete: 2}, actionSpace: {discrete: 2}}}"),
    with_spec("rendering: {mode: gpu, gpus: 2, runtimeClassName: nvidia, height: 84, quality: fast}"),
    with_spec("collect: {episodes: 1, videos: 2, policyGpus: 0.25}\n  output: {claimName: data}"),
    with_env("{tasks: [{name: '<b> é', id: a}, {name: c, id: d, kwargs: {e: 1}}]}"),
    with_spec("rendering: {mode: xvfb, observe: both}"),
    with_spec(
        "resources: {requests: {cpu: 0.5, memory: 1e9}, limits: {cpu: 2, memory: 2Gi, nvidia.com/gpu: 1}}"
    ),
    with_spec("podTemplate: {metadata: {labels: {a: b}}, spec: {tolerations: [{operator: Exists}]}}"),
    with_spec("collect: {episodes: 1, policy: 'a.b:C.d'}\n  output: {claimName: data, path: runs/v1.0}"),
    with_spec("collect: {episodes: 1, policy: 'a:b', policyKwargs: {rate: 1e-3, sizes: [1, 2]}}"),
    with_spec("collect: {episodes: 1, policy: 'a:b', policyKwargs: {}}"),
    with_spec('driver: {command: [python, -c, "a\\nb $(c)", ""], image: other}\n  output: {claimName: data}'),
    with_spec("requirements: ['ray[rllib]', 'torch>=2; os_name == \"posix\"', --no-index]"),
    with_spec("source: {configMap: code}"),
    with_spec("source: {claimName: code, path: a/b}"),
    with_spec("health: {stepTimeoutSeconds: 0.5, maxFailedEpisodes: 0, recycle: {memory: 1.5Gi}}"),
    with_spec("health: {maxFailedEpisodes: 2.5%, recycle: {memory: 2000000000, afterEpisodes: 1}}"),
    with_spec("ray: {head: {resources: {limits: {memory: 4Gi}}}}"),
    with_env("{factory: 'a:b', wrappers: [{factory: 'c:d', kwargs: {k: [1, {x: 2}]}}]}"),
    with_env(
        "{id: a, kwargs: {a: 10.0, b: 1e-3, c: yes, d: Off, e: 010, f: 0o17, g: 1_000, h: 2026-01-02, "
        "i: 1:30, j: '1', k: !!str 5, 7: seven, l: [~, 1.50, -0b11, +3, .5, 09], m: 1e999, "
        "o: _1, p: 1.2.3, q: é😀}}"
    ),
    with_env("{id: a, kwargs: {base: &b {u: 1, v: 2}, copy: *b, more: {<<: *b, w: 3}}}"),
]

# Each with what the local message must say.
REFUSED = [
    *(
        (with_spec(f"evaluate: {{episodes: 1, {fields}}}"), message)
        for fields, message in [
            ("policies: [{name: a, checkpoints: a.zip}]", "with * where the step is"),
            ("policies: [{name: a, checkpoints: 'a/**/b'}]", "with * where the step is"),
            ("policies: [{name: a, checkpoints: '*', policy: a.zip}]", "policy is a factory"),
            ("policies: [{name: a, checkpoints: '*'}, {name: a@1}]", "no name may start with NAME@"),
            ("policies: [{name: a}], stop: whenSure", "stop needs something to decide"),
            ("policies: [{name: a}], watchSeconds: 1", "watchSeconds needs a policy with checkpoints"),
            (
                "policies: [{name: a, checkpoints: '*', server: {protocol: openpi, url: 'ws://a'}}]",
                "a server loads its own weights",
            ),
        ]
    ),
    (with_spec("collect: {episodes: 1, maxAttempts: 5}"), "maxAttempts needs keep: successes"),
    (with_spec("collect: {episodes: 6, keep: successes, maxAttempts: 5}"), "must be at least episodes"),
    (
        with_spec("collect: {episodes: 1}\n  output: {url: 's3://a', claimName: b}"),
        "at most one of claimName",
    ),
    (with_spec("collect: {episodes: 1}\n  output: {url: 's3://a/../b'}"), "must be s3://bucket/folder"),
    (with_spec("collect: {episodes: 1}\n  output: {url: 'gs://a', endpoint: 'http://b'}"), "endpoint needs"),
    (with_spec("collect: {episodes: 1}\n  output: {lerobot: {fps: 10}}"), "lerobot needs format"),
    (with_spec("driver: {command: [a]}\n  output: {url: 's3://a'}"), "a driver writes its own files"),
    (with_spec("rendering: {cameras: [top]}"), "cameras needs observe"),
    (with_env("{id: a, instruction: 3}"), "must be text, {info: KEY} or {attribute: NAME}"),
    (with_env("{id: a, instruction: {info: a, attribute: b}}"), "must be text, {info: KEY} or"),
    (with_spec("collect: {episodes: 1, policy: 'a:b', agents: {a: {}}}"), "each pattern has its own policy"),
    (
        with_spec("collect: {episodes: 1, agents: {a: {polcy: 'a:b'}}}"),
        "agents.a.polcy: unknown field; did you",
    ),
    (with_spec("collect: {episodes: 1, agents: {a: {policyKwargs: {}}}}"), "policyKwargs needs a policy"),
    (with_spec("collect: {episodes: 1, agents: {a: {}}}\n  output: {format: lerobot}"), "has one robot"),
    (with_spec("evaluate: {episodes: 1, seats: [a, b], policies: [{name: a}]}"), "at least two policies"),
    (
        with_spec("evaluate: {episodes: 1, seats: [a, b], stop: whenSure, policies: [{name: a}, {name: b}]}"),
        "seats cannot go with stop",
    ),
    (with_spec("collect: {episodes: 1, chunk: 0}"), "chunk: must be at least 1"),
    (with_spec("collect: {episodes: 1}\n  shared: {}"), "use collect.shared"),
    (with_spec("collect: {episodes: 1, server: {protocol: openpi}}"), "exactly one of url and command"),
    (with_spec("collect: {episodes: 1, server: {protocol: gr00t, url: 'ws://a'}}"), "starts with tcp://"),
    (with_spec("collect: {episodes: 1, server: {protocol: gr00t, command: [a]}}"), "listens on 5555"),
    (with_spec("collect: {episodes: 1, server: {protocol: openpi, url: 'ws://a?key=b'}}"), "in keySecret"),
    (
        with_spec("collect: {episodes: 1, policy: 'a:b', server: {protocol: openpi, url: 'ws://a'}}"),
        "place of",
    ),
    (with_spec("collect: {episodes: 1, policyGpus: 1, shared: {}}"), "put the GPU in their resources"),
    (with_spec("replica: 2"), ":8: spec.replica: unknown field; did you mean replicas?"),
    (with_spec("simulators_per_replica: 2"), "did you mean simulatorsPerReplica?"),
    (with_spec("episodes: 2"), "spec.episodes: unknown field here; did you mean spec.collect.episodes?"),
    (with_spec("zzz: true"), "spec.zzz: unknown field; the fields here are"),
    (with_spec("autoscaling: {idleSeconds: 5}"), "spec.autoscaling.maxReplicas"),
    (with_spec("autoscaling: {maxReplicas: 1}\n  replicas: 2"), "cannot be above autoscaling.maxReplicas"),
    (with_spec("update: {maxSurge: 0.0%}"), "cannot both be 0"),
    (with_spec("update: {maxSurge: 0, maxUnavailable: 0}"), "cannot both be 0"),
    (with_spec("ray: {address: 'ray://a:10001', tokenSecret: a}"), "without ray://"),
    (with_spec("ray: {address: 'a:65536', tokenSecret: a}"), "host:port"),
    (with_spec("ray: {address: 'a:1'}"), "address needs tokenSecret"),
    (with_spec("ray: {tokenSecret: a}"), "tokenSecret needs address or cluster"),
    (with_spec("ray: {address: 'a:1', tokenSecret: a, cluster: a}"), "at most one of address and cluster"),
    (with_spec("ray: {cluster: a, head: {dashboard: true}}"), "for a job's own head"),
    (with_spec("activeDeadlineSeconds: 0"), "spec.activeDeadlineSeconds: must be"),
    (with_spec("ttlSecondsAfterFinished: -1"), "spec.ttlSecondsAfterFinished: must be"),
    (with_spec("collect: {epsiodes: 2}"), ":8: spec.collect.epsiodes: unknown field; did you mean episodes?"),
    (with_spec("source: {configMap: a, claimName: b}"), "set exactly one of configMap and claimName"),
    (with_spec("source: {configMap: a, path: b}"), "path needs claimName"),
    (with_spec("source: {claimName: a, path: ../b}"), "without '..'"),
    (with_spec("health: {stepTimeoutSeconds: 0}"), "must be at least 0.1, not 0"),
    (with_spec("health: {stepTimeoutSeconds: 30s}"), 'must be a number, not "30s"'),
    (with_spec("health: {outOfSpace: clamp}"), "must be 'warn', 'clip' or 'fault'"),
    (with_spec("health: {maxFailedEpisodes: 0.5}"), "or a percentage such as 1%"),
    (with_spec("health: {maxFailedEpisodes: -1}"), "or a percentage such as 1%"),
    (with_spec("health: {maxFailedEpisodes: 101%}"), "or a percentage such as 1%"),
    (with_spec("health: {recycle: {memory: 500m}}"), "must be at least 1Mi"),
    (with_spec("health: {recycle: {memory: 2GB}}"), "such as 500Mi or 2Gi"),
    (with_spec("backoffLimit: 1"), "backoffLimit needs collect"),
    (with_spec("driver: {command: python train.py}"), "spec.driver.command: must be a list"),
    (with_spec("driver: {command: []}"), "spec.driver.command: must not be empty"),
    (with_spec("driver: {command: [python, 5]}"), "must be text, not 5; put it in quotes"),
    (
        with_spec("driver: {command: [a]}\n  collect: {episodes: 1}"),
        "at most one of collect, evaluate and driver",
    ),
    (with_spec("collect: {episodes: 1, policyKwargs: {}}"), "policyKwargs needs a policy that names a"),
    (with_spec('requirements: ["a\\nb"]'), "must be one line of a pip requirements file"),
    (with_spec("replicas: two"), ':8: spec.replicas: must be a whole number, not "two"'),
    (with_spec("replicas: '2'"), "remove the quotes"),
    (with_spec("replicas: 1.5"), "must be a whole number, not 1.5"),
    (with_spec("replicas: true"), "must be a whole number, not true"),
    (with_spec("replicas: -1"), "must be at least 0, not -1"),
    (with_spec("replicas: 10001"), "must be at most 10,000"),
    (with_spec("rendering: xvfb"), "spec.rendering: must be a map"),
    (with_spec("rendering: {mode: xvbf}"), "did you mean xvfb?"),
    (with_spec("rendering: {mode: osmesa}"), "must be 'none', 'xvfb', 'egl' or 'gpu', not \"osmesa\""),
    (with_spec("rendering: {mode: egl, gpus: 2}"), "gpus and runtimeClassName need mode gpu"),
    (with_spec("rendering: {runtimeClassName: nvidia}"), "gpus and runtimeClassName need mode gpu"),
    (with_spec("rendering: {width: 1}"), "spec.rendering.width: must be at least 2"),
    (with_spec("collect: {episodes: 1, policyGpus: 1.5}"), "policyGpus: must be at most 1"),
    (with_env("{id: a, tasks: [{name: b}, {name: b}]}"), "two tasks have the same name"),
    (with_env("{tasks: [{name: b, id: c}, {name: d}]}"), "or give every task an id"),
    (with_env("{type: unity}"), "type unity and the field unity go together"),
    (with_env("{type: unity, unity: {executable: a}, kwargs: {}}"), "type unity takes none of id,"),
    (with_env("{type: unity, unity: {executable: a}}\n  rendering: {mode: egl}"), "xvfb instead of egl"),
    (with_env("{type: unity, unity: {executable: a}}\n  rendering: {observe: both}"), "have no render()"),
    (with_env("{id: a, external: {}}"), "needs type external"),
    (with_env("{type: external}"), "takes its spaces from exactly one of"),
    (with_env("{type: external, id: a, external: {actionSpace: {}}}"), "set both observationSpace"),
    (with_env("{type: external, id: a, python: b}"), "type external takes none of"),
    (with_env("{type: external, id: a}\n  simulatorsPerReplica: 2"), "one gateway in each worker"),
    (with_env("{tasks: []}"), "or give every task an id"),
    (with_env('{id: a, tasks: [{name: "b\\nc"}]}'), "must be one line of text"),
    (with_spec("collect: {}"), "spec.collect.episodes: is required"),
    (with_spec("collect: {episodes: 1, policy: my.policy}"), "must be random, or module:attribute"),
    (with_spec("output: {claimName: data}"), "output needs collect"),
    (with_spec("summaryOnly: true"), "summaryOnly is for a job with collect"),
    (
        with_spec("summaryOnly: true\n  collect: {episodes: 1}\n  output: {claimName: data}"),
        "and no output.claimName or url",
    ),
    (with_spec("evaluate: {policies: [{name: a}]}"), "evaluate needs episodes or seeds"),
    (with_spec("evaluate: {episodes: 1, seeds: [1], policies: [{name: a}]}"), "at most one of episodes and"),
    (
        with_spec("evaluate: {firstSeed: 1, seeds: [1], policies: [{name: a}]}"),
        "one of firstSeed and",
    ),
    (with_env("{benchmark: push-t}"), "no benchmark is called push-t; there are aloha/"),
    (with_env("{benchmark: pusht, id: a}"), "a benchmark brings its own env"),
    (with_env("{benchmark: pusht}\n  rendering: {observe: state, cameras: [top]}"), "cameras needs observe"),
    (with_spec("evaluate: {episodes: 1, policies: [{name: a}, {name: a}]}"), "the same name"),
    (
        with_spec("evaluate: {episodes: 1, policies: [{name: a}], metrics: [{key: a, over: maxi}]}"),
        "mean max?",
    ),
    (with_spec("evaluate: {episodes: 1, policies: [{name: a}], metrics: [{over: max}]}"), "key: is required"),
    (with_spec("evaluate: {episodes: 1, policies: [{name: a}], metrics: [3]}"), "must be a key of info, or"),
    (with_spec("evaluate: {episodes: 1, policies: [{name: a}]}\n  collect: {episodes: 1}"), "at most one of"),
    (with_spec("evaluate: {episodes: 1, policies: [{name: a}], require: {minSuccessRate: 80}}"), "at most 1"),
    (
        with_spec(
            "evaluate: {episodes: 1, policies: [{name: best}], require: {policy: bets, minSuccessRate: 1}}"
        ),
        "did you mean best?",
    ),
    (with_env("{type: external, id: a, resetOptions: {a: 1}}"), "so no resetOptions"),
    (with_spec("collect: {episodes: 1}\n  output: {claimName: d, path: a/../..}"), "must be a relative path"),
    (with_spec("collect: {episodes: 1}\n  output: {claimName: d, path: /etc}"), "must be a relative path"),
    *(
        (
            with_spec(f"resources: {{limits: {{memory: {value}}}}}"),
            "spec.resources.limits.memory: must be a quantity",
        )
        for value in ("2GB", "-1", "true", "[]", "[1]", "{}", "{a: 1}")
    ),
    (with_spec("podTemplate: {tolerations: []}"), "spec.podTemplate.tolerations: unknown field"),
    (with_spec("podTemplate: {metadata: {labels: {a: 1}}}"), "must be text, not 1; put it in quotes"),
    (with_spec("image: 'a b'"), "must be an image reference"),
    (with_env("{}"), "spec.env: set exactly one of id, factory and benchmark"),
    (with_env("{id: a, factory: 'b:c'}"), "set exactly one of id, factory and benchmark"),
    (with_env("{id: ''}"), "must not be empty"),
    (with_env("{id: a, type: PyBullet}"), "did you mean pybullet?"),
    (with_env("{id: a, imports: panda_gym}"), "spec.env.imports: must be a list"),
    (with_env("{id: a, imports: [panda-gym]}"), "spec.env.imports[0]: must be a module name"),
    (
        with_env("{id: a, wrappers: [{factry: 'a:b'}]}"),
        "spec.env.wrappers[0].factry: unknown field; did you mean factory?",
    ),
    (with_env("{id: a, kwargs: {x: .inf}}"), ":6: Kubernetes cannot store .inf"),
    (HEAD + "  replicas: 1\n", "spec.env: is required"),
    (named("50-tasks"), ":4: metadata.name: must be lower-case letters"),
    (named("a" * 41), "has 41 characters, and the limit is 40"),
    ((HEAD + ENV).replace("RolloutJob", "RolloutJobs"), "did you mean RolloutJob?"),
    ((HEAD + ENV).replace("v1alpha1", "v1"), "did you mean gymfleet.dev/v1alpha1?"),
]
