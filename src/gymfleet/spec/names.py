"""Every name, label, port and path that the operator, the pods and clients must agree on."""

import hashlib

GROUP = "gymfleet.dev"
VERSION = "v1alpha1"
API_VERSION = f"{GROUP}/{VERSION}"
KIND = "RolloutJob"
PLURAL = "rolloutjobs"

JOB_LABEL = f"{GROUP}/job"
ROLE_LABEL = f"{GROUP}/role"
# The position of a pod's policy in `evaluate.policies`.
POLICY_LABEL = f"{GROUP}/policy"
REVISION_LABEL = f"{GROUP}/revision"
# Has one value on the pods of all jobs that share a Ray cluster.
RAY_CLUSTER_LABEL = f"{GROUP}/ray-cluster"
# On the Secrets that hold a submitted folder, and the pods that are made for it: the start of its digest.
UPLOAD_LABEL = f"{GROUP}/upload"
IMAGE_ANNOTATION = f"{GROUP}/image"
# The labels of a worker's Ray node.
RECIPE_LABEL = f"{GROUP}/recipe"
EXTERNAL_LABEL = f"{GROUP}/external"
WORKER_OF_LABEL = f"{GROUP}/worker-of"
# Where in Ray's key-value store a sampler says how many simulators it could use, under the job's resource.
WISH_NAMESPACE = b"gymfleet-wishes"
# A job passes these on to its pods.
QUEUE_LABELS = ("kueue.x-k8s.io/queue-name", "kueue.x-k8s.io/priority-class")

LOOPBACK = "127.0.0.1"
RAY_PORT = 6379
RAY_CLIENT_PORT = 10001
RAY_DASHBOARD_PORT = 8265
# Below 10002, where Ray's workers start to take ports.
STATUS_PORT = 8470
OPERATOR_HEALTH_PORT, OPERATOR_METRICS_PORT = 8080, 8081
GATEWAY_PORT = 8480
TOKEN_KEY, GATEWAY_TOKEN_KEY, SERVER_KEY = "auth_token", "token", "api_key"

JOB_VARIABLE = "GYMFLEET_JOB"
# NAMESPACE/NAME, in every process of a job.
FLEET_VARIABLE = "GYMFLEET_FLEET"
# JSON lists, for the head and a trainer's driver.
REQUIREMENTS_VARIABLE, COMMAND_VARIABLE = "GYMFLEET_REQUIREMENTS", "GYMFLEET_COMMAND"
DASHBOARD_VARIABLE = "GYMFLEET_DASHBOARD"
GRACE_VARIABLE = "GYMFLEET_GRACE_SECONDS"
LOG_FORMAT_VARIABLE = "GYMFLEET_LOG_FORMAT"
GPUS_VARIABLE = "GYMFLEET_GPUS"
# In a local run, the interpreter that has the requirements.
PYTHON_VARIABLE = "GYMFLEET_PYTHON"
# The simulators' interpreter in a local run, and the one that the unity image has for them.
SIMULATOR_PYTHON_VARIABLE, UNITY_PYTHON_VARIABLE = "GYMFLEET_SIMULATOR_PYTHON", "GYMFLEET_UNITY_PYTHON"
SOURCE_HASH_VARIABLE = "GYMFLEET_SOURCE_HASH"
EXTERNAL_URL_VARIABLE, EXTERNAL_TOKEN_VARIABLE = "GYMFLEET_EXTERNAL_URL", "GYMFLEET_EXTERNAL_TOKEN"
# The gateway's port. A local run has one for each worker, with commas between.
GATEWAY_PORT_VARIABLE = "GYMFLEET_GATEWAY_PORT"
SERVER_KEY_VARIABLE = "GYMFLEET_SERVER_KEY"
WANDB_KEY_VARIABLE = "WANDB_API_KEY"
# Simulators import this to get the env that `launch` was given. Results store the name.
LAUNCHED_MODULE = "gymfleet.client.local.launched_env"
AGENT_SOCKET_VARIABLE = "GYMFLEET_AGENT_SOCKET"
HEAD_VARIABLE = "GYMFLEET_RAY_ADDRESS"
OUTPUT_VARIABLE = "GYMFLEET_OUTPUT"
ENDPOINT_VARIABLE = "AWS_ENDPOINT_URL"
POLICY_POSITION_VARIABLE = "GYMFLEET_POLICY_POSITION"
# A JSON list of patterns, whose matches are no part of a worker's code.
CHECKPOINTS_VARIABLE = "GYMFLEET_CHECKPOINTS"
MANIFEST_VARIABLE = "GYMFLEET_MANIFEST"
WORKER_VARIABLE = "GYMFLEET_WORKER"
POD_IP_VARIABLE = "GYMFLEET_POD_IP"
CPUS_VARIABLE = "GYMFLEET_CPUS"
# What a caller on the status port must bring to get more than counts, and the header in which it does.
STATUS_KEY_VARIABLE, STATUS_KEY_HEADER = "GYMFLEET_STATUS_KEY", "X-Gymfleet-Key"
MEMORY_VARIABLE = "GYMFLEET_MEMORY"
# The file that holds an env which was given in Python, and a digest of its code.
LAUNCHED_ENV_VARIABLE, LAUNCHED_DIGEST_VARIABLE = "GYMFLEET_LAUNCHED_ENV", "GYMFLEET_LAUNCHED_DIGEST"
# Ray otherwise refuses a process whose Python differs from the head's in its patch version.
ANY_PYTHON_PATCH = {"RAY_DEFAULT_PYTHON_VERSION_MATCH_LEVEL": "minor"}
# Where Ray looks for a pod's token, if Kubernetes is to vouch for it.
RAY_ACCOUNT_TOKEN = "/var/run/secrets/ray.io/serviceaccount/token"

