"""Source text that moves a tensor's axes, from the baseline's layout to the other side's and back."""

from .. import backends
from ..worker.models.search.layouts import Layout


def applied(source: str, layout: Layout | None, shape: list[int], framework: str) -> str:
    """A tensor of the baseline's shape, as the other side has it."""
    if not layout:
        return source
    return _moved(source, shape, list(layout.split), list(layout.axes), list(layout.shape), framework)


def undone(source: str, layout: Layout | None, shape: list[int], framework: str) -> str:
    """The other side's tensor, in the baseline's shape."""
    if not layout:
        return source
    back = [list(layout.axes).index(axis) for axis in range(len(layout.axes))]
    split = [layout.split[axis] for axis in layout.axes]
    return _moved(source, list(layout.shape), split, back, shape, framework)


def _moved(source: str, start: list, split: list, axes: list, end: list, framework: str) -> str:
    if axes == sorted(axes):
        return source if start == end else f"{source}.reshape({end})"
    if start != split:
        source = f"{source}.reshape({split})"
    source = backends.framework(framework).idioms.permute.format(source, axes)
    return source if [split[axis] for axis in axes] == end else f"{source}.reshape({end})"
