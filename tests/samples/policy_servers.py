"""`policy_servers.py PROTOCOL [TROUBLE MARKER]` serves `model_policies.plan` on $PORT.

For vla-eval it is the real server. openpi's and GR00T's cannot be installed alone, so those are stand-ins,
and a test checks openpi's against its own client. TROUBLE comes at an episode's second call: once if MARKER
is the path of a file to make, or else every time. With `one-memory`, vla-eval's model has one count for all
episodes.
"""

import asyncio
import http
import os
import signal
import sys
import time
import traceback

import msgpack
import numpy as np
from model_policies import plan
from websockets.asyncio.server import serve

HOST = os.environ.get("SERVER_HOST", "127.0.0.1")
KEY = os.environ.get("GYMFLEET_SERVER_KEY")


def answer(request, calls):
    trouble, marker = [*sys.argv[2:], "", ""][:2]
    if trouble == "slow" and not os.path.exists(marker):
        time.sleep(0.2)
    elif trouble and calls == 1 and not os.path.exists(marker):
        if marker:
            open(marker, "w").close()
        if trouble == "killed":
            os.kill(os.getpid(), signal.SIGKILL)
        if trouble == "hangs":
            os.kill(os.getpid(), signal.SIGSTOP)
        if trouble == "raises":
            raise RuntimeError(f"CUDA out of memory for the caller with {KEY}")
        if trouble == "shape":
            return {"actions": np.zeros((4, 7))}
    return {"actions": plan(request["observation"], calls), "request": request}


def to_wire(array):
    if isinstance(array, np.generic):
        return {b"__npgeneric__": True, b"data": array.item(), b"dtype": array.dtype.str}
    return {b"__ndarray__": True, b"data": array.tobytes(), b"dtype": array.dtype.str, b"shape": array.shape}


def from_wire(fields):
    if b"__npgeneric__" in fields:
        return np.dtype(fields[b"dtype"]).type(fields[b"data"])
    is_array = b"__ndarray__" in fields
    return np.frombuffer(fields[b"data"], fields[b"dtype"]).reshape(fields[b"shape"]) if is_array else fields


async def talk(client):
    await client.send(msgpack.packb({"model": "plan"}))
    async for data in client:
        try:
            request, started = msgpack.unpackb(data, object_hook=from_wire), time.monotonic()
            reply = answer(request, request.get("calls", 0))
            reply["server_timing"] = {"infer_ms": (time.monotonic() - started) * 1000}
            await client.send(msgpack.packb(reply, default=to_wire))
        except Exception:
            await client.send(traceback.format_exc())
            await client.close(1011)


def before_handshake(client, request):
    if request.path == "/healthz":
        return client.respond(http.HTTPStatus.OK, "OK\n")
    if KEY and request.headers.get("Authorization") != f"Api-Key {KEY}":
        return client.respond(http.HTTPStatus.UNAUTHORIZED, "")
    return None


async def openpi(port):
    async with serve(talk, HOST, port, process_request=before_handshake, max_size=None) as server:
        await server.serve_forever()


async def vla_eval(port):
    from vla_eval.model_servers.predict import PredictModelServer
    from vla_eval.model_servers.serve import serve_async

    class Model(PredictModelServer):
        def predict_batch(self, obs_batch, ctx_batch):
            return [answer(request, ctx.step) for request, ctx in zip(obs_batch, ctx_batch, strict=True)]

    class OneMemory(PredictModelServer):
        async def on_episode_start(self, config, ctx):
            self.calls = -1

        def predict(self, request, ctx):
            self.calls += 1
            return {"actions": plan(request["observation"], self.calls)}

    if "one-memory" in sys.argv:
        await serve_async(OneMemory(), HOST, port)
    await serve_async(Model(max_batch_size=8, max_wait_time=0), HOST, port)


async def gr00t(port):
    from gr00t_server import Gr00tServer

    server = Gr00tServer(None, {}, token=KEY)
    server.get_action = lambda observation, options: (answer(observation, observation["calls"]), {})
    server.serve(HOST, port)


if __name__ == "__main__":
    asyncio.run(
        {"openpi": openpi, "vla-eval": vla_eval, "gr00t": gr00t}[sys.argv[1]](int(os.environ["PORT"]))
    )
