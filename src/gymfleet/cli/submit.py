"""`gymfleet submit` and `gymfleet upload`"""

import argparse
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from gymfleet.cli.console import DONE, Console
from gymfleet.cli.follow import Follower, check_output, how_to_return
from gymfleet.errors import UsageError
from gymfleet.spec.figures import listed
from gymfleet.spec.load import Manifest, load
from gymfleet.spec.model import Spec
from gymfleet.spec.names import JOB_FILE
from gymfleet.spec.problems import ManifestError
from gymfleet.spec.source import Upload
from gymfleet.storage.disk import Disk
from gymfleet.wire.placeholder import texts_in


def submit_command(arguments: argparse.Namespace, console: Console) -> int:
    """Runs a manifest and its folder on the cluster. Returns the exit status."""
    manifest = load(arguments.file)
    spec = manifest.job.spec
    for objection in (objection for other in manifest.others for objection in other.objections):
        raise ManifestError(f"{manifest.path}:{objection.line}: {objection}")
    check_output(arguments.output, spec)
    from gymfleet.client.kube import api as kube
    from gymfleet.client.kube.stored_folder import StoredFolder
    from gymfleet.client.kube.submit import Submission

    follower = Follower(console)
    with tempfile.NamedTemporaryFile() as archive:
        if spec.source and not spec.upload:
            console.note("The job has a spec.source of its own, so its folder is not sent")
        upload = None if spec.source and not spec.upload else _pack(manifest, arguments, archive, console)
        kube.require_kubectl("gymfleet submit")
        stored = StoredFolder(upload, Path(archive.name)) if upload else None
        submission = Submission(kube.api_client(), _namespace(manifest, arguments), manifest, stored)
        try:
            job = submission.apply(arguments.replace)
            if spec.work and job.status.finished:
                console.note(f"{job.name} has already run with these files. To run it again, add --replace")
            else:
                console.note(f"Submitted {job.name} to the namespace {job.namespace}")
                follower.skip_faults(job)
            if stored:
                stored.send_if_large(job, follower.show)
        except KeyboardInterrupt:
            console.note("The job may exist without its folder. To go on, run this command again")
            raise
    if arguments.detach:
        follower.show_first_status(job)
        console.note(how_to_return(job, arguments.output))
        return DONE
    return follower.follow(job, arguments.output)


def upload_command(arguments: argparse.Namespace, console: Console) -> int:
    """Copies the manifest's `largeFiles` to where its pods will look. Returns the exit status."""
    manifest = load(arguments.file)
    spec, asked = manifest.job.spec, {os.path.normpath(path) for path in arguments.paths}
    if not spec.large_files or asked - {files.folder for files in spec.large_files}:
        named = ", ".join(files.folder for files in spec.large_files) or "no folder"
        raise UsageError(f"spec.largeFiles in {manifest.path} names {named}")
    from gymfleet.client.kube import api as kube
    from gymfleet.client.kube.folder import files_below
    from gymfleet.client.kube.large_files import ensure_claim, to_bucket, to_claim

    found = {it.folder: files_below(manifest.path.parent / it.folder) for it in spec.large_files}
    sizes = {folder: sum(path.stat().st_size for path in paths.values()) for folder, paths in found.items()}
    chosen = [files for files in spec.large_files if files.folder in asked or not asked]
    for files in chosen:
        if not found[files.folder]:
            raise UsageError(f"{manifest.path.parent / files.folder} must be a folder with files in it")
    for files in chosen:
        place = files.url or f"the claim {files.claim_name}"
        console.note(f"Copying {files.folder} ({sizes[files.folder] / 1e6:,.1f} MB) to {place}")
        if files.claim_name:
            kube.require_kubectl("gymfleet upload")
            namespace = _namespace(manifest, arguments)
            on_it = (sizes[it.folder] for it in spec.large_files if it.claim_name == files.claim_name)
            ensure_claim(namespace, files.claim_name, sum(on_it))
            to_claim(kube.api_client(), namespace, spec, found[files.folder], files, arguments.replace)
        else:
            to_bucket(found[files.folder], files, arguments.replace)
        console.text(f"{place} has {files.folder}")
    return DONE


def _namespace(manifest: Manifest, arguments: argparse.Namespace) -> str:
    from gymfleet.client.kube.api import default_namespace

    own = manifest.document.value["metadata"].get("namespace")
    if own and arguments.namespace not in (None, own):
        raise UsageError(f"{manifest.path} is for the namespace {own}, and -n names {arguments.namespace}")
    return str(arguments.namespace or own or default_namespace())


def _pack(manifest: Manifest, arguments: argparse.Namespace, archive: IO[bytes], console: Console) -> Upload:
    from gymfleet.client.kube.folder import select

    spec, beside = manifest.job.spec, manifest.path.parent.resolve()
    # The manifest may hold a Secret, and changing `replicas` in it must not count as new code.
    own = [manifest.path, *([arguments.output.path] if isinstance(arguments.output, Disk) else [])]
    folder = select(beside, own + [beside / files.folder for files in spec.large_files])
    for note in _notes_on(spec, beside, folder.entries):
        console.note(note)
    files = sum(not (beside / entry).is_dir() for entry in folder.entries)
    console.note(
        f"{beside} has {files:,} file{'s' * (files != 1)} to send, {folder.size / 1e3:,.0f} kB in all"
    )
    upload = folder.pack(archive)
    archive.flush()
    return upload


def _notes_on(spec: Spec, beside: Path, entries: list[Path]) -> Iterator[str]:
    """Where the folder's `entries` are probably not what the user meant to send."""
    sent = {beside, *(beside / entry for entry in entries)}
    elsewhere = [beside / files.folder for files in spec.large_files]
    used = [spec.env.plain(), spec.requirements, spec.driver and spec.driver.command]
    for text in dict.fromkeys(texts_in([*used, *(policy.plain() for policy in spec.policies)])):
        path = Path(os.path.normpath(beside / text.removeprefix("-r ")))
        is_missing = path not in sent and not any(map(path.is_relative_to, elsewhere))
        if os.path.isfile(path) and is_missing and (path.is_relative_to(beside) or not os.path.isabs(text)):
            yield (
                f"gymfleet: warning: the job names {text}, which is not sent. Keep it in the folder "
                "and out of .gitignore, or name its folder in spec.largeFiles"
            )
    if beside / "requirements.txt" in sent and not (spec.requirements or spec.env.requirements):
        yield (
            "requirements.txt is installed only if env.requirements or requirements has `-r requirements.txt`"
        )
    if results := [str(it.parent) for it in entries if it.name == JOB_FILE and it.parent.name]:
        yield f"The results of earlier runs count as part of the folder; list {listed(results)} in .gitignore"
