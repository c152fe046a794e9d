"""A stand-in for NVIDIA's GR00T server, which cannot be installed without its model's packages."""

import io

import msgpack
import numpy as np
import zmq


class Gr00tServer:
    """Serves `model(observation)`, which gets and gives nested, batched parts, as NVIDIA's policy does.

    `keys` has each modality's keys. A `flat` server is one with `--use-sim-policy-wrapper`.
    """

    def __init__(self, model, keys, version="1.7", flat=False, token=None, steps=(0,)):
        self.model, self.keys, self.flat, self.token, self.steps = model, keys, flat, token, steps
        self.uses_npy = version == "1.6"
        self.requests = []

    def serve(self, host, port, started=lambda port: None, is_stopped=lambda: False):
        with zmq.Context() as context, context.socket(zmq.REP) as line:
            line.linger = 0
            line.bind(f"tcp://{host}:{port or '*'}")
            started(int(line.last_endpoint.rpartition(b":")[2]))
            while not is_stopped():
                if line.poll(20) and (reply := self.reply_to(line.recv())) is not None:
                    line.send(reply)

    def reply_to(self, data):
        try:
            self.requests.append(request := msgpack.unpackb(data, object_hook=self._read))
            if self.token not in (None, request.get("api_token")):
                raise PermissionError("Unauthorized: Invalid API token")
            reply = getattr(self, request["endpoint"])(**request.get("data", {}))
        except Exception as error:
            reply = {"error": str(error)}
        return msgpack.packb(reply, default=self._write)

    def get_modality_config(self):
        mark = "__ModalityConfig_class__" if self.uses_npy else "__ModalityConfig__"
        steps = {"video": self.steps, "action": list(range(16))}
        return {
            kind: {mark: True, "as_json": {"delta_indices": steps.get(kind, [0]), "modality_keys": keys}}
            for kind, keys in self.keys.items()
        }

    def reset(self, options):
        return {}

    def get_action(self, observation, options):
        def part(kind, key):
            if kind == "language":
                return [observation[key]] if self.flat else observation[kind][key]
            array = observation[f"{kind}.{key}"] if self.flat else observation[kind][key]
            assert (array.dtype, array.ndim) == ((np.uint8, 5) if kind == "video" else (np.float32, 3))
            return array

        kinds = ("video", "state", "language")
        actions = self.model(
            {kind: {key: part(kind, key) for key in self.keys.get(kind, ())} for kind in kinds}
        )
        return {"action." * self.flat + key: chunk for key, chunk in actions.items()}, {}

    def _read(self, fields):
        if self.uses_npy:
            return np.load(io.BytesIO(fields["as_npy"])) if "__ndarray_class__" in fields else fields
        return np.ndarray(fields[b"shape"], fields[b"type"], fields[b"data"]) if b"nd" in fields else fields

    def _write(self, array):
        """An array of objects goes as a pickle."""
        if self.uses_npy:
            np.save(file := io.BytesIO(), array)
            return {"__ndarray_class__": True, "as_npy": file.getvalue()}
        kind, data = (b"O", array.dumps()) if array.dtype.hasobject else (b"", array.tobytes())
        return {b"nd": True, b"type": array.dtype.str, b"kind": kind, b"shape": array.shape, b"data": data}
