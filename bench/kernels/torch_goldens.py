"""Goldens as users write them in torch. A fault names its lines by the variables that they set."""

import torch


def softmax(x):
    shifted = x - x.amax(-1, keepdim=True)
    e = torch.exp(shifted)
    total = e.sum(-1, keepdim=True)
    out = e / total
    return out


def rms_norm(x, gain):
    wide = x.float()
    mean = wide.square().mean(-1, keepdim=True)
    inverse = torch.rsqrt(mean + 1e-6)
    y = wide * inverse * gain.float()
    out = y.to(torch.bfloat16)
    return out


def rms_norm_int8(x, gain):
    wide = x.float()
    mean = wide.square().mean(-1, keepdim=True)
    inverse = torch.rsqrt(mean + 1e-6)
    y = wide * inverse * gain.float()
    scale = y.abs().amax(-1, keepdim=True).clamp_min(1e-4) / 127
    scaled = y / scale
    out = scaled.round().clamp(-127, 127).to(torch.int8)
    return out, scale


def layer_norm(x, gain, bias):
    wide = x.float()
    mean = wide.mean(-1, keepdim=True)
    centred = wide - mean
    variance = (centred * centred).mean(-1, keepdim=True)
    normed = centred / torch.sqrt(variance + 1e-5)
    y = normed * gain.float() + bias.float()
    out = y.half()
    return out


def rope(x, angles):
    cos, sin = torch.cos(angles), torch.sin(angles)
    first, second = x.float().chunk(2, dim=-1)
    low = first * cos - second * sin
    high = second * cos + first * sin
    out = torch.cat([low, high], dim=-1).to(torch.bfloat16)
    return out


def attention(q, k, v):
    scores = q.float() @ k.float().T
    scaled = scores * q.shape[-1] ** -0.5
    visible = torch.ones(scores.shape, dtype=torch.bool).tril(len(k) - len(q))
    masked = scaled.masked_fill(~visible, -torch.inf)
    e = torch.exp(masked - masked.amax(-1, keepdim=True))
    total = e.sum(-1, keepdim=True)
    mixed = e.half().float() @ v.float()
    y = mixed / total
    out = y.half()
    return out


def linear(a, b, bias):
    product = a.float() @ b.float()
    y = product + bias
    out = y.half()
    return out


def int8_linear(a, b, row_scale, column_scale):
    product = a.int() @ b.int()
    y = product.float() * row_scale * column_scale
    out = y.to(torch.bfloat16)
    return out


def swiglu(x, w_gate, w_up, w_down):
    gate = x.float() @ w_gate.float()
    up = x.float() @ w_up.float()
    active = torch.nn.functional.silu(gate) * up
    hidden = active.to(torch.bfloat16)
    down = hidden.float() @ w_down.float()
    out = down.to(torch.bfloat16)
    return out


def expert_gate(x, w, bias):
    logits = x.float() @ w
    scores = torch.sigmoid(logits)
    indices = torch.topk(scores + bias, 6).indices
    chosen = scores.gather(-1, indices)
    total = chosen.sum(-1, keepdim=True)
    out = chosen / total * 2.5
    return out, indices


def gelu(x, bias):
    shifted = x.float() + bias
    inner = 0.7978845608028654 * (shifted + 0.044715 * shifted * shifted * shifted)
    y = 0.5 * shifted * (1 + torch.tanh(inner))
    out = y.half()
    return out


def fast_gelu_fp16(x):
    e = torch.exp(x * -1.702)
    out = x / (e + 1)
    return out


def residual(x, skip):
    y = x.float() + skip.float()
    out = y.to(torch.bfloat16)
    return out


def cross_entropy(logits, labels):
    wide = logits.float()
    top = wide.amax(-1, keepdim=True)
    e = torch.exp(wide - top)
    total = e.sum(-1, keepdim=True)
    out = torch.log(total) + top - wide.gather(-1, labels)
    return out


def fp8_cache(keys, slots, cache):
    scaled = keys.float() * 0.25
    codes = scaled.clamp(-448, 448).to(torch.float8_e4m3fn)
    for row, slot in enumerate(slots.tolist()):
        if slot >= 0:
            cache[slot] = codes[row]


def sinkhorn(logits):
    out = torch.softmax(logits, -1) + 1e-6
    for _ in range(20):
        columns = out.sum(-2, keepdim=True) + 1e-6
        out = out / columns
        rows = out.sum(-1, keepdim=True) + 1e-6
        out = out / rows
    return out


def query_projection(x, gain, w, head_gain, angles):
    wide = x.float()
    mean = wide.square().mean(-1, keepdim=True)
    inverse = torch.rsqrt(mean + 1e-6)
    y = wide * inverse * gain.float()
    normed = y.to(torch.bfloat16)
    product = normed.float() @ w.float()
    heads = product.view(len(x), -1, 128)
    head_mean = heads.square().mean(-1, keepdim=True)
    head_inverse = torch.rsqrt(head_mean + 1e-6)
    q = heads * head_inverse * head_gain.float()
    cos, sin = torch.cos(angles), torch.sin(angles)
    first, second = q.chunk(2, dim=-1)
    low = first * cos - second * sin
    high = second * cos + first * sin
    out = torch.cat([low, high], dim=-1).to(torch.bfloat16)
    return out


def decoder_layer(x, gain, w_qkv, w_out, w_gate, w_up, w_down, angles):
    """Only its cost is measured."""
    qkv = (rms_norm(x, gain).float() @ w_qkv.float()).to(torch.bfloat16)
    q, k, v = qkv.view(len(x), 3, -1, 64).unbind(1)
    q, k = rope(q, angles), rope(k, angles)
    heads = [attention(q[:, h], k[:, h], v[:, h]) for h in range(q.shape[1])]
    x = residual(x, torch.cat(heads, -1).float() @ w_out.float())
    return residual(x, swiglu(rms_norm(x, gain), w_gate, w_up, w_down))
