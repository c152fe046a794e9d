"""The HTTP side of a gateway: who may call, and which gateway has the episode."""

from collections.abc import AsyncIterator
from typing import Any

import aiohttp
from aiohttp import web
from aiohttp.typedefs import Handler

from gymfleet.external.calls import FIELDS, Calls
from gymfleet.external.ids import GatewayAddress, Ids, is_same
from gymfleet.external.refusal import Refused, bad_request

_KEY, _FORWARDED = "Idempotency-Key", "Gymfleet-Forwarded"
_CONNECT_SECONDS = 5
_MAX_KEY_LENGTH = 128


class Server:
    """Checks the token, and answers a call or passes it to the gateway that has its episode."""

    def __init__(
        self,
        calls: Calls,
        ids: Ids,
        home: GatewayAddress,
        token: str,
        spaces: dict[str, Any],
        settings: dict[str, Any],
    ) -> None:
        self._calls, self._ids, self._home = calls, ids, home
        self._token, self._spaces, self._settings = token, spaces, settings
        self.app = web.Application(client_max_size=settings["max_body_bytes"], middlewares=[self._guard])
        self.app.cleanup_ctx.append(self._with_session)
        self.app.add_routes(
            [
                web.get("/v1/spaces", self._describe),
                web.post("/v1/episodes", self._start),
                web.post(f"/v1/episodes/{{id}}/{{call:{'|'.join(FIELDS)}}}", self._on_episode),
            ]
        )

    async def _with_session(self, _: web.Application) -> AsyncIterator[None]:
        timeout = aiohttp.ClientTimeout(
            self._settings["action_timeout_seconds"] + 2 * _CONNECT_SECONDS, sock_connect=_CONNECT_SECONDS
        )
        async with aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0), timeout=timeout
        ) as self._others:
            yield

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
            if not is_same(request.headers[_FORWARDED], self._ids.signature(f"forward {request.path}")):
                raise Refused(401, "unauthorized", "this gateway is not of the same job")
        elif scheme.lower() != "bearer" or not is_same(token.strip(), self._token):
            raise Refused(401, "unauthorized", "send the job's token as `Authorization: Bearer TOKEN`")

    async def _describe(self, _: web.Request) -> web.Response:
        return web.json_response(self._spaces)

    async def _start(self, request: web.Request) -> web.Response:
        number = self._calls.start(await request.read(), request.headers.get(_KEY))
        return web.json_response({"episode_id": self._ids.make(self._home, number)}, status=201)

    async def _on_episode(self, request: web.Request) -> web.Response:
        home, number = self._ids.read(request.match_info["id"])
        body, key = await request.read(), request.headers.get(_KEY)
        if home.gateway == self._home.gateway:
            return web.json_response(
                await self._calls.on_episode(number, request.match_info["call"], body, key)
            )
        if home.address != self._home.address and _FORWARDED not in request.headers:
            response = await self._forward(home, request.path, body, key)
            if response is not None:
                return response
        raise Refused(
            410,
            "worker_lost",
            f"{home.worker}, which had this episode, is gone or has restarted; start another",
        )

    async def _forward(
        self, home: GatewayAddress, path: str, body: bytes, key: str | None
    ) -> web.Response | None:
        """Passes a call on to its episode's gateway. Returns None if that gateway is not at its address."""
        headers = {_FORWARDED: self._ids.signature(f"forward {path}")} | ({_KEY: key} if key else {})
        try:
            async with self._others.post(
                f"http://{home.address}{path}", data=body, headers=headers, allow_redirects=False
            ) as reply:
                if reply.status == 401 or reply.content_type != "application/json":
                    return None
                return web.Response(
                    body=await reply.read(), status=reply.status, content_type=reply.content_type
                )
        except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError):
            return None
        except (aiohttp.ClientError, TimeoutError):
            again = f"call again with the same {_KEY}"
            raise Refused(
                503, "worker_silent", f"{home.worker}, which has this episode, did not answer; {again}"
            ) from None
