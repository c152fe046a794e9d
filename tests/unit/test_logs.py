import json
import subprocess
import sys

KOPF_COMPLAINS = """
import kopf
from gymfleet.logs import start_logging
start_logging("json", pod="one")
body = kopf.Body({"metadata": {"name": "job"}})
kopf.ObjectLogger(body=body, settings=kopf.OperatorSettings()).error("it failed")
"""


def test_what_kopf_says_of_an_object_is_one_line_of_json():
    said = subprocess.run([sys.executable, "-c", KOPF_COMPLAINS], capture_output=True, text=True).stderr
    assert json.loads(said).items() >= {"level": "ERROR", "message": "it failed", "pod": "one"}.items()
