"""Reads logged curves back with TensorBoard's own readers, and from the file of an offline W&B run."""

import json
from pathlib import Path

from tensorboard.backend.event_processing.event_accumulator import EventAccumulator


def board(run: Path) -> EventAccumulator:
    """One of TensorBoard's runs, with every point kept."""
    return EventAccumulator(str(run), size_guidance={"scalars": 0, "images": 0}).Reload()


def curve(run: Path, tag: str) -> list[tuple[int, float]]:
    """The steps and values of a tag, in the order in which TensorBoard draws them."""
    reader = board(run)
    return [(it.step, it.value) for it in reader.Scalars(tag)] if tag in reader.Tags()["scalars"] else []


def wandb_records(run: Path) -> list:
    """The records of an offline run. Its file is a LevelDB log with a header of 7 bytes."""
    from wandb.proto.wandb_internal_pb2 import Record

    [file] = run.glob("*.wandb")
    data, at, records, pieces = file.read_bytes(), 7, [], b""
    while at + 7 <= len(data):
        if (left := -at % 32768) and left < 7:
            at += left
            continue
        length, kind = int.from_bytes(data[at + 4 : at + 6], "little"), data[at + 6]
        pieces += data[at + 7 : at + 7 + length]
        at += 7 + length
        if kind in (1, 4):  # a whole record, or its last piece
            records.append(Record.FromString(pieces))
            pieces = b""
    return records


def wandb_rows(run: Path) -> list[dict]:
    """The history of an offline run. A nested key's parts are joined by dots."""
    return [
        {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in record.history.item}
        for record in wandb_records(run)
        if record.HasField("history")
    ]
