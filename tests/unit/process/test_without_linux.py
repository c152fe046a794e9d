import os
import subprocess
import sys

from gymfleet.process import reaper
from gymfleet.process.children import is_alive
from tests.support.paths import NOT_LINUX
from tests.support.waiting import wait_for

RUN_REAPER = f"import runpy; runpy.run_path({reaper.__file__!r}, run_name='__main__')"


def test_the_client_imports_without_linux():
    modules = "cli.main cli.diagnose.cluster client.connect client.kube.submit client.kube.fetch"
    modules += " runs.evaluate.comparing"
    imports = "".join(f"import gymfleet.{name}\n" for name in modules.split())
    subprocess.run([sys.executable, "-c", NOT_LINUX + imports], check=True)


def test_a_child_ends_with_its_parent_without_linux():
    command = [b"sh", b"-c", b"echo $$; exec sleep 300"]
    env = os.environ | {reaper.COMMAND_VARIABLE: b"\0".join(command).hex()}
    parent = ["sh", "-c", '"$0" -c "$1" $$ & wait', sys.executable, NOT_LINUX + RUN_REAPER]
    with subprocess.Popen(parent, env=env, stdout=subprocess.PIPE) as process:
        child = int(process.stdout.readline())
        process.kill()
    wait_for(lambda: not is_alive(child), "the child to end", 30)
