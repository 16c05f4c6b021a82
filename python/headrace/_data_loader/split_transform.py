"""Splits a dataset's transform into leading native steps and the remaining Python steps."""

from dataclasses import dataclass, field
from typing import Any

from .._conversion import ImageKind, NotConvertibleError, convert_transform, expand_steps, get_view_transforms
from .._conversion.base import Node, get_name
from .sample_list import NotAcceleratedError


@dataclass
class SplitView:
    nodes: list[Node] = field(default_factory=list)
    kind: ImageKind = ImageKind.PILLOW  # The type that the Python steps receive.
    python_steps: list[Any] = field(default_factory=list)
    native_names: list[str] = field(default_factory=list, compare=False)
    # Why the first Python step is not native.
    reason: str = field(default="", compare=False)

    def describe(self) -> str:
        native_steps = ", ".join(["decoding", *self.native_names])
        python_steps = ", ".join(map(get_name, self.python_steps))
        return f"native: {native_steps}" + (
            f"; Python: {python_steps} ({self.reason})" if python_steps else ""
        )


@dataclass(frozen=True)
class SplitTransform:
    views: list[SplitView]
    returns_list: bool

    @property
    def kind(self) -> ImageKind:
        return self.views[0].kind

    @property
    def is_fully_native(self) -> bool:
        return self.kind != ImageKind.PILLOW and not any(view.python_steps for view in self.views)


def _split_view(steps: list[Any]) -> SplitView:
    view = SplitView()
    for index, step in enumerate(steps):
        try:
            nodes, view.kind = convert_transform(step, view.kind)
        except NotConvertibleError as error:
            view.python_steps, view.reason = steps[index:], f"{get_name(step)} is not native, because {error}"
            break
        view.nodes += nodes
        view.native_names.append(get_name(step))
    return view


def split_transform(transform: Any) -> SplitTransform:
    """Raises NotAcceleratedError if no step would be native."""
    steps = [] if transform is None else expand_steps(transform)
    view_transforms = get_view_transforms(steps[0]) if len(steps) == 1 else None
    step_lists = [steps] if view_transforms is None else map(expand_steps, view_transforms)
    views = [_split_view(view_steps) for view_steps in step_lists]
    if not any(view.native_names for view in views):
        reason = views[0].reason if views and views[0].reason else "it has no transform"
        raise NotAcceleratedError(f"{reason}; start its transform with a crop or resize of torchvision")
    if len({(view.kind.is_8_bit, view.kind == ImageKind.PILLOW) for view in views}) > 1:
        reasons = "; ".join(sorted({view.reason for view in views} - {""})) or "they have different types"
        raise NotAcceleratedError(f"its views leave the native steps at different points: {reasons}")
    return SplitTransform(views, view_transforms is not None)
