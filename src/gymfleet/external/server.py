"""The HTTP side of a gateway: who may call, and which gateway has the episode."""

import base64
import hmac
import os
import secrets
from typing import Any

import aiohttp
from aiohttp import web
from aiohttp.typedefs import Handler

from gymfleet.external.calls import FIELDS, Call, Calls
from gymfleet.external.refusal import Refused, bad_request
from gymfleet.spec import names

_KEY, _FORWARDED = "Idempotency-Key", "Gymfleet-Forwarded"
_CONNECT_SECONDS = 5
_MAX_KEY_LENGTH = 128


class Server:
    """Checks the token, and answers a call or passes it to the gateway that has its episode.

    An episode's id says which gateway has it. Ids are signed, so that no gateway can be sent elsewhere.
    """

    def __init__(self, calls: Calls, gateway: str, spaces: dict[str, Any], settings: dict[str, Any]) -> None:
        """`gateway` tells this process from another that may come to have the same address."""
        self._calls, self._gateway, self._spaces, self._settings = calls, gateway, spaces, settings
        # `gymfleet check` sets none of these.
        self._worker = os.environ.get(names.WORKER_VARIABLE, "worker").replace(" ", "-")
        self._ip = os.environ.get(names.POD_IP_VARIABLE, names.LOOPBACK)
        self._port = int(os.environ.get(names.GATEWAY_PORT_VARIABLE, 0))
        self._token = os.environ.get(names.EXTERNAL_TOKEN_VARIABLE) or secrets.token_hex(32)
        self._address = f"{names.url_host(self._ip)}:{self._port}"
        # Every worker has Ray's token, and no simulator that calls in does.
        self._signing_key = f"{self._token} {os.environ.get('RAY_AUTH_TOKEN')}".encode()
        seconds = settings["action_timeout_seconds"] + 2 * _CONNECT_SECONDS
        timeout = aiohttp.ClientTimeout(seconds, sock_connect=_CONNECT_SECONDS)
        self._others = aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0), timeout=timeout)

    async def listen(self) -> None:
        """Starts serving, which goes on until the process ends."""
        app = web.Application(client_max_size=self._settings["max_body_bytes"], middlewares=[self._guard])
        app.router.add_get("/v1/spaces", self._describe)
        app.router.add_post("/v1/episodes", self._start)
        app.router.add_post(f"/v1/episodes/{{id}}/{{call:{'|'.join(FIELDS)}}}", self._on_episode)
        runner = web.AppRunner(app, access_log=None)
        await runner.setup()
        # kubectl port-forward arrives on loopback.
        for host in {self._ip, names.LOOPBACK}:
            await web.TCPSite(runner, host, self._port, reuse_address=True, backlog=1024).start()

    @web.middleware
    async def _guard(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        try:
            self._require_token(request)
            if not (key := request.headers.get(_KEY, "")).isascii() or len(key) > _MAX_KEY_LENGTH:
                raise bad_request(f"an {_KEY} is at most {_MAX_KEY_LENGTH} ASCII characters")
            return await handler(request)
        except Refused as error:
            refusal = error
        except web.HTTPRequestEntityTooLarge:
            most = self._settings["max_body_bytes"]
            refusal = Refused(
                413, "body_too_large", f"a body may have {most:,} bytes (env.external.maxBodyBytes)"
            )
        except (web.HTTPNotFound, web.HTTPMethodNotAllowed) as error:
            calls = f"GET /v1/spaces, POST /v1/episodes, and POST /v1/episodes/ID/ with {', '.join(FIELDS)}"
            refusal = Refused(error.status, "unknown_call", f"the calls are {calls}")
        response = web.json_response({"error": str(refusal), "code": refusal.code}, status=refusal.status)
        if refusal.code == "draining":
            response.force_close()  # or the client would call this pod again
        return response

    def _require_token(self, request: web.Request) -> None:
        """Between gateways the token stays behind, since a lost pod's address may be anyone's by now."""
        scheme, _, token = request.headers.get("Authorization", "").partition(" ")
        if _FORWARDED in request.headers:
            if not _is_same(request.headers[_FORWARDED], self._signature(f"forward {request.path}")):
                raise Refused(401, "unauthorized", "this gateway is not of the same job")
        elif scheme.lower() != "bearer" or not _is_same(token.strip(), self._token):
            raise Refused(401, "unauthorized", "send the job's token as `Authorization: Bearer TOKEN`")

    async def _describe(self, _: web.Request) -> web.Response:
        return web.json_response(self._spaces)

    async def _start(self, request: web.Request) -> web.Response:
        number = self._calls.start(Call("start", await request.read(), request.headers.get(_KEY)))
        place = base64.urlsafe_b64encode(f"{self._address} {self._gateway}".encode()).decode().rstrip("=")
        signed = f"{self._worker}.{number}.{place}"
        return web.json_response({"episode_id": f"{signed}.{self._signature(signed)}"}, status=201)

    async def _on_episode(self, request: web.Request) -> web.Response:
        episode_id = request.match_info["id"]
        signed, _, signature = episode_id.rpartition(".")
        if not _is_same(signature, self._signature(signed)):
            raise Refused(404, "unknown_episode", f"this job has started no episode {episode_id!r:.120}")
        worker, number, place = signed.rsplit(".", 2)
        address, gateway = base64.urlsafe_b64decode(place + "==").decode().split()
        call = Call(request.match_info["call"], await request.read(), request.headers.get(_KEY))
        if gateway == self._gateway:
            return web.json_response(await self._calls.on_episode(int(number), call))
        if address != self._address and _FORWARDED not in request.headers:
            response = await self._forward(worker, address, request.path, call)
            if response is not None:
                return response
        message = f"{worker}, which had this episode, is gone or has restarted; start another"
        raise Refused(410, "worker_lost", message)

    async def _forward(self, worker: str, address: str, path: str, call: Call) -> web.Response | None:
        """Passes a call on to its episode's gateway. Returns None if that gateway is not at its address."""
        headers = {_FORWARDED: self._signature(f"forward {path}")} | ({_KEY: call.key} if call.key else {})
        try:
            async with self._others.post(
                f"http://{address}{path}", data=call.raw, headers=headers, allow_redirects=False
            ) as reply:
                if reply.status == 401 or reply.content_type != "application/json":
                    return None
                return web.Response(
                    body=await reply.read(), status=reply.status, content_type=reply.content_type
                )
        except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError):
            return None
        except (aiohttp.ClientError, TimeoutError):
            message = f"{worker}, which has this episode, did not answer; call again with the same {_KEY}"
            raise Refused(503, "worker_silent", message) from None

    def _signature(self, text: str) -> str:
        return hmac.new(self._signing_key, text.encode(errors="backslashreplace"), "sha256").hexdigest()[:24]


def _is_same(given: str, expected: str) -> bool:
    """Compares secrets in constant time."""
    return hmac.compare_digest(
        given.encode(errors="backslashreplace"), expected.encode(errors="backslashreplace")
    )
