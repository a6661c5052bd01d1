"""The client for an agent that Clawtree does not launch. It is one file, and needs only Python 3.9 or later.

    client = Client("http://127.0.0.1:8000")
    with client.rollout() as rollout:    # or: async with
        answer = my_agent(rollout.prompt, base_url=rollout.base_url, api_key=rollout.api_key)
        rollout.reward = answer == rollout.metadata["answer"]

Entering waits for the rollout's turn, and raises `RunEnded` once the run is over. Leaving returns when the reward is
on the trainer's disk. Both wait for a trainer that is starting or restarting.
"""

from __future__ import annotations

import asyncio
import http.client
import json
import logging
import math
import os
import socket
import threading
import time
import traceback
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

KEY_VARIABLE = "CLAWTREE_ADMIN_KEY"
CONNECT_TIMEOUT_S = 20
ANSWER_TIMEOUT_S = 240
"""A request that waits longer is sent again, since a router may have dropped its silent connection."""
RETRY_S = 1.0
MAX_WAITING = 256
"""The most requests of one kind that asynchronous rollouts have under way. The others queue here."""

log = logging.getLogger("clawtree.client")


class TrainerError(Exception):
    """The trainer refused a request, or stayed out of reach. `status` is the HTTP status, if it answered."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


class RunEnded(Exception):
    """The run needs no more rollouts."""


class Client:
    """The way to one trainer, which any number of threads and tasks can share.

    `key` is the admin key, by default from `CLAWTREE_ADMIN_KEY`. `patience_s` is how long the trainer may be away.
    """

    def __init__(self, url: str, key: str | None = None, patience_s: float = 1800) -> None:
        self.url = url.rstrip("/").removesuffix("/v1")
        self.patience_s = patience_s
        self.has_ended = False
        self._address = urlsplit(self.url)
        self._key = (key or os.environ.get(KEY_VARIABLE, "")).strip()
        if self._address.scheme not in ("http", "https") or not self._address.hostname:
            raise ValueError(f"{url!r} is not the trainer's URL; give one like http://127.0.0.1:8000")
        if not self._key:
            raise ValueError(f"{KEY_VARIABLE} is not set; export the secret that the trainer has")
        self._is_away = False
        # Rewards have their own threads, since the rollouts that wait to open are waiting for those.
        self._opening = ThreadPoolExecutor(MAX_WAITING)
        self._rewarding = ThreadPoolExecutor(MAX_WAITING)

    def rollout(self, task: str | None = None, **options: Any) -> Rollout:
        """Return a rollout to enter. Name its `task` only if the trainer has no `tasks=`.

        `options` are the other fields of `POST /admin/rollouts`, such as `max_turns`.
        """
        return Rollout(self, {"task": task, **options, "hold": True})


class Rollout:
    """One attempt at a task, as a context manager. Set `reward` within it, or leave that to the run's verifier.

    An exception that the trainer caused, by a restart, a failure or a limit, ends the rollout and goes no further.
    Any other is raised again. It scores 0, unless it comes from a failed connection or stops the program.
    """

    id: str
    task: str
    prompt: str | None
    messages: list[dict[str, Any]] | None
    """The prompt as chat messages."""
    metadata: dict[str, Any]
    heldout: bool
    """Whether it is only scored, and not trained on."""
    api_key: str
    """The key for the agent's model calls. It opens this rollout alone."""

    def __init__(self, client: Client, request: dict[str, Any]) -> None:
        self.base_url = f"{client.url}/v1"
        """The URL for OpenAI's clients. Anthropic's and Google's take `url`."""
        self.url = client.url
        self.reward: float | None = None
        self.receipt: dict[str, Any] | None = None
        """The stored outcome, after the context. It stays `None` if the trainer lost the rollout."""
        self._client = client
        self._request = request
        self._fault = ""
        self._line = _Line(client)

    def discard(self, reason: str) -> None:
        """Have the rollout end as a fault, with no score, because something failed that the agent did not cause."""
        self._fault = reason or "the client discarded it"

    def __enter__(self) -> Rollout:
        try:
            self._open()
        except BaseException:
            self._line.hang_up()
            raise
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> bool:
        try:
            return self._close(error)
        finally:
            self._line.hang_up()

    async def __aenter__(self) -> Rollout:
        try:
            await asyncio.get_running_loop().run_in_executor(self._client._opening, self._open)
        except BaseException:
            self._line.hang_up()
            raise
        return self

    async def __aexit__(self, kind: object, error: BaseException | None, trace: object) -> bool:
        try:
            return await asyncio.get_running_loop().run_in_executor(self._client._rewarding, self._close, error)
        finally:
            self._line.hang_up()

    def _open(self) -> None:
        if self._client.has_ended:
            raise RunEnded("the run has ended")
        answer = self._line.post("/admin/rollouts", self._request)
        self.id = answer["id"]
        self.api_key = answer["key"]
        self.task = answer["task"]
        self.prompt = answer.get("prompt")
        self.messages = answer.get("messages")
        self.metadata = answer.get("metadata", {})
        self.heldout = answer.get("heldout", False)

    def _close(self, error: BaseException | None) -> bool:
        """Send the rollout's ending, and return whether the trainer caused `error`."""
        if error is not None and not isinstance(error, Exception):
            return False  # The program is stopping. Hanging up tells the trainer.
        try:
            receipt = self._line.post(f"/admin/rollouts/{self.id}/reward", self._ending(error))
        except (TrainerError, RunEnded) as refusal:
            if isinstance(refusal, TrainerError) and refusal.status not in (404, 409):
                raise
            log.warning("The ending of rollout %s was not taken: %s", self.id, refusal)
            return True
        self.receipt = receipt
        if receipt["fault"]:
            log.warning("Rollout %s is not scored. %s: %s", self.id, receipt["fault"], receipt["detail"])
            return receipt["fault"] not in ("client", "harness")
        return self.reward is None and receipt["end"] not in ("harness", "exited")

    def _ending(self, error: BaseException | None) -> dict[str, Any]:
        reward = None if self.reward is None else float(self.reward)
        if reward is not None and not math.isfinite(reward):
            raise ValueError(f"the reward is {reward}; give a finite number")
        ending = {"reward": reward, "fault": self._fault}
        if error is not None:
            text = "".join(traceback.format_exception(type(error), error, error.__traceback__, -3, chain=False))
            is_network = any(isinstance(cause, (ConnectionError, socket.gaierror)) for cause in _causes(error))
            ending["error"] = text
            if is_network and reward is None:
                ending["fault"] = self._fault or text
        return ending


