"""From the parameters cell to a study."""

from typing import Any

from ..core.errors import InputError, require_known
from ..execution import setbacks
from . import cells, parameters
from .study import Study

_INJECTED = "# Parameters\n"  # how papermill starts the cell that it adds


def start(namespace: dict[str, Any]) -> Study:
    """Give it `globals()`. It converts and checks the parameters, in place, and begins to watch the cells."""
    types = _declared(list(namespace.get("In", ())))
    cells.study_starts(types)
    values = {name: parameters.coerce(name, namespace[name], kind) for name, kind in types.items()}
    parameters.validate(values)
    namespace.update(values)
    setbacks.forget()  # the user may have mended the network, or pip's settings
    return Study(values)


def _declared(sources: list[str]) -> dict[str, str]:
    """The type of each parameter, from the sources of the cells that have run."""
    declarations = [
        n
        for n, cell in enumerate(sources)
        if "targets" in parameters.declared(cell) and not cell.startswith(_INJECTED)
    ]
    if not declarations:
        raise InputError("run the parameters cell first; it must declare 'targets'")
    # A later cell may set the targets alone, so the parameters cell is the one that declares most.
    position = max(reversed(declarations), key=lambda n: len(parameters.declared(sources[n])))
    types = parameters.declared(sources[position])
    for cell in sources[position + 1 : position + 2]:
        require_known("parameter", parameters.declared(cell) if cell.startswith(_INJECTED) else (), types)
    return types
