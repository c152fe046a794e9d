"""`gymfleet submit` and `gymfleet upload`"""

import argparse
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

from gymfleet.cli.console import DONE, Console
from gymfleet.cli.follow import Follower, check_output, how_to_return
from gymfleet.client.kube import api as kube
from gymfleet.client.kube.folder import Folder, files_below, select
from gymfleet.client.kube.large_files import ensure_claim, to_bucket, to_claim
from gymfleet.client.kube.submit import PackedFolder, Submission, send_if_large
from gymfleet.errors import UsageError
from gymfleet.spec.checkpoint_places import folder_of
from gymfleet.spec.figures import listed
from gymfleet.spec.load import Manifest, load
from gymfleet.spec.model import Spec
from gymfleet.spec.names import JOB_FILE
from gymfleet.spec.patterns import is_saved_model
from gymfleet.spec.problems import ManifestError
from gymfleet.storage.disk import Disk
from gymfleet.storage.store import Store
from gymfleet.wire.placeholder import texts_in


def submit_command(arguments: argparse.Namespace, console: Console) -> int:
    """Runs a manifest and its folder on the cluster. Returns the exit status."""
    manifest = load(arguments.file)
    spec = manifest.job.spec
    if objection := next((it for other in manifest.others for it in other.objections), None):
        raise ManifestError(f"{manifest.path}:{objection.line}: {objection}")
    check_output(arguments.output, spec)

    follower = Follower(console)
    with tempfile.NamedTemporaryFile() as archive:
        if spec.source and not spec.upload:
            console.note("The job has a spec.source of its own, so its folder is not sent")
            packed = None
        else:
            folder = _folder_of(manifest, arguments.output)
            for note in _notes_on(spec, folder):
                console.note(note)
            packed = PackedFolder(folder.pack(archive), Path(archive.name))
            archive.flush()
        kube.require_kubectl("gymfleet submit")
        submission = Submission(kube.api_client(), _namespace(manifest, arguments), manifest, packed)
        try:
            job = submission.apply(arguments.replace)
            if spec.work and job.status.finished:
                console.note(f"{job.name} has already run with these files. To run it again, add --replace")
            else:
                console.note(f"Submitted {job.name} to the namespace {job.namespace}")
                follower.skip_faults(job)
            if packed:
                send_if_large(packed, job, follower.show)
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
    spec = manifest.job.spec
    asked = {os.path.normpath(path) for path in arguments.paths}
    if not spec.large_files or asked - {files.folder for files in spec.large_files}:
        named = ", ".join(files.folder for files in spec.large_files) or "no folder"
        raise UsageError(f"spec.largeFiles in {manifest.path} names {named}")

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
    own = manifest.document.value["metadata"].get("namespace")
    if own and arguments.namespace not in (None, own):
        raise UsageError(f"{manifest.path} is for the namespace {own}, and -n names {arguments.namespace}")
    return str(arguments.namespace or own or kube.default_namespace())


def _folder_of(manifest: Manifest, output: Store | None) -> Folder:
    beside = manifest.path.parent.resolve()
    # The manifest may hold a Secret, and changing `replicas` in it must not count as new code.
    left_out = [manifest.path, *(beside / files.folder for files in manifest.job.spec.large_files)]
    if isinstance(output, Disk):
        left_out.append(output.path)
    return select(beside, left_out)


def _notes_on(spec: Spec, folder: Folder) -> Iterator[str]:
    """Says where the folder is probably not what the user meant to send, and then how large it is."""
    beside, entries = folder.path, folder.entries
    sent = {beside, *(beside / entry for entry in entries)}
    elsewhere = [beside / files.folder for files in spec.large_files]
    used = [spec.env.plain(), spec.requirements, spec.driver and spec.driver.command]
    models = {policy.policy for policy in spec.policies if is_saved_model(policy.policy)}
    for text in dict.fromkeys(texts_in([*used, *(policy.plain() for policy in spec.policies)])):
        path = Path(os.path.normpath(beside / text.removeprefix("-r ")))
        is_missing = sent.isdisjoint((path, path.resolve())) and not any(map(path.is_relative_to, elsewhere))
        is_named = os.path.isfile(path) or (text in models and os.path.isdir(path))
        if is_named and is_missing and (path.is_relative_to(beside) or not os.path.isabs(text)):
            yield (
                f"gymfleet: warning: the job names {text}, which is not sent. Keep it in the folder "
                "and out of .gitignore, or name its folder in spec.largeFiles"
            )
    for pattern in spec.checkpoint_patterns:
        if os.path.isabs(pattern) or "://" in pattern or folder_of(spec, pattern):
            continue
        if (spec.evaluate and spec.evaluate.watch_seconds) or sent.isdisjoint(beside.glob(pattern)):
            yield (
                f"gymfleet: warning: pods will see only the files of {pattern} that are sent now; name the "
                "claim or the bucket that has the checkpoints in spec.largeFiles"
            )
    if beside / "requirements.txt" in sent and not (spec.requirements or spec.env.requirements):
        yield (
            "requirements.txt is installed only if env.requirements or requirements has `-r requirements.txt`"
        )
    if results := [str(it.parent) for it in entries if it.name == JOB_FILE and it.parent.name]:
        yield f"The results of earlier runs count as part of the folder; list {listed(results)} in .gitignore"
    files = sum(not (beside / entry).is_dir() for entry in entries)
    yield f"{beside} has {files:,} file{'s' * (files != 1)} to send, {folder.size / 1e3:,.0f} kB in all"
