"""A callable arrives in another process with the state that its modules have here."""

import subprocess
import sys
import textwrap

import pytest

RUN = "import pickle, sys; print(pickle.loads(sys.stdin.buffer.read())())"
DUMP = "\nfrom gymfleet.policies.packing import PolicyPickler\nimport sys\nsys.stdout.buffer.write({})"


def python(code, folder, given=b""):
    done = subprocess.run([sys.executable, "-c", code], cwd=folder, input=given, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    return done


def write(folder, **modules):
    for name, text in modules.items():
        (folder / f"{name}.py").write_text(textwrap.dedent(text))


def sent(folder, change, to=None):
    """What `model.act` returns after the journey, and what the sender was told."""
    sender = python(f"import model\n{change}" + DUMP.format("PolicyPickler.dumps(model.act)"), folder)
    return python(RUN, to or folder, sender.stdout).stdout.decode().strip(), sender.stderr.decode()


def test_globals_classes_and_modules_that_import_each_other_keep_their_state(tmp_path):
    model = """
        import contextlib, helper
        class Net:
            scale = 1
        GAIN = 1
        class quiet(contextlib.ContextDecorator, contextlib.nullcontext):
            pass
        @quiet()
        def act():
            helper.count()
            return GAIN, Net.scale, helper.CALLS, helper.model.GAIN
    """
    write(tmp_path, model=model, helper="import model\nCALLS = 0\ndef count():\n global CALLS\n CALLS += 1")
    change = "model.GAIN, model.Net.scale, model.helper.CALLS = 2, 3, 4"
    (elsewhere := tmp_path / "a pod without the files").mkdir()
    assert sent(tmp_path, change) == sent(tmp_path, change, elsewhere) == ("(2, 3, 5, 2)", "")


def test_only_what_cannot_be_pickled_is_imported_afresh_and_that_is_said(tmp_path):
    model = """
        import sqlite3, threading
        LOCK, TABLE, GAIN = threading.Lock(), sqlite3.connect(":memory:"), 1
        def act():
            with LOCK:
                return TABLE.execute("select ?", [GAIN]).fetchone()[0]
    """
    write(tmp_path, model=model)
    result, said = sent(tmp_path, "model.GAIN = 7")
    assert (result, said.count("cannot travel")) == ("7", 1)
    assert "model:TABLE cannot travel" in said


def test_what_importing_a_module_does_is_still_done(tmp_path):
    write(tmp_path, model="import math\nmath.patched = 5\ndef act(): return math.patched")
    assert sent(tmp_path, "") == ("5", "")


@pytest.mark.slow
def test_a_torch_model_has_one_digest_in_every_process_and_folder_until_it_is_trained(tmp_path):
    def digests(folder):
        folder.mkdir()
        write(
            folder, model="import torch\ntorch.manual_seed(0)\nNET = torch.nn.Linear(2, 2)\nact = lambda: NET"
        )
        digest = "print(PolicyPickler.fingerprint(model.act).digest)"
        code = ["import model", "from gymfleet.policies.packing import PolicyPickler", digest]
        return python("\n".join([*code, "model.NET.bias.data += 1", digest]), folder).stdout.split()

    pytest.importorskip("torch")
    untrained, trained = digests(tmp_path / "here")
    assert [untrained, trained] == digests(tmp_path / "there")
    assert untrained != trained


@pytest.mark.parametrize(
    ("act", "named"),
    [
        ("@functools.cache\ndef net(): return [1]\ndef act(): return net()[0]", "the cache of net"),
        ("def act():\n    from other import SIDE\n    return SIDE", "other"),
    ],
)
def test_state_that_stays_behind_is_named(tmp_path, act, named):
    write(tmp_path, model=f"import functools\n{act}", other="SIDE = 1")
    assert f"{named} cannot travel" in sent(tmp_path, "model.act()")[1]


def test_copies_of_a_global_generator_draw_their_own_numbers(tmp_path):
    write(tmp_path, model="import numpy\nRNG = numpy.random.default_rng()\ndef act(): return RNG.random()")
    sender = python("import model" + DUMP.format("PolicyPickler.dumps(model.act)"), tmp_path)
    first, second = (python(RUN, tmp_path, sender.stdout).stdout for _ in range(2))
    assert (first != second, sender.stderr) == (True, b"")


def test_a_later_policy_leaves_the_class_of_an_earlier_one_alone(tmp_path):
    write(tmp_path, model="SIDE = 1\nclass Net:\n    def __call__(self): return SIDE")
    packing = "import pickle, model\nfrom gymfleet.policies.packing import pack\nfirst = pack(model.Net())"
    both = "pickle.dumps([first.policy, pack(model.Net()).policy])"
    sender = python(f"{packing}\nmodel.SIDE = 2" + DUMP.format(both), tmp_path)
    load = "import pickle, sys; print([it() for it in [*map(pickle.loads, pickle.load(sys.stdin.buffer))]])"
    assert python(load, tmp_path, sender.stdout).stdout.strip() == b"[1, 2]"


def test_a_fingerprint_does_not_depend_on_where_the_project_is(tmp_path):
    digests = set()
    for folder in tmp_path / "here", tmp_path / "there":
        folder.mkdir()
        write(folder, model="import pathlib\nROOT = pathlib.Path(__file__).parent\ndef act(): return ROOT")
        fingerprint = "PolicyPickler.fingerprint(model.act).digest.encode()"
        digests.add(python("import model" + DUMP.format(fingerprint), folder).stdout)
    assert len(digests) == 1
