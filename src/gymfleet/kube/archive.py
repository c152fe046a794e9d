"""Unpacks what a pod sends, which must not reach outside its folder."""

import tarfile
from pathlib import Path


def extract(archive: tarfile.TarFile, member: tarfile.TarInfo, folder: Path) -> None:
    if hasattr(tarfile, "data_filter"):
        archive.extract(member, folder, filter="data")
        return
    # Debian 12 has Python 3.11.2, and the filter came with 3.11.4.
    path = folder / member.name
    target = (path.parent if member.issym() else folder) / member.linkname
    if member.isdev() or not all(each.resolve().is_relative_to(folder.resolve()) for each in (path, target)):
        raise tarfile.TarError(f"{member.name} is a special file, or leads outside the folder")
    archive.extract(member, folder, set_attrs=False)
