"""Sentence vectors from a published model: python embed.py pipeline|onnx [MISTAKE]"""

import sys

side, *mistakes = sys.argv[1:]
NAME = "sentence-transformers/all-MiniLM-L6-v2"
TEXTS = [f"Sentence {n} asks why the same model gives other numbers{', again' * n}." for n in range(12)]

if side == "pipeline":
    from transformers import pipeline

    extract = pipeline("feature-extraction", NAME)
    vectors = [extract(text)[0][0] for text in TEXTS]
else:
    import onnxruntime
    from huggingface_hub import hf_hub_download
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(NAME)
    session = onnxruntime.InferenceSession(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))
    options = {
        "bare": {"add_special_tokens": False},
        "short": {"truncation": True, "max_length": 8},
        "padded": {"padding": "max_length", "max_length": 48},
    }.get("".join(mistakes), {})
    feeds = (dict(tokenizer(text, return_tensors="np", **options)) for text in TEXTS)
    vectors = [session.run(None, feed)[0][0, 0] for feed in feeds]
print(*(f"{vector[0]:.4f}" for vector in vectors))
