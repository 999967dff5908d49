"""`gan.network=stylegan` in PyTorch, for `torch_gan.py`."""

import itertools
import math

import torch
from torch import nn
from torch.nn import functional as F
from torch_dcgan import GatedModulation

from causalgan_jax.generators.gan.stylegan import (
    LR_MULTIPLIER,
    MAPPING_MULTIPLIER,
    RGB_SCALE,
    SKIP_VARIANCE,
    STYLE_SCALE,
)


class Equalised(nn.Module):
    def __init__(self, *shape, lr_multiplier=LR_MULTIPLIER):
        super().__init__()
        self.kernel, self.gain = (
            nn.Parameter(torch.randn(shape) / lr_multiplier),
            lr_multiplier / math.prod(shape[1:]) ** 0.5,
        )

    def forward(self):
        return self.kernel * self.gain


class Convolution(nn.Module):
    def __init__(self, inputs, outputs, side, stride=1, biased=True):
        super().__init__()
        self.weight, self.stride, self.padding = Equalised(outputs, inputs, side, side), stride, (side - 1) // 2
        self.bias = nn.Parameter(torch.zeros(outputs)) if biased else None

    def forward(self, x):
        return F.conv2d(
            x, self.weight(), None if self.bias is None else LR_MULTIPLIER * self.bias, self.stride, self.padding
        )


def activated(x):
    return F.leaky_relu(x, 0.2, inplace=True) * 2**0.5


def blurred(x):
    taps = x.new_tensor([0.25, 0.5, 0.25])
    return F.conv2d(x, torch.outer(taps, taps).expand(x.shape[1], 1, 3, 3), padding=1, groups=x.shape[1])


class Modulated(nn.Module):
    def __init__(self, inputs, outputs, noise, upward=False):
        super().__init__()
        side, self.upward = 4 if upward else 3, upward
        self.weight, self.style = Equalised(outputs, inputs, side, side), Equalised(inputs, noise)
        self.rest, self.shift = nn.Parameter(torch.zeros(inputs)), nn.Parameter(torch.zeros(outputs))

    def forward(self, x, style):
        kernel, scale = self.weight(), 1 + F.linear(STYLE_SCALE * style, self.style(), LR_MULTIPLIER * self.rest)
        demodulation = (scale.square() @ kernel.square().sum((2, 3)).T + 1e-8).rsqrt()
        x = x * scale[..., None, None].to(x.dtype)
        if self.upward:
            x, demodulation = blurred(F.conv_transpose2d(x, kernel.transpose(0, 1), None, 2, 1)), 2 * demodulation
        else:
            x = F.conv2d(x, kernel, padding=1)
        return torch.addcmul(
            LR_MULTIPLIER * self.shift[:, None, None].to(x.dtype), x, demodulation[..., None, None].to(x.dtype)
        )


class Generator(nn.Module):
    def __init__(self, form, noise, labels):
        super().__init__()
        widths = [*form.widths[::-1], -(-form.width // 2)]
        self.mappings = nn.ModuleList(Equalised(noise, noise, lr_multiplier=MAPPING_MULTIPLIER) for _ in range(2))
        self.offsets = nn.Parameter(torch.zeros(2, noise))
        self.start, self.grid = Equalised(form.grid**2 * widths[0], noise), form.grid
        self.ups = nn.ModuleList(Modulated(a, b, noise, upward=True) for a, b in itertools.pairwise(widths))
        self.sames = nn.ModuleList(Modulated(width, width, noise) for width in widths)
        self.affines = nn.ModuleList(GatedModulation(w, form.grid << at, labels) for at, w in enumerate(widths[:-1]))
        self.skips = nn.ModuleList(Convolution(width, 3, 1, biased=False) for width in widths)

    def forward(self, noise, labels):
        style = F.rms_norm(noise, noise.shape[1:])
        for mapping, offset in zip(self.mappings, self.offsets, strict=True):
            style = activated(F.linear(style, mapping(), MAPPING_MULTIPLIER * offset))
        x, picture = F.linear(noise, self.start()).view(len(noise), self.grid, self.grid, -1).permute(0, 3, 1, 2), 0
        for level, (same, skip) in enumerate(zip(self.sames, self.skips, strict=True)):
            if level:
                x = activated(self.ups[level - 1](x, style))
                picture = F.interpolate(picture, scale_factor=2, mode="bilinear")
            x = same(x, style)
            x = activated(self.affines[level](x, labels) if level < len(self.affines) else x)
            picture = picture + RGB_SCALE * skip(x).float()
        return picture.tanh()


class Critics(nn.Module):
    def __init__(self, form, labels):
        super().__init__()
        widths = [-(-form.width // 2), *form.widths]
        pairs, self.labels = list(itertools.pairwise(widths)), labels
        self.read = Convolution(3, widths[0], 1)
        self.skips = nn.ModuleList(Convolution(a, b, 1, biased=False) for a, b in pairs)
        self.sames = nn.ModuleList(Convolution(a, a, 3) for a, _ in pairs)
        self.downs = nn.ModuleList(Convolution(a, b, 4, 2) for a, b in pairs)
        self.heads = nn.Linear(form.grid**2 * widths[-1], 1 + 2 * labels)
        self.patches = Convolution(widths[-2], 1, 1, biased=False)

    def forward(self, x, centred):
        x = activated(self.read(x))
        for skip, same, down in zip(self.skips, self.sames, self.downs, strict=True):
            local, branch = x, activated(down(activated(same(x))))
            x = torch.add(SKIP_VARIANCE**0.5 * skip(F.avg_pool2d(x, 2)), branch, alpha=(1 - SKIP_VARIANCE) ** 0.5)
        summary = x.permute(0, 2, 3, 1).flatten(1) * (LR_MULTIPLIER / x[0].numel() ** 0.5)
        realism, projection, labeler = self.heads(summary).float().split([1, self.labels, self.labels], 1)
        return realism[:, 0], (projection * centred).sum(1), self.patches(local).float(), labeler
