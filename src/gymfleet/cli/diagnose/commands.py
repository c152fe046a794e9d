"""`gymfleet check`, `gymfleet doctor` and `gymfleet replay`"""

import argparse
import logging
import signal
from collections.abc import Iterable
from pathlib import Path

from gymfleet.cli.console import DONE, FAILED, Console
from gymfleet.cli.diagnose.findings import Finding
from gymfleet.spec.load import load


def check_command(arguments: argparse.Namespace, console: Console) -> int:
    """Prints what `check` finds. Returns the exit status."""
    manifest = load(arguments.file)
    from gymfleet.cli.diagnose.check import check

    # Findings say all that the supervisor would log.
    logging.getLogger("gymfleet.worker").setLevel(logging.CRITICAL)
    return _show(check(manifest, arguments.seconds), console)


def doctor_command(arguments: argparse.Namespace, console: Console) -> int:
    """Prints whether the cluster is ready. Returns the exit status."""
    from gymfleet.cli.diagnose.cluster import examine

    return _show(examine(arguments.namespace), console)


def _show(found: Iterable[Finding], console: Console) -> int:
    findings = []
    for finding in found:
        findings.append(finding)
        if finding.evidence:
            console.note(finding.evidence.rstrip())
        console.text(f"{finding.status:<6}{finding.name:<12}{finding.detail}".rstrip())
    ok = all(finding.status != "fail" for finding in findings)
    if unfinished := [finding.name for finding in findings if finding.status in ("part", "skip")]:
        console.note(f"gymfleet: there was no time to finish {', '.join(unfinished)}; raise --seconds")
    checks = [{"name": f.name, "status": f.status, "detail": f.detail} for f in findings]
    console.json({"ok": ok, "complete": ok and not unfinished, "checks": checks, "error": None})
    return DONE if ok else FAILED


def replay_command(arguments: argparse.Namespace, console: Console) -> int:
    """Runs a fault's episode again. Returns the exit status."""
    from gymfleet.cli.diagnose.replay import Replay

    # The kernel's own handling also ends a hang in native code. Under pdb, Ctrl-C is the debugger's.
    for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGINT):
        signal.signal(number, signal.SIG_DFL)
    replay = Replay(arguments.report, arguments.source)
    fault, source = replay.fault, replay.source
    console.note(f"The report: {fault.kind}: {fault.headline}")
    place = source if isinstance(source, Path) else source.path
    console.note(f"Running it again, with the code of {place}")
    if failure := replay.run(console.note, arguments.pdb):
        if failure.field:
            console.note(f"gymfleet: {failure.field}: {failure.message}; for your own code, pass --source")
        else:
            console.note(failure.details.rstrip())
            console.text(f"It failed again: {failure.kind}: {failure.message}")
        return FAILED
    causes = "its neighbours, or its machine"
    if fault.earlier_episodes:
        causes = f"the {fault.earlier_episodes:,} episodes that its simulator had run, {causes}"
    console.text(f"It did not fail this time. The fault may depend on {causes}.")
    return DONE
