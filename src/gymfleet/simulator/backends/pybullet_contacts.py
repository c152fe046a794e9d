"""pybullet keeps its contacts when bodies are reset, so a used env's episodes differ from a new one's.

The order of contacts, and with it the solver's result, also depends on where each link's bounding box has
been. So every link enters the collision world again, at the place where it was loaded.
"""

import functools
from typing import Any, NamedTuple

import numpy as np

_FAR, _ROUNDING = 1000.0, 1e-12


class _Place(NamedTuple):
    pose: Any
    velocity: Any
    joints: list[Any]


class Contacts:
    """Makes one physics client forget its contacts."""

    def __init__(self, pybullet: Any, client: int) -> None:
        self._client = _Client(pybullet, client)
        self._as_loaded: dict[int, _Place] = {}
        # Each body's place after its first reset, since an env may place a body only once.
        self._at_first: dict[int, _Place] = {}

    def note_loaded(self, body: int) -> None:
        self._as_loaded.pop(body, None)  # a body that reuses a removed one's id must come last
        self._at_first.pop(body, None)
        self._as_loaded[body] = self._place(body)

    def note_set_up(self) -> None:
        if len(self._at_first) < len(self._as_loaded):
            self._drop_removed()
            for body in self._as_loaded.keys() - self._at_first.keys():
                self._at_first[body] = self._place(body)

    def forget(self) -> None:
        """Puts what physics moves back where it first was. A fixed base stays where the env has put it."""
        client = self._client
        self._drop_removed()
        places = {body: self._at_first.get(body) or self._place(body) for body in self._as_loaded}
        for number, (body, place) in enumerate(places.items(), 1):
            pose = client.getBasePositionAndOrientation(body)
            may_have_been_moved = pose != place.pose and not client.getDynamicsInfo(body, -1)[0]
            if may_have_been_moved and not np.allclose(np.hstack(pose), np.hstack(place.pose), 0, _ROUNDING):
                places[body] = place._replace(pose=pose)
            client.resetBasePositionAndOrientation(body, (_FAR * number, 0, _FAR), (0, 0, 0, 1))
            self._enter_again(body)
        for body, place in self._as_loaded.items():
            self._put(body, place)
            self._enter_again(body)
        for body, place in places.items():
            self._put(body, place)

    def _drop_removed(self) -> None:
        present = set(map(self._client.getBodyUniqueId, range(self._client.getNumBodies())))
        for body in self._as_loaded.keys() - present:
            del self._as_loaded[body]
            self._at_first.pop(body, None)

    def _enter_again(self, body: int) -> None:
        # A link never collides with itself, so this changes nothing but to drop all that link's pairs.
        for link in range(-1, self._client.getNumJoints(body)):
            self._client.setCollisionFilterPair(body, body, link, link, False)

    def _place(self, body: int) -> _Place:
        client = self._client
        joints = range(client.getNumJoints(body))
        states = [state[:2] for state in client.getJointStatesMultiDof(body, joints)] if joints else []
        return _Place(client.getBasePositionAndOrientation(body), client.getBaseVelocity(body), states)

    def _put(self, body: int, wanted: _Place) -> None:
        """Moves the body to that place. Only what differs is set, since setting a pose can round it."""
        now = self._place(body)
        if (wanted.pose, wanted.velocity) != (now.pose, now.velocity):
            self._client.resetBasePositionAndOrientation(body, *wanted.pose)
            if np.any(wanted.velocity):
                self._client.resetBaseVelocity(body, *wanted.velocity)
        for joint, (state, present) in enumerate(zip(wanted.joints, now.joints, strict=False)):
            if state != present:
                self._client.resetJointStateMultiDof(body, joint, *state)


class _Client:
    """pybullet's functions, bound to one connection. pybullet's BulletClient would open another."""

    def __init__(self, pybullet: Any, client: int) -> None:
        self._pybullet, self._client = pybullet, client

    def __getattr__(self, name: str) -> Any:
        return functools.partial(getattr(self._pybullet, name), physicsClientId=self._client)
