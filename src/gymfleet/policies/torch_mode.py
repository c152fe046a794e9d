"""Puts a policy's torch modules in evaluation mode, wherever the policy keeps them.

A policy has a process to itself, and follows another only if none of that one's modules is left.
So every module in the process is the policy's, and none is the caller's.
"""

import contextlib
import functools
import gc
import inspect
import sys
import weakref
from collections.abc import Iterator
from typing import Any

from gymfleet.errors import PolicyError
from gymfleet.simulator.backends.backend import when_imported

# Every module found so far, and whether it came in training mode.
_CAME_TRAINING: weakref.WeakKeyDictionary[Any, bool] = weakref.WeakKeyDictionary()


def use_evaluation_mode() -> bool:
    """Calls `eval()` on every torch module in the process. Returns whether any module is new."""
    new = _find_new_modules()
    _call_eval(list(_CAME_TRAINING))
    return bool(new)


def use_given_modes() -> None:
    """Undoes `use_evaluation_mode`."""
    modules = list(_CAME_TRAINING.items())
    for module, came_training in modules:
        if came_training and not module.training:
            _switch(module, True)
    for module, came_training in modules:
        module.training = came_training  # train() has also reached the parts that were frozen


class LateModules:
    """Watches a policy's first call, in which it may build its network."""

    def __init__(self) -> None:
        self.found = False
        self._hooks: contextlib.ExitStack | None = None

    @contextlib.contextmanager
    def evaluated(self, has_network: bool) -> Iterator[None]:
        """A module that is built inside this block gets evaluation mode, if possible before it runs."""
        with contextlib.ExitStack() as self._hooks:
            # A compiled network would be traced with the hook, so a policy that has loaded one gets none.
            if not has_network:
                when_imported("torch", self._add_hook)
            try:
                yield
            finally:
                self._hooks = None
        self._adopt(_find_new_modules())

    def _add_hook(self, torch: Any) -> None:
        if self._hooks:
            self._hooks.enter_context(torch.nn.modules.module.register_module_forward_pre_hook(self._before))

    def _before(self, module: Any, _: object) -> None:
        if module not in _CAME_TRAINING:
            self._adopt(_note(list(module.modules())))

    def _adopt(self, modules: list[Any]) -> None:
        self.found |= bool(modules)
        _call_eval(modules)


def _find_new_modules() -> list[Any]:
    if not (torch := sys.modules.get("torch")):
        return []
    objects = gc.get_objects()
    # By type, since isinstance runs the code of proxies and lazy modules.
    kinds = {kind for kind in set(map(type, objects)) if issubclass(kind, torch.nn.Module)}
    return _note([each for each in objects if type(each) in kinds])


def _note(modules: list[Any]) -> list[Any]:
    """Records the modules' modes, and returns the new modules. A frozen TorchScript module has no mode."""
    new = [module for module in modules if hasattr(module, "training") and module not in _CAME_TRAINING]
    _CAME_TRAINING.update((module, module.training) for module in new)
    return new


def _call_eval(modules: list[Any]) -> None:
    for module in modules:
        if module.training:
            _switch(module, False)


def _switch(module: Any, training: bool) -> None:
    try:
        if all(_sets_mode(type(part).train) for part in module.modules()):
            (module.train if training else module.eval)()
        else:
            module.training = training  # its parts get their own turns
    except NotImplementedError:  # an exported graph has the mode in which it was exported
        pass
    except Exception as error:
        raise PolicyError(
            f"the mode of the policy's torch module cannot be changed: {error!r:.500}"
        ) from None


@functools.cache
def _sets_mode(train: Any) -> bool:
    """Whether `train` is torch's switch. An agent's is often its learning step, which `eval()` would call."""
    return list(inspect.signature(train).parameters)[1:2] in (["mode"], ["args"])
