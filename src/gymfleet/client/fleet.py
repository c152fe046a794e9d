"""A handle on a running job, the same on a cluster and on a laptop."""

import atexit
import functools
import weakref
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from types import EllipsisType
from typing import Any, Self

from gymfleet.client.policy import Policy
from gymfleet.client.sampler import Sampler
from gymfleet.client.workers import Workers
from gymfleet.errors import FleetError
from gymfleet.spec.faults import Fault
from gymfleet.wire.messages import Description
from gymfleet.wire.spaces import restore_space


class Fleet:
    """Made by `gymfleet.connect` or `gymfleet.launch`. While open, it holds this process's Ray connection."""

    def __init__(
        self,
        namespace: str,
        name: str,
        cleanup: ExitStack,
        wait_timeout: float | None,
        client_paths: Sequence[str] = (),
        local: bool = False,
    ) -> None:
        self.namespace, self.name = namespace, name
        self._workers = Workers(namespace, name, client_paths, local)
        self._wait_timeout = wait_timeout
        self._cleanup: ExitStack | None = cleanup
        self._samplers: weakref.WeakSet[Sampler] = weakref.WeakSet()
        # Also keeps an unnamed fleet, as in `launch(file).sampler(policy)`, from being collected.
        atexit.register(self.close)

    @property
    def resource(self) -> str:
        """The Ray resource of which each simulator offers one unit."""
        return self._workers.resource

    @property
    def description(self) -> Description:
        self._require_open()
        return self._workers.description(self._wait_timeout)

    @functools.cached_property
    def observation_space(self) -> Any:
        return restore_space(self.description.observation_space)

    @functools.cached_property
    def action_space(self) -> Any:
        return restore_space(self.description.action_space)

    def sampler(
        self,
        policy: Policy = "random",
        *,
        envs: int | None = None,
        wait_timeout: float | EllipsisType | None = ...,
        on_fault: Callable[[Fault], object] | None = None,
    ) -> Sampler:
        """Runs `policy` on the workers: a callable, `"module:attribute"` or `"random"`.

        `envs` is rounded up to whole simulators; None follows the job's size as it changes.
        `wait_timeout` is how long it may be without any simulator, by default the fleet's own.
        `on_fault` gets each fault's report, while `episodes()` is being iterated.
        """
        self._require_open()
        sampler = Sampler(
            self._workers, policy, envs, self._wait_timeout if wait_timeout is ... else wait_timeout, on_fault
        )
        self._samplers.add(sampler)
        return sampler

    def close(self) -> None:
        """Closes its samplers and disconnects. A launched fleet stops; a job on a cluster goes on."""
        cleanup, self._cleanup = self._cleanup, None
        if cleanup:
            atexit.unregister(self.close)
            with cleanup:
                for sampler in list(self._samplers):
                    sampler.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Fleet {self.namespace}/{self.name}{'' if self._cleanup else ', closed'}>"

    def _require_open(self) -> None:
        if not self._cleanup:
            raise FleetError("this fleet is closed")
