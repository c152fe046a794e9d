"""A manifest's arguments reach a callable with the types that it declares."""

import dataclasses
from collections.abc import Sequence

import numpy as np
import pytest
from numpy.typing import NDArray

from gymfleet.simulator.arguments import as_expected


def taking(annotation=None, default=None):
    def function(it=default): ...

    function.__annotations__ = {} if annotation is None else {"it": annotation}
    return function


@pytest.mark.parametrize(
    ("function", "given", "expected"),
    [
        (taking(float), 10, 10.0),
        (taking("Optional[float]"), 10, 10.0),
        (taking(float, 0), 10, 10.0),
        (taking(int | float), 10, 10),
        (taking(int, 1.5), 10, 10),
        (taking(float), True, True),
        (taking(float), 2**53 + 1, 2**53 + 1),
        (taking("NotImported", 1.5), 10, 10.0),
        (taking(default=float("inf")), 10, 10),
        (taking(), [10], [10]),
        (taking(tuple[float, ...]), [1, 2], (1.0, 2.0)),
        (taking(tuple[int, float] | None), [1, 2], (1, 2.0)),
        (taking(tuple, (0.5, 0.5)), [1, 2], (1.0, 2.0)),
        (taking(Sequence[float]), [1, 2], [1.0, 2.0]),
        (taking(dict[str, float]), {"a": 1}, {"a": 1.0}),
        (taking(NDArray[np.float64]), [[1, 2]], [[1.0, 2.0]]),
        (taking(default=np.zeros(2)), [1, 2], [1.0, 2.0]),
        (taking(default=((0.0, 1), (0.0, 1))), [[1, 2]], ((1.0, 2),)),
        (taking(default={"a": 0.5, "b": 1}), {"a": 1, "b": 2, "c": 3}, {"a": 1.0, "b": 2, "c": 3}),
        (taking(str), "0,1", "0,1"),
        (taking(default=0), "0,1", "0,1"),
        (taking(default=[0]), "0,1", "0,1"),
    ],
)
def test_the_annotation_decides_and_otherwise_the_default(function, given, expected):
    assert repr(as_expected({"it": given}, function)["it"]) == repr(expected)


@pytest.mark.parametrize(
    ("function", "text"),
    [(taking(int), "1,6"), (taking(default=9.8), "1,6"), (taking(default=(1, 1)), "(2, 2)")],
)
def test_numbers_that_yaml_has_made_text_are_refused(function, text):
    with pytest.raises(ValueError, match="is the text"):
        as_expected({"it": text}, function)


def test_registered_values_base_classes_and_dataclasses_count():
    @dataclasses.dataclass
    class Base:
        mass: "float"

    class Derived(Base):
        def __init__(self, size=None, **kwargs): ...

    converted = as_expected({"mass": 1, "size": [2, 2]}, Derived, {"size": (0.5, 0.5)})
    assert repr(converted) == "{'mass': 1.0, 'size': (2.0, 2.0)}"
