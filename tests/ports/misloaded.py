"""A model, and the same with weights that were loaded into the wrong places."""

import torch


class Attention(torch.nn.Module):
    def __init__(self, fused):
        super().__init__()
        self.q_proj, self.k_proj, self.v_proj = (torch.nn.Linear(4, 4, bias=False) for _ in range(3))
        key, query, value = fused.chunk(3)
        self.q_proj.weight.data, self.k_proj.weight.data, self.v_proj.weight.data = query, key, value

    def forward(self, x):
        return (self.q_proj(x) @ self.k_proj(x).T).softmax(-1) @ self.v_proj(x)


class FusedAttention(torch.nn.Module):
    def __init__(self, fused):
        super().__init__()
        self.qkv = torch.nn.Linear(4, 12, bias=False)
        self.qkv.weight.data = fused

    def forward(self, x):
        query, key, value = self.qkv(x).chunk(3, -1)
        return (query @ key.T).softmax(-1) @ value


def original(attention=FusedAttention):
    torch.manual_seed(0)
    fused = torch.randn(12, 4) / 8  # larger ones saturate the softmax, which hides the swap
    model = torch.nn.Sequential(torch.nn.LayerNorm(4), torch.nn.Linear(4, 4), torch.nn.Linear(4, 4))
    for weight in model.parameters():
        weight.data = torch.randn(weight.shape)
    return model.append(attention(fused)).eval()


def ported():
    model = original(Attention)
    model[0].weight, model[0].bias = model[0].bias, model[0].weight
    model[2].bias.data = model[1].bias.data.clone()
    return model
