"""Tables as text for the terminal."""

from collections.abc import Iterator, Sequence


def counts(by_kind: dict[str, int]) -> str:
    """Such as "2 crash, 1 hang"."""
    return ", ".join(f"{count:,} {kind}" for kind, count in sorted(by_kind.items()))


def columns(rows: Sequence[Sequence[str]]) -> Iterator[str]:
    """A row's last cell may be as long as it likes."""
    count = max(map(len, rows), default=0)
    widths = [max((len(row[i]) for row in rows if i < len(row) - 1), default=0) for i in range(count)]
    for row in rows:
        yield "  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=False)).rstrip()
