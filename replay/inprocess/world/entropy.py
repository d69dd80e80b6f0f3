"""`random` and `uuid` as the user's code sees them. `os.urandom` and `secrets` are never touched.

Every method of a generator is built on `random` and `getrandbits`, so those two are all that is stored.
"""

from __future__ import annotations

import _random
import random
import sys
import uuid
import weakref
from collections.abc import Callable
from types import CodeType, FrameType, FunctionType
from typing import Any

from replay.code.frames import is_user_file
from replay.inprocess.patcher import Patches
from replay.inprocess.world.scope import RunState, bound, reading

_WORD_BITS = 32
"""A generator moves on in words of this size, whatever is drawn from it."""
_GLOBAL: random.Random = random._inst
_real_random = _random.Random.random
_real_bits = _random.Random.getrandbits
_real_seed = random.Random.seed
_seeded: weakref.WeakValueDictionary[int, random.Random] = weakref.WeakValueDictionary()


def _draw(generator: random.Random, kind: str, make: Callable[[random.Random], Any], bits: int = 64) -> Any:
    read = None if id(generator) in _seeded else reading(sys._getframe(2), kind)
    words = -(-bits // _WORD_BITS) if generator is _GLOBAL else 0
    if read is None:
        if words and (binding := bound()) is not None and binding.run.log.live:
            binding.run.log.unread_words += words
        return make(generator)
    run, line, reader = read
    if generator is _GLOBAL and run.log.seeded is not None:
        return make(run.log.seeded)
    return run.log.draw(line, kind, reader, lambda: make(generator), make, words)


def _bits_as_data(count: int) -> Callable[[random.Random], int | str]:
    if count < 64:
        return lambda generator: _real_bits(generator, count)
    return lambda generator: hex(_real_bits(generator, count))


def _bits_from_data(data: int | str, count: int) -> int:
    return (int(data, 16) if isinstance(data, str) else data) & ((1 << count) - 1)


def _random_method(generator: random.Random) -> float:
    return _draw(generator, "random", _real_random)  # type: ignore[no-any-return]


def _bits_method(generator: random.Random, count: int, /) -> int:
    return _bits_from_data(_draw(generator, "bits", _bits_as_data(count), count), count)


def _seed_method(generator: random.Random, a: Any = None, version: int = 2) -> None:
    _real_seed(generator, a, version)
    if a is None:
        _seeded.pop(id(generator), None)
    elif generator is not _GLOBAL:
        _seeded[id(generator)] = generator


def _global_random() -> float:
    return _draw(_GLOBAL, "random", _real_random)  # type: ignore[no-any-return]


def _global_bits(count: int, /) -> int:
    return _bits_from_data(_draw(_GLOBAL, "bits", _bits_as_data(count), count), count)


def _global_seed(a: Any = None, version: int = 2) -> None:
    _real_seed(_GLOBAL, a, version)
    if (run := _run_of_user(sys._getframe(1))) is not None:
        run.log.seeded = None if a is None else _copy_of_global()


def _global_getstate() -> tuple[Any, ...]:
    run = _run_of_user(sys._getframe(1))
    return ((run and run.log.seeded) or _GLOBAL).getstate()


def _global_setstate(state: tuple[Any, ...]) -> None:
    _GLOBAL.setstate(state)
    if (run := _run_of_user(sys._getframe(1))) is not None and run.log.seeded is not None:
        run.log.seeded = _copy_of_global()


def _run_of_user(frame: FrameType) -> RunState | None:
    binding = bound()
    if binding is None or binding.inside or not is_user_file(frame.f_code.co_filename):
        return None
    return binding.run


def _copy_of_global() -> random.Random:
    copy = random.Random(0)
    copy.setstate(_GLOBAL.getstate())
    return copy


def _hooked(function: Any, version: int) -> CodeType:
    """Code to swap into `uuid4` or its like, which reaches it however it was imported."""
    original = FunctionType(function.__code__, function.__globals__, None, function.__defaults__)
    kind = f"uuid{version}"

    def make(generator: random.Random) -> str:
        return uuid.UUID(int=_real_bits(generator, 128), version=version).hex

    def read(*args: Any) -> Any:
        found = reading(sys._getframe(2), kind)
        if found is None:
            return original(*args)
        run, line, reader = found
        return uuid.UUID(run.log.draw(line, kind, reader, lambda: original(*args).hex, make))

    def uuid1(node: Any = None, clock_seq: Any = None) -> Any:
        hook: Any = "hook"
        return hook(node, clock_seq)

    def uuid4() -> Any:
        hook: Any = "hook"
        return hook()

    # It runs with the globals of `uuid`, so a constant is its only way back here.
    code = (uuid1 if version in (1, 6) else uuid4).__code__
    return code.replace(co_consts=tuple(read if value == "hook" else value for value in code.co_consts))


_UUID_CODE = [
    (function, _hooked(function, version))
    for version in (1, 4, 6, 7)
    if isinstance(function := getattr(uuid, f"uuid{version}", None), FunctionType)
    and not function.__closure__
]

FUNCTIONS: dict[str, tuple[Any, Any]] = {
    "random": (random.random, _global_random),
    "getrandbits": (random.getrandbits, _global_bits),
    "seed": (random.seed, _global_seed),
    "getstate": (random.getstate, _global_getstate),
    "setstate": (random.setstate, _global_setstate),
}


def install(patches: Patches) -> None:
    patches.set(random.Random, "random", _random_method)
    patches.set(random.Random, "getrandbits", _bits_method)
    patches.set(random.Random, "seed", _seed_method)
    for name, (original, patch) in FUNCTIONS.items():
        if getattr(random, name) is original:
            patches.set(random, name, patch)
    for function, code in _UUID_CODE:
        patches.set(function, "__code__", code)


class _Lender:
    """Lends the global generator to replays. A process has one, so of replays at once the first seeds it."""

    def __init__(self) -> None:
        self.replays: set[RunState] = set()
        self._state: tuple[Any, ...] = ()
        self._words = 0

    def lend(self, run: RunState) -> None:
        """SDKs draw their jitter from it."""
        if not self.replays:
            self._state = _GLOBAL.getstate()
            _real_seed(_GLOBAL, run.log.seed)
        self.replays.add(run)

    def take_back(self, run: RunState) -> None:
        """Leaves it as the recordings did: where it was, moved on by the words drawn then."""
        self.replays.discard(run)
        self._words += run.log.replayed_words
        if not self.replays:
            state = self._state
            _GLOBAL.setstate((*state[:2], _GLOBAL.getstate()[2]) if self._words else state)
            _real_bits(_GLOBAL, self._words * _WORD_BITS)
            self._words = 0


global_generator = _Lender()


def drop_spare() -> None:
    """`gauss` draws two values and keeps one for later. No replay could have one from before the run."""
    _GLOBAL.gauss_next = None  # type: ignore[attr-defined]


def keep_seed(seeded: random.Random) -> None:
    """A seed that the user's code gave holds after the run too."""
    _GLOBAL.setstate((*seeded.getstate()[:2], _GLOBAL.getstate()[2]))
