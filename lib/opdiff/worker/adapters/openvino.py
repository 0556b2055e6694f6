"""OpenVINO."""

from contextlib import contextmanager
from typing import Iterator

import openvino

from ..failures import Unsupported, describe
from ..job import Job, JobResult
from .runtime import RuntimeAdapter


class OpenVino(RuntimeAdapter):
    version = openvino.get_version().partition("-")[0]
    package, wheel = openvino, "openvino"

    @contextmanager
    def taking_steps(self, job: Job) -> Iterator[None]:
        try:
            yield
        except RuntimeError as error:
            if "core.cpp" not in str(error):  # where models are read and compiled
                raise
            raise Unsupported(f"OpenVINO cannot load the exported model: {describe(error)}") from None

    def inferred(self, answer: JobResult, variables: dict) -> JobResult:
        return answer._replace(device="".join(variables["model"].get_property("EXECUTION_DEVICES")).lower())


ADAPTER = OpenVino
