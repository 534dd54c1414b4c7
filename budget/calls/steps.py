"""What a call asks of the way in that carries it out. Nothing in this package does any of it."""

from collections.abc import Callable, Generator
from dataclasses import dataclass
from typing import Any, TypeVar

from ..wire import Json

T = TypeVar("T")


@dataclass(frozen=True)
class Blocking:
    """Work that an async driver must do off its event loop."""

    work: Callable[[], Any]
    can_lag: bool = False  # a reply need not wait long for it


@dataclass(frozen=True)
class Give:
    """Something for the app: an `Answer`, and then its chunks. An eager stream gets an `Answer` for each request."""

    value: Any


# Any other step is I/O. It is called, or called and awaited, and its result is sent back or its error thrown in.
Steps = Generator[Blocking | Give | Callable[[], Any], Any, T]


@dataclass(frozen=True)
class Answer:
    """What came back for one request."""

    result: Any  # what the app is to get
    read: Callable[[], Any] | None = None  # the I/O that gets the next chunk of a stream, and None at its end
    first: object = None  # a chunk that has been read already
    content_type: str = ""  # of a stream of bytes
    parse: Callable[[Any], object] | None = None  # for a stream whose chunks are an SDK's objects
    rebuild: Callable[[Any, Json], object] | None = None  # such a chunk, with other data
    is_eager: bool = False  # the app gets the stream at once, and not at its first output
    is_billed: bool = True


# Is told of a reply that is not streamed, as bytes or parsed. Returns what the app is to get in its place, if anything.
Hear = Callable[[object], Json | None]
# A way in's sending of one request. It calls `Hear` before it raises, if the reply was billed all the same.
Send = Callable[[Json, Hear], Steps[Answer]]
