"""`tiny` from inside its process. opdiff loads this file beside its own adapters."""

from functools import partial

import numpy as np
import tiny

from .base import Adapter


class Tiny(Adapter):
    version, package, wheel = tiny.__version__, tiny, "tiny"
    namespaces = ("tiny", "tiny.Tensor", "tiny.nn.functional")
    tensor_class, layer_class, nn = tiny.Tensor, tiny.nn.Module, tiny.nn
    linear_inputs_first = True

    def to_tensor(self, array, needs_gradient=False):
        return tiny.Tensor(array.copy())

    def to_array(self, value):
        return value.values if self.is_tensor(value) else super().to_array(value)

    def cast(self, tensor, dtype):
        return tiny.Tensor(tensor.values.astype(dtype))

    def layers(self, model, path=""):
        found = {path: model}
        for name, child in vars(model).items():
            if self.is_layer(child):
                found |= self.layers(child, f"{path}.{name}".lstrip("."))
        return found

    def weights(self, layer):
        return {name: x for name, x in vars(layer).items() if self.is_tensor(x)}

    def retype(self, tensor, dtype):
        tensor.values = tensor.values.astype(dtype)

    def rebind(self, tensor, array):
        tensor.values = np.array(array, tensor.dtype)

    def write_into(self, tensor, array):
        tensor.values[...] = array

    def remember(self, tensor):
        return partial(setattr, tensor, "values", tensor.values)


ADAPTER = Tiny
