"""Atari games, through ale-py."""

from gymfleet.simulator.backends.engine import TYPE_FIELD, Engine, Env, import_engine
from gymfleet.simulator.problems import RecipeError
from gymfleet.simulator.rendering.modes import needs_window
from gymfleet.wire.messages import Recipe


class Atari(Engine):
    """Quiets ALE, and checks that games and wrappers fit together."""

    def __post_init__(self) -> None:
        self.module.ALEInterface.setLoggerMode(self.module.LoggerMode.Warning)

    def begin_build(self, name: str | None, kwargs: dict[str, object]) -> dict[str, object]:
        if kwargs.get("render_mode") == "human" and self.recipe.rendering_mode in ("none", "egl"):
            raise needs_window("an emulator window")
        return kwargs

    def adopt(self, env: Env, recipe: Recipe) -> Env:
        if not hasattr(env.unwrapped, "ale"):
            if recipe.type == "atari":
                raise RecipeError(TYPE_FIELD, "is atari, but the env is not one of ale-py's; use gymnasium")
            return env
        for index, (reference, kwargs) in enumerate(recipe.wrappers):
            if not reference.endswith(":AtariPreprocessing"):
                continue
            import_engine("cv2", "atari", f"spec.env.wrappers[{index}]")
            if kwargs.get("frame_skip", 4) != 1 and getattr(env.unwrapped, "_frameskip", 1) != 1:
                raise RecipeError(
                    "spec.env.kwargs", "AtariPreprocessing skips frames itself; add frameskip: 1"
                )
            if recipe.observe != "state":
                raise RecipeError(
                    "spec.rendering.observe",
                    "must be state with AtariPreprocessing, which reads the screen itself",
                )
        return env

    def draws_in_software(self, env: Env) -> bool:
        return hasattr(env.unwrapped, "ale")
