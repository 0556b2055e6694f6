"""Pairs that others wrote: transformers against PaddleNLP, and torchvision against paddle.vision.

The models are small, and their weights are drawn by name, so nothing is downloaded.
"""

import importlib
import importlib.util
import sys
import types
from unittest import mock

import numpy as np
from seeded import draw

SIZES = {"vocab_size": 90, "num_hidden_layers": 2, "num_attention_heads": 4, "max_position_embeddings": 32}
SIZES |= {"hidden_size": 32, "intermediate_size": 128}
T5 = {"vocab_size": 90, "d_model": 32, "d_kv": 8, "d_ff": 40, "num_layers": 2, "num_decoder_layers": 2}
# The classes in transformers; the module and the classes in PaddleNLP; and the settings of both.
KINDS = {
    "llama": ("LlamaForCausalLM", "llama", "LlamaForCausalLM", {**SIZES, "num_key_value_heads": 2}),
    "gpt2": ("GPT2Model", "gpt", "GPTModel", SIZES),
    "bert": ("BertModel", "bert", "BertModel", {**SIZES, "type_vocab_size": 2}),
    "t5": ("T5Model", "t5", "T5Model", {**T5, "num_heads": 4, "decoder_start_token_id": 0}),
}


def inputs(kind):
    generator = np.random.RandomState(1)
    if kind == "densenet":
        return {"x": generator.normal(size=(1, 3, 64, 64)).astype("float32")}
    mask = np.int64(np.arange(10) < [[10], [6]])
    given = {"input_ids": generator.randint(1, 90, mask.shape), "attention_mask": mask}
    return given | ({"decoder_input_ids": generator.randint(1, 90, (2, 5))} if kind == "t5" else {})


def values(name, shape):
    """Tied tables go by several names."""
    name = "shared.weight" if name.endswith("embed_tokens.weight") else name
    is_gain = len(shape) == 1 and name.endswith("weight")
    return draw(name, *shape) + np.float32(is_gain)


def in_transformers(kind, use_cache=False, dtype="float32"):
    import torch
    import transformers

    built = getattr(transformers, KINDS[kind][0])
    model = built(built.config_class(**KINDS[kind][3], use_cache=use_cache))
    model.load_state_dict({k: torch.tensor(values(k, x.shape)) for k, x in model.state_dict().items()})
    return model.to(getattr(torch, dtype)).eval()


def in_paddlenlp(kind, **changes):
    original, module, name, settings = KINDS[kind]
    built = getattr(_models_of_paddlenlp(module), name)
    model = built(built.config_class(**{**settings, "architectures": [original], **changes}))
    held = model.state_dict()
    for mapping in built._get_name_mappings(model.config):
        if (weight := held.get(mapping.target_name)) is None:
            continue
        source = mapping.source_name.removeprefix("bert.")
        if mapping.action == "split":  # GPT-2 keeps query, key and value side by side
            whole = values(source, [*weight.shape[:-1], 3 * weight.shape[-1]])
            array = np.split(whole, 3, -1)["qkv".index(mapping.target_name.split(".")[-2][0])]
        elif mapping.action == "transpose":
            array = values(source, weight.shape[::-1]).T
        else:
            array = values(source, weight.shape)
        weight.set_value(np.ascontiguousarray(array))
    model.eval()
    return model


def _models_of_paddlenlp(module):
    """Its packages import data sets, tokenizers and servers, which no model needs. So they are left empty."""
    root = importlib.util.find_spec("paddlenlp").submodule_search_locations[0]
    for name in ("paddlenlp", "paddlenlp.transformers", f"paddlenlp.transformers.{module}"):
        sys.modules[name] = types.ModuleType(name)
        sys.modules[name].__path__ = [root + name.removeprefix("paddlenlp").replace(".", "/")]
    sys.modules["paddlenlp"].__version__ = "2.8.1"
    sys.modules.update(dict.fromkeys(["paddlenlp.data", "paddlenlp.data.vocab"], mock.MagicMock()))
    for part in ("configuration_utils", "model_utils"):
        names = vars(importlib.import_module(f"paddlenlp.transformers.{part}"))
        vars(sys.modules["paddlenlp.transformers"]).update({k: x for k, x in names.items() if k[0] != "_"})
    return importlib.import_module(f"paddlenlp.transformers.{module}.modeling")


def _torchvision():
    # Its compiled operators, such as nms, are built for CUDA and don't load beside a CPU build of PyTorch.
    sys.modules["torchvision._meta_registrations"] = types.ModuleType("unused")
    import torchvision

    return torchvision


def resnet_in_torchvision():
    import torch

    model = _torchvision().models.resnet18()
    for number, weight in enumerate(x for x in model.state_dict().values() if x.ndim):
        weight.copy_(torch.tensor(_nth_weight(number, weight.shape)))
    return model.eval()


def resnet_in_paddle():
    import paddle

    model = paddle.vision.models.resnet18()
    model.eval()
    return model


def densenet_in_torchvision():
    import torch

    model = _torchvision().models.densenet121()
    weights = [x for x in model.state_dict().values() if x.ndim]
    for number, weight in enumerate(weights):
        weight.copy_(torch.tensor(_nth_weight(number, weight.shape)))
    return model.eval()


def densenet_in_paddle(wrong_epsilon=False):
    import paddle

    model = paddle.vision.models.densenet121()
    for number, weight in enumerate(model.state_dict().values()):
        is_linear = weight.ndim == 2
        array = (
            _nth_weight(number, weight.shape[::-1]).T.copy()
            if is_linear
            else _nth_weight(number, weight.shape)
        )
        weight.set_value(array)
    if wrong_epsilon:
        norms = [x for x in model.sublayers() if isinstance(x, paddle.nn.BatchNorm)]
        norms[30]._epsilon = 1e-2
    model.eval()
    return model


def _nth_weight(number, shape):
    """The two list their weights in one order. Those of a batch norm must be positive."""
    array = draw(str(number), *shape)
    return array * np.float32(1.4) if len(shape) > 1 else np.abs(array) + np.float32(0.5)
