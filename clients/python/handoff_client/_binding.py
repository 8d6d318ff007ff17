"""One operation, two clients.

An operation is written once, as a coroutine, an async generator or an async context manager that takes a `Wire`.
These descriptors give it to the async client as it is, and run it to its end for the sync client.
"""

import functools
import inspect
from collections.abc import AsyncGenerator, Awaitable, Callable, Coroutine, Generator
from contextlib import AbstractAsyncContextManager, AbstractContextManager
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar, cast, overload

from handoff_client._wire import Wire

P = ParamSpec("P")
T = TypeVar("T")


class Sync:
    """Marks a client whose calls block."""

    _wire: Wire


class Async:
    """Marks a client whose calls are awaited."""

    _wire: Wire


class Call(Generic[P, T]):
    """A client's method that returns one result."""

    def __init__(self, operation: Callable[Concatenate[Wire, P], Coroutine[Any, Any, T]]) -> None:
        self._operation = operation

    @overload
    def __get__(self, client: Sync, owner: type) -> Callable[P, T]: ...
    @overload
    def __get__(self, client: Async, owner: type) -> Callable[P, Coroutine[Any, Any, T]]: ...
    def __get__(self, client: Sync | Async, owner: type) -> Any:
        return _bound(self._operation, client, finish)


class Stream(Generic[P, T]):
    """A client's method that returns an iterator."""

    def __init__(self, operation: Callable[Concatenate[Wire, P], AsyncGenerator[T, None]]) -> None:
        self._operation = operation

    @overload
    def __get__(self, client: Sync, owner: type) -> Callable[P, Generator[T, None, None]]: ...
    @overload
    def __get__(self, client: Async, owner: type) -> Callable[P, AsyncGenerator[T, None]]: ...
    def __get__(self, client: Sync | Async, owner: type) -> Any:
        return _bound(self._operation, client, _iterate)


class Scope(Generic[P, T]):
    """A client's method that returns a context manager."""

    def __init__(self, operation: Callable[Concatenate[Wire, P], AbstractAsyncContextManager[T]]) -> None:
        self._operation = operation

    @overload
    def __get__(self, client: Sync, owner: type) -> Callable[P, AbstractContextManager[T]]: ...
    @overload
    def __get__(self, client: Async, owner: type) -> Callable[P, AbstractAsyncContextManager[T]]: ...
    def __get__(self, client: Sync | Async, owner: type) -> Any:
        return _bound(self._operation, client, _SyncScope)


def finish(work: Awaitable[T]) -> T:
    """The result of work that never suspends."""
    try:
        next(work.__await__())
    except StopIteration as done:
        return cast(T, done.value)
    raise RuntimeError("an operation of the sync client waited for an event loop")


def _iterate(source: AsyncGenerator[T, None]) -> Generator[T, None, None]:
    try:
        while True:
            yield finish(anext(source))
    except StopAsyncIteration:
        return
    finally:
        finish(source.aclose())


class _SyncScope(Generic[T]):
    """An async context manager that never suspends, as a plain one."""

    def __init__(self, scope: AbstractAsyncContextManager[T]) -> None:
        self._scope = scope

    def __enter__(self) -> T:
        return finish(self._scope.__aenter__())

    def __exit__(self, *failure: Any) -> bool | None:
        return finish(self._scope.__aexit__(*failure))


def _bound(operation: Callable[..., Any], client: Sync | Async | None, make_sync: Callable[[Any], Any]) -> Any:
    if client is None:
        return operation
    start = functools.partial(operation, client._wire)

    def blocking(*args: Any, **kwargs: Any) -> Any:
        return make_sync(start(*args, **kwargs))

    method: Any = blocking if isinstance(client, Sync) else start
    method.__signature__, method.__doc__ = inspect.signature(start), operation.__doc__
    return method
