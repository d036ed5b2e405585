"""What networks, trainers and estimators put into a pickle: a versioned document, arrays, and a user's own objects."""

import copy
import importlib
import json
from typing import Any, ClassVar, Self, cast

from xpnn import checks
from xpnn.serialization import migration
from xpnn.serialization.classes import attributes, is_built_in
from xpnn.serialization.codec import Decoder, Encoder

PICKLE_VERSION = 1
CONTENTS = "_xpnn_contents"


class Picklable:
    """Pickles and copies itself as its `_portable_contents`, so that its inside may change from release to release.

    Any other attribute, such as one that a subclass adds, is pickled as usual.
    """

    _internal_attributes: ClassVar[tuple[str, ...]] = ()
    """The attributes that `_portable_contents` stands for."""

    def _portable_contents(self) -> dict[str, Any]:
        """Plain values, xpnn's pieces and NumPy arrays, which any machine can open."""
        raise NotImplementedError

    def _local_contents(self) -> dict[str, Any]:
        """What replaces some of those in a copy, which stays on this machine: the back end and the device."""
        return {}

    def _restore_contents(self, contents: dict[str, Any]) -> None:
        """Make an instance that has not been initialized into the one that gave these."""
        raise NotImplementedError

    def __getstate__(self) -> dict[str, Any]:
        others = {name: value for name, value in attributes(self).items() if name not in self._internal_attributes}
        pieces = {name: others.pop(name) for name in list(others) if is_built_in(type(others[name]))}
        objects: list[Any] = []
        document = Encoder(objects).encode({"contents": self._portable_contents(), "attributes": pieces}, "")
        return others | {CONTENTS: (PICKLE_VERSION, json.dumps(document), objects)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = dict(state)
        if CONTENTS in state:  # skops calls this pair of methods, and not `__reduce_ex__`
            self._unpack_contents(*state.pop(CONTENTS))
        elif (contents := migration.take_contents(state)) is not None:
            self._restore_contents(contents)
        checks.set_frozen(self, **state)

    def __reduce_ex__(self, protocol: Any) -> Any:
        # The contents are arguments, so the object is whole before an attribute that refers back to it is made.
        state, cls = self.__getstate__(), type(self)
        if CONTENTS not in state:  # a subclass has a state of its own
            return super().__reduce_ex__(max(protocol, 2))
        contents = state.pop(CONTENTS)
        return _unpickle, (cls.__name__ if cls.__module__.startswith("xpnn.") else cls, *contents), state

    def _unpack_contents(self, version: int, document: str, objects: list[Any], **replaced: Any) -> None:
        if version > PICKLE_VERSION:
            raise ValueError(
                f"This pickle is from a newer xpnn: its format has version {version}, and this one reads up to "
                f"{PICKLE_VERSION}. Upgrade xpnn."
            )
        decoded = Decoder(objects=objects).decode(json.loads(document))
        self._restore_contents(decoded["contents"] | replaced)
        checks.set_frozen(self, **decoded["attributes"])

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        state, twin = self.__getstate__(), memo.setdefault(id(self), object.__new__(type(self)))
        if CONTENTS in state:
            twin._unpack_contents(*copy.deepcopy(state.pop(CONTENTS), memo), **self._local_contents())
        twin.__setstate__(copy.deepcopy(state, memo))
        return cast(Self, twin)

    def __copy__(self) -> Self:
        twin = object.__new__(type(self))
        checks.set_frozen(twin, **attributes(self))
        return twin


def _unpickle(kind: str | type[Picklable], version: int, document: str, objects: list[Any]) -> Picklable:
    """The one function that a pickle names. `kind` is a public name of xpnn's, or a user's subclass."""
    cls = getattr(importlib.import_module("xpnn"), kind) if isinstance(kind, str) else kind
    restored: Picklable = object.__new__(cls)
    restored._unpack_contents(version, document, objects)
    return restored


_unpickle.__module__ = "xpnn"  # which never moves
