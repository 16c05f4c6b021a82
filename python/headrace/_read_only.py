"""Rejects attribute assignments that would have no effect."""

import inspect
from typing import TYPE_CHECKING, Any, ClassVar

# torch's datasets and DataLoader read these, so a subclass's author expects them to take effect.
_TORCH_ATTRIBUTES = frozenset(
    ("transform", "transforms", "target_transform", "samples", "imgs", "collate_fn", "batch_sampler")
)


class ReadOnlyAttributes:
    """The base class of objects that are configured only by their constructor.

    Assigning a public attribute raises AttributeError. A user's subclass may add attributes with new names.
    """

    _assignment_hint: ClassVar[str]

    # A type checker accepts every assignment on a class that defines __setattr__.
    if not TYPE_CHECKING:

        def __setattr__(self, name: str, value: Any) -> None:
            if not name.startswith("_") and _is_reserved(type(self), name):
                raise AttributeError(
                    f"{type(self).__name__}.{name} cannot be assigned; {self._assignment_hint}"
                )
            super().__setattr__(name, value)


def _is_reserved(subclass: type, name: str) -> bool:
    base = next(base for base in subclass.__mro__ if base.__module__.startswith("headrace."))
    return (
        base is subclass
        or name in _TORCH_ATTRIBUTES
        or hasattr(base, name)
        or name in inspect.signature(base).parameters
    )
