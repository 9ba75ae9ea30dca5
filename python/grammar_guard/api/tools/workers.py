"""The HTTP process's own sandbox, since a user's schema may take any time to apply."""

from __future__ import annotations

import asyncio
import functools
import json
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from grammar_guard.errors import as_guard_error
from grammar_guard.sandbox.arguments import Decode, ReadSchema
from grammar_guard.sandbox.pool import Pool, TimeLimit
from grammar_guard.sandbox.workers import Nursery
from grammar_guard.settings import Settings
from grammar_guard.vocab import Vocabulary


@functools.cache
def start() -> Future[Pool]:
    """Does not wait. A server that is never offered a tool starts no workers."""

    def new_pool() -> Pool:
        no_model = Vocabulary([bytes([byte]) for byte in range(256)], ())
        return Pool(Nursery(), no_model, Settings.from_env())

    return ThreadPoolExecutor(1, "grammar-guard-start").submit(new_pool)


async def decode(schema: Any, style: str, text: str, **flags: bool) -> str:
    """The value as JSON text. Raises `GuardError` if it breaks the schema. See `Decode`."""
    format = {"type": "json_schema", "style": style, "json_schema": schema}
    return await _run(Decode(format, text.strip(), **flags), "check_seconds")


async def read_schema(schema: Any) -> None:
    await _run(ReadSchema(json.dumps(schema)), "compile_seconds")


async def _run(job: Callable[[Any], Any], limit: TimeLimit) -> Any:
    try:
        pool = await asyncio.shield(asyncio.wrap_future(start()))
    except OSError as error:
        start.cache_clear()  # The next request tries again.
        raise as_guard_error(error) from None
    return await asyncio.wrap_future(pool.submit(job, limit))