class _Line:
    """The connections of one rollout. They stay open until `hang_up`, by which the trainer knows that it is alive."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._hung_up = threading.Event()
        self._held: list[tuple[socket.socket, http.client.HTTPConnection]] = []

    def post(self, route: str, body: dict[str, Any]) -> dict[str, Any]:
        """Return the answer to a request, which is repeated for as long as the trainer is busy or away."""
        client = self._client
        data = json.dumps(body).encode()
        answered_at = time.monotonic()
        while True:
            try:
                status, answer = self._send(route, data)
            except (OSError, http.client.HTTPException) as error:
                status = None
                answer = {"error": {"message": repr(error)}}
            if status == 200:
                client._is_away = False
                return answer
            message = answer["error"]["message"]
            if status == 410 or client.has_ended:
                client.has_ended = True
                raise RunEnded("the run has ended")
            if status in (408, 429):
                answered_at = time.monotonic()
            elif status is not None and status < 500:
                raise TrainerError(message, status)
            elif time.monotonic() > answered_at + client.patience_s:
                raise TrainerError(f"{client.url} has not answered for {client.patience_s:g} s: {message}", status)
            elif not client._is_away and not self._hung_up.is_set():
                client._is_away = True
                log.warning("Waiting for the trainer at %s: %s", client.url, message)
            if self._hung_up.wait(RETRY_S):
                raise TrainerError("the rollout was cancelled")

    def hang_up(self) -> None:
        """Close every connection. A request that another thread has under way then fails."""
        self._hung_up.set()
        for held in list(self._held):
            _close(*held)

    def _send(self, route: str, data: bytes) -> tuple[int, dict[str, Any]]:
        address = self._client._address
        kind = http.client.HTTPSConnection if address.scheme == "https" else http.client.HTTPConnection
        connection = kind(address.netloc, timeout=CONNECT_TIMEOUT_S)
        connection.connect()
        held = connection.sock, connection
        self._held.append(held)
        status = 408
        try:
            if self._hung_up.is_set():
                raise ConnectionAbortedError
            connection.sock.settimeout(ANSWER_TIMEOUT_S)
            headers = {"Authorization": f"Bearer {self._client._key}", "Content-Type": "application/json"}
            connection.request("POST", address.path + route, data, headers)
            response = connection.getresponse()
            line = response.readline()
            answer = _parsed(line, response.status)
            status = response.status
        except socket.timeout:  # noqa: UP041, since it is no TimeoutError in Python 3.9.
            answer = {"error": {"message": "no answer came"}}
        finally:
            if status != 200:
                self._held.remove(held)
                _close(*held)
        return status, answer


def _parsed(line: bytes, status: int) -> dict[str, Any]:
    """Return an answer's JSON. An error page from any other server gets the shape of the trainer's errors."""
    if status == 200:
        try:
            return json.loads(line)
        except ValueError:
            raise http.client.IncompleteRead(line) from None
    try:
        return {"error": {"message": json.loads(line)["error"]["message"]}}
    except (ValueError, TypeError, KeyError):
        return {"error": {"message": f"status {status}: {line[:200]!r}"}}


def _close(held: socket.socket, connection: http.client.HTTPConnection) -> None:
    with suppress(OSError):
        held.shutdown(socket.SHUT_RDWR)
    with suppress(OSError, ValueError, AttributeError):  # Another thread may be closing it too.
        connection.close()


def _causes(error: BaseException) -> Iterator[BaseException]:
    """Yield an exception and all that led to it."""
    waiting: list[BaseException | None] = [error]
    seen = set()
    while waiting:
        cause = waiting.pop()
        if cause is not None and id(cause) not in seen:
            seen.add(id(cause))
            yield cause
            waiting += [cause.__cause__, cause.__context__, *getattr(cause, "exceptions", ())]
