"""What opdiff asks of OpInfo. Importing it changes PyTorch's flags, so the process ends afterwards."""

import json
import os
import sys
import warnings

from ..adapters.base import Adapter
from ..job import Job


def export(adapter: Adapter, job: Job, packages: str, folder: str, names: dict) -> None:
    """Write the list of operators, and the samples of each of `names`: a name, and the operator it means."""
    sys.path.append(packages)
    warnings.simplefilter("ignore")
    from . import samples

    def write(name: str, document: dict) -> None:
        draft = os.path.join(folder, f".{name}.{os.getpid()}")
        with open(draft, "w", encoding="utf-8") as file:
            json.dump(document, file)
        os.replace(draft, os.path.join(folder, f"{name}.json"))

    adapter.reset(job)
    samples.note_ranges()
    write("operators", samples.listing())
    for spelt, name in names.items():
        write(spelt, samples.of(name, spelt))
