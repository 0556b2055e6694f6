"""Train a small classifier of three spirals: python train_spirals.py torch|paddle STEPS [MISTAKE ...]

Without a mistake the two frameworks train alike. The mistakes are ones that ports really have:

clip       each tensor is clipped alone, and not the global norm. Only a batch with wrong labels shows it
schedule   the scheduler steps before the optimizer, so the rate falls one step early
decay      the layer norm and the biases are decayed too
smoothing  the labels are smoothed
"""

import sys

import numpy as np

framework, steps, *mistakes = sys.argv[1:]
RATE, DECAY, LIMIT, MILESTONE, MISLABELLED = 0.02, 0.05, 2.0, 28, 14

draw = np.random.default_rng(0)
matrices = [
    draw.normal(0, shape[1] ** -0.5, shape).astype("float32") for shape in [(32, 2), (32, 32), (3, 32)]
]
matrices[-1] *= 0.2


def batches():
    for step in range(int(steps)):
        labels, radius = draw.integers(0, 3, 64), draw.uniform(0.2, 1, 64)
        angle = 2.1 * labels + 3 * radius + draw.normal(0, 0.1, 64)
        points = np.stack([radius * np.cos(angle), radius * np.sin(angle)], 1).astype("float32")
        yield points, (labels + 1) % 3 if step == MISLABELLED else labels


def layers(nn):
    return nn.Linear(2, 32), nn.Tanh(), nn.Linear(32, 32), nn.LayerNorm(32), nn.Tanh(), nn.Linear(32, 3)


def with_torch():
    import torch
    from torch import nn

    net = nn.Sequential(*layers(nn))
    for layer, matrix in zip((net[0], net[2], net[5]), matrices, strict=True):
        layer.weight.data, layer.bias.data = torch.tensor(matrix), torch.zeros(len(matrix))
    decayed = [x for x in net.parameters() if x.ndim == 2 or "decay" in mistakes]
    spared = [x for x in net.parameters() if x.ndim == 1 and "decay" not in mistakes]
    groups = [{"params": decayed}, {"params": spared, "weight_decay": 0}]
    optimizer = torch.optim.AdamW(groups, RATE, weight_decay=DECAY)
    schedule = torch.optim.lr_scheduler.MultiStepLR(optimizer, [MILESTONE], 0.2)
    criterion = nn.CrossEntropyLoss(label_smoothing=0.1 * ("smoothing" in mistakes))
    if "schedule" in mistakes:
        schedule.step()
    for points, labels in batches():
        loss = criterion(net(torch.tensor(points)), torch.tensor(labels))
        optimizer.zero_grad()
        loss.backward()
        for together in net.parameters() if "clip" in mistakes else [net.parameters()]:
            nn.utils.clip_grad_norm_(together, LIMIT)
        optimizer.step()
        schedule.step()
    return loss.item()


def with_paddle():
    import paddle
    from paddle import nn

    net = nn.Sequential(*layers(nn))
    for layer, matrix in zip((net[0], net[2], net[5]), matrices, strict=True):
        layer.weight.set_value(matrix.T.copy())
    decayed = {x.name for x in net.parameters() if x.ndim == 2 or "decay" in mistakes}
    schedule = paddle.optimizer.lr.MultiStepDecay(RATE, [MILESTONE], 0.2)
    optimizer = paddle.optimizer.AdamW(
        schedule,
        parameters=net.parameters(),
        weight_decay=DECAY,
        apply_decay_param_fun=lambda name: name in decayed,
        grad_clip=(nn.ClipGradByNorm if "clip" in mistakes else nn.ClipGradByGlobalNorm)(LIMIT),
    )
    criterion = nn.CrossEntropyLoss(label_smoothing=0.1 * ("smoothing" in mistakes))
    if "schedule" in mistakes:
        schedule.step()
    for points, labels in batches():
        loss = criterion(net(paddle.to_tensor(points)), paddle.to_tensor(labels))
        optimizer.clear_grad()
        loss.backward()
        optimizer.step()
        schedule.step()
    return loss.item()


print(f"last loss: {(with_torch if framework == 'torch' else with_paddle)():.6f}")
