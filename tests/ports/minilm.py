"""sentence-transformers/all-MiniLM-L6-v2, and the ONNX files that Xenova published of it."""

import numpy as np

NAME = "all-MiniLM-L6-v2"


def inputs():
    """Two sentences, of which the first is padded."""
    ids = np.array(
        [
            [101, 2023, 2003, 2019, 2742, 6251, 2005, 1996, 2944, 1012, 102, 0],
            [101, 2169, 6251, 2003, 4991, 2046, 1037, 9207, 1997, 3616, 1012, 102],
        ]
    )
    return {"input_ids": ids, "attention_mask": (ids > 0).astype("int64"), "token_type_ids": 0 * ids}


def download():
    from huggingface_hub import hf_hub_download

    return [hf_hub_download(f"Xenova/{NAME}", f"onnx/{file}.onnx") for file in ("model", "model_quantized")]


def build():
    from transformers import AutoModel

    return AutoModel.from_pretrained(f"sentence-transformers/{NAME}", add_pooling_layer=False).eval()


def changed():
    """With another weight, another activation and another epsilon than its file has."""
    import torch

    torch.manual_seed(0)
    model = build()
    layers = model.encoder.layer
    layers[1].attention.self.key.weight.data *= 1 + 0.05 * torch.randn(384, 384)
    layers[3].intermediate.intermediate_act_fn = torch.nn.GELU("tanh")
    layers[4].output.LayerNorm.eps = 1e-3
    return model.eval()