# Ray's object store gets one part in this many of a node's memory.
OBJECT_STORE_SHARE = 4

# A pod's scratch folder. Ray's files land in their default place there, so `ray status` works in any pod.
POD_SCRATCH = "/tmp"
OUTPUT_MOUNT = "/output"
SOURCE_MOUNT, IMAGE_FOLDER = "/source", "/app"
# Where a pod has the archive of a submitted folder.
UPLOAD_MOUNT = "/upload"
DATA_FOLDER, FAULTS_FOLDER, VIDEOS_FOLDER = "data", "faults", "videos"
SCORES_FOLDER, TRAJECTORIES_FOLDER = "scores", "trajectories"
# The fields of the spec that make a job finite. Each but `driver` has a folder of its name in `runs/`.
WORK_FIELDS = ("collect", "evaluate", "driver")
# By the folder that holds its results, what messages call each kind of work.
WORK_OF_FOLDER = {DATA_FOLDER: "a collect", SCORES_FOLDER: "an evaluation"}
JOB_FILE, SUMMARY_FILE, REPORT_FILE = "job.json", "summary.json", "report.html"
# This file exists while a run writes to the folder.
OWNER_FILE = ".owner"
GPU_RESOURCE = "nvidia.com/gpu"
REQUIREMENTS_FOLDER = "requirements"
# The simulators' folder in a worker's scratch folder. The name is short, since envs make sockets there.
TEMPORARY_FOLDER = "sim"
# The file in a driver's pod that names the session of the head which it has joined.
JOINED_SESSION = f"{POD_SCRATCH}/joined-session"
AGENT_SOCKET_FILE = "agent.sock"
# Ray writes this into its folder as the last step of starting a node.
RAY_STARTED_FILE = "ray/ray_current_cluster"

# What the restricted Pod Security level asks for.
RESTRICTED_POD = {
    "runAsNonRoot": True,
    "fsGroupChangePolicy": "OnRootMismatch",
    "seccompProfile": {"type": "RuntimeDefault"},
}
USER_IDS = {"runAsUser": 1000, "runAsGroup": 1000, "fsGroup": 1000}
RESTRICTED_CONTAINER = {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}

# A driver's exit statuses, besides 0. After any other, its Job starts it again and counts a failure.
DRIVER_GAVE_UP, DRIVER_INTERRUPTED = 42, 143

# -noreset: otherwise Xvfb drops new clients whenever its last one leaves.
XVFB_OPTIONS = ("-screen", "0", "1280x1024x24", "-noreset", "-nolisten", "tcp")


def ray_resource(namespace: str, job: str) -> str:
    """The Ray resource of which each of the job's simulators offers one unit."""
    return f"gymfleet/{namespace}/{job}"


def worker_label(namespace: str, job: str) -> str:
    """The value of WORKER_OF_LABEL. The names themselves may be too long for a label."""
    return hashlib.sha256(f"{namespace}/{job}".encode()).hexdigest()[:16]


def node_resource(role: str, fleet: str) -> str:
    """The Ray resource that puts work on that role's nodes. `fleet` is the job's NAMESPACE/NAME."""
    return f"gymfleet-{role}/{fleet}"


def head_service(job: str) -> str:
    """The Service of the job's Ray head."""
    return f"{job}-head"


def token_secret(job: str) -> str:
    """The Secret with Ray's token."""
    return f"{job}-ray-token"


def kuberay_secret(cluster: str) -> str:
    """A RayCluster's token Secret. KubeRay keeps a name's last 50 characters, and starts with a letter."""
    name = cluster[-50:]
    return name if name[0].isalpha() else f"r{name[1:]}"


def upload_secret(job: str, label: str, part: int) -> str:
    """The Secret with one part of a small submitted folder."""
    return f"{job}-source-{label}-{part}"


def source_service(job: str) -> str:
    """The Service from which pods get a large submitted folder."""
    return f"{job}-source"


def source_claim(job: str, uid: str) -> str:
    """The claim that holds a large submitted folder."""
    return f"{job}-source-{uid[:8]}"


def gateway_service(job: str) -> str:
    """The Service to which simulators call in."""
    return f"{job}-external"


def gateway_secret(job: str) -> str:
    """The Secret with the token for calling in."""
    return f"{job}-external-token"


def numbered(name: str, position: int | None) -> str:
    """The name as it is for the policy at that position in `evaluate.policies`."""
    return name if position is None else f"{name}-{position}"


def server_service(job: str, position: int | None = None) -> str:
    """The Service of the policy server that the operator runs."""
    return numbered(f"{job}-server", position)


def key_variable(secret: str) -> str:
    """The variable for that Secret's API key, in an evaluation whose servers have several."""
    return f"{SERVER_KEY_VARIABLE}_{secret.upper().replace('-', '_').replace('.', '__')}"


def driver_job(job: str) -> str:
    """The batch Job that runs `collect`, `evaluate` or `driver`."""
    return f"{job}-driver"


def output_claim(job: str, uid: str) -> str:
    """The job's own claim. The UID tells it from the claim of a deleted job of the same name."""
    return f"{job}-output-{uid[:8]}"


def fault_reports(job: str) -> str:
    """The ConfigMap with the latest fault reports."""
    return f"{job}-faults"


def disruption_budget(job: str) -> str:
    """The workers' PodDisruptionBudget."""
    return f"{job}-workers"


def network_policy(job: str) -> str:
    """The job's NetworkPolicy."""
    return f"{job}-gymfleet"


def url_host(ip: str) -> str:
    """The address as it stands before a port."""
    return f"[{ip}]" if ":" in ip else ip
