"""Fill a folder with the files that the manual's commands use: `python docs/examples/prepare.py FOLDER`.

It needs only opdiff, which runs the frameworks in environments of their own.
"""

import os
import shutil
import sys
from pathlib import Path

import numpy as np
import opdiff


def save_arrays():
    random = np.random.default_rng(0)

    def draw(*shape):
        return random.normal(size=shape).astype("float32")

    np.save("x.npy", draw(2, 3, 16, 16))
    np.save("x1.npy", draw(1, 3, 16, 16))
    np.savez("weights.npz", **{"conv.weight": draw(8, 3, 3, 3), "fc.weight": draw(8, 8)})
    np.savez("photo.npz", pixels=random.integers(0, 256, (16, 16, 3)), kernels=draw(2, 3, 16, 16))
    np.savez("training.npz", weight=draw(3, 6), x=draw(6, 8, 6), y=random.integers(0, 3, (6, 8)))

    rows = draw(8, 16)
    rows[5] = 0  # a padded sample
    case = opdiff.call("x.std(1)", x=rows, grad="x")
    for framework in ("torch", "paddle"):
        np.save(f"{framework}.npy", opdiff.run(case, framework)["grad.x"])


def export_with_torch(x):
    """Exports net.py's model with one layer's weights changed, as if they came from an earlier checkpoint."""
    import onnx
    import torch
    from net import build

    net = build()
    torch.save(net.state_dict(), "model.pt")
    net.fc.weight.data *= 0.9
    torch.save(net.state_dict(), "earlier.pt")
    torch.onnx.export(net, (x,), "model.onnx", input_names=["x"], dynamo=False)
    onnx.checker.check_model("model.onnx")
    torch.onnx.export(build("float16"), (x.half(),), "half.onnx", input_names=["x"], dynamo=False)
    return net(x)


def export_with_paddle(x):
    """Saves a model whose last pooling windows hang over the edge of the image."""
    import paddle
    from paddle import nn

    net = nn.Sequential(nn.Conv2D(3, 4, 3), nn.ReLU(), nn.AvgPool2D(3, ceil_mode=True, exclusive=False))
    net.eval()
    paddle.jit.save(net, "saved/model", [paddle.static.InputSpec(x.shape, name="x")])
    return net(x)


def main(folder):
    unwanted = shutil.ignore_patterns("prepare.py", "__pycache__")
    shutil.copytree(Path(__file__).parent, folder, ignore=unwanted, dirs_exist_ok=True)
    os.chdir(folder)
    save_arrays()
    exports = opdiff.call(torch=export_with_torch, paddle=export_with_paddle, x=np.load("x.npy"))
    for framework in ("torch", "paddle"):
        outcome = opdiff.run(exports, framework)
        if outcome.status != "ok":
            sys.exit(f"{framework} could not save its model: {outcome.detail}")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(sys.argv[1])
