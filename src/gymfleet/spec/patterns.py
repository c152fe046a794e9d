"""Text formats, as regular expressions that Python and the API server read alike."""

import re

_DOTTED = r"[A-Za-z_][A-Za-z0-9_]*(\.[A-Za-z_][A-Za-z0-9_]*)*"
_FOLDER = r"\.?[A-Za-z0-9_-][A-Za-z0-9_.-]*"

MODULE = f"^{_DOTTED}$"
ATTRIBUTE = f"^{_DOTTED}:{_DOTTED}$"
BUILT_IN_POLICIES = ("random",)
# A file, a folder or a Hub id. The folder of an RL Zoo run needs no slash: its name ends as in Pendulum-v1_1.
_SAVED_MODEL = (
    r"[^\x00-\x1f\x7f]+(\.(zip|onnx)|/|-v[0-9]+_[0-9][0-9a-f_-]*)|[^\x00-\x1f\x7f:/]*/[^\x00-\x1f\x7f:]+"
)
POLICY = f"^({'|'.join(BUILT_IN_POLICIES)}|{_DOTTED}:{_DOTTED}|{_SAVED_MODEL})$"
JOB_NAME = r"^[a-z]([-a-z0-9]*[a-z0-9])?$"
NAMESPACE = r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?$"
OBJECT_NAME = r"^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$"
RELATIVE_PATH = f"^{_FOLDER}(/{_FOLDER})*/?$"
IMAGE = r"^[A-Za-z0-9][A-Za-z0-9_.:/@-]*$"
QUANTITY = r"^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,2})?$"
REQUIREMENT = r"^[^\x00-\x20][^\x00-\x1f]*$"
LINE = r"^[^\x00-\x1f\x7f]+$"
ARGUMENT = r"^[^\x00]*$"
_PORT = "[1-9][0-9]{0,3}|[1-5][0-9]{4}|6[0-4][0-9]{3}|65[0-4][0-9]{2}|655[0-2][0-9]|6553[0-5]"
_HOST = r"([A-Za-z0-9][A-Za-z0-9.-]*|\[[0-9A-Fa-f:]+\])"
HOST_AND_PORT = f"^{_HOST}:({_PORT})$"
# With no user or query, where a key could stand.
SERVER_URL = f"^(wss?://{_HOST}(:({_PORT}))?(/[A-Za-z0-9._~%/-]*)?|tcp://{_HOST}:({_PORT}))$"
HTTP_URL = f"^https?://{_HOST}(:({_PORT}))?(/[A-Za-z0-9._~/-]*)?$"
BUCKET_URL = r"^(s3|gs)://[a-z0-9][a-z0-9._-]*(/\.?[A-Za-z0-9_=+@,-][A-Za-z0-9_.=+@,:-]*)*/?$"
# `**` would promise folders at any depth.
CHECKPOINTS = r"^[^\x00-\x1f\x7f*]*\*([^\x00-\x1f\x7f*]+\*)*[^\x00-\x1f\x7f*]*$"
SHA256 = r"^[0-9a-f]{64}$"
PERCENTAGE = r"^(100|[0-9]{1,2}(\.[0-9]{1,6})?)%$"

MEANING = {
    MODULE: "a module name such as panda_gym",
    ATTRIBUTE: "module:attribute, such as my_envs:make",
    POLICY: f"{', '.join(BUILT_IN_POLICIES)}, or module:attribute such as my_policies:act, "
    "or a .zip or .onnx file, a folder such as ./checkpoint, or a Hub id such as lerobot/act",
    SERVER_URL: "ws://host:port or wss://host, with at most a path after it, or for gr00t tcp://host:port "
    "(a key goes in keySecret)",
    HTTP_URL: "http://host:port or https://host",
    BUCKET_URL: "s3://bucket/folder or gs://bucket/folder, of letters, digits and _ . = + @ , : -",
    JOB_NAME: "lower-case letters, digits and '-', starting with a letter and not ending with '-'",
    NAMESPACE: "lower-case letters, digits and '-'",
    OBJECT_NAME: "lower-case letters, digits, '-' and '.'",
    RELATIVE_PATH: "a relative path of letters, digits, '_', '-' and '.', without '..'",
    IMAGE: "an image reference such as registry.example/team/worker:1.0",
    REQUIREMENT: "one line of a pip requirements file, such as torch>=2.3",
    HOST_AND_PORT: "host:port of the head's GCS, such as shared-head-svc:6379, without ray://",
    CHECKPOINTS: "a path or a bucket's URL with * where the step is, and no **, such as runs/model_*.zip",
    SHA256: "64 hexadecimal digits",
    LINE: "one line of text",
    ARGUMENT: "text without a NUL character",
    QUANTITY: "a quantity such as 2, 0.5, 500m or 2Gi",
}


def is_saved_model(policy: object) -> bool:
    """Whether a policy is a file, a folder or a Hub id that gymfleet can load by itself."""
    return isinstance(policy, str) and bool(re.fullmatch(_SAVED_MODEL, policy))
