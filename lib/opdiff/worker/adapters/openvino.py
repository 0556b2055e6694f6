"""OpenVINO."""

from contextlib import contextmanager
from typing import Iterator

import openvino

from ..failures import Unsupported, describe
from ..job import Job, JobResult
from ..wire import BFLOAT16_BITS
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
        model = variables["model"]
        # OpenVINO hands out the bits of a bfloat16 in an array that it labels as float16.
        outputs = [
            y.view(BFLOAT16_BITS) if port.get_element_type() == openvino.Type.bf16 else y
            for y, port in zip(answer.outputs, model.outputs)
        ]
        return answer._replace(
            outputs=outputs, device="".join(model.get_property("EXECUTION_DEVICES")).lower()
        )


ADAPTER = OpenVino
