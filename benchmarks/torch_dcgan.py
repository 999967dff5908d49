"""`gan.network=dcgan` in PyTorch, for `torch_gan.py`."""

import torch
from torch import nn
from torch.nn import functional as F
from torch.nn.utils.parametrizations import spectral_norm

from causalgan_jax.generators.shared import layers
from causalgan_jax.generators.shared.critics import GAIN


class GatedModulation(nn.Module):
    def __init__(self, width, side, labels):
        super().__init__()
        self.place = nn.Parameter(torch.zeros(1, labels, side, side))
        self.content, self.affine = nn.Conv2d(width, labels, 1, bias=False), nn.Conv2d(labels, 2 * width, 1)

    def forward(self, x, labels):
        gated = torch.sigmoid(layers.PLACE_GAIN * self.place + self.content(x)) * (2 * labels[:, :, None, None])
        scale, shift = self.affine(layers.EFFECT_GAIN * gated).chunk(2, 1)
        return torch.addcmul(shift, x, 1 + scale)


class Generator(nn.Module):
    def __init__(self, form, noise, labels):
        super().__init__()
        widths, grid = form.widths[::-1], form.grid
        self.grid = grid
        self.seed = nn.Linear(noise, grid * grid * widths[0])
        self.norms = nn.ModuleList(nn.BatchNorm2d(width, affine=False) for width in widths)
        self.affines = nn.ModuleList(
            GatedModulation(width, grid << level, labels) for level, width in enumerate(widths)
        )
        self.skips = nn.ModuleList(nn.Conv2d(width, 3, 1, bias=False) for width in widths)
        self.ups = nn.ModuleList(
            nn.ConvTranspose2d(a, b, 4, 2, 1, bias=b == 3) for a, b in zip(widths, [*widths[1:], 3], strict=True)
        )

    def forward(self, noise, labels):
        x = self.seed(noise).view(len(noise), self.grid, self.grid, -1).permute(0, 3, 1, 2)
        coarse = 0
        for norm, affine, skip, up in zip(self.norms, self.affines, self.skips, self.ups, strict=True):
            x = affine(norm(x), labels).relu_()
            x, coarse = up(x), F.interpolate(coarse + skip(x).float(), scale_factor=2, mode="bilinear")
        return (x + coarse).tanh()


class Critics(nn.Module):
    def __init__(self, form, labels):
        super().__init__()
        widths = form.widths
        size = form.grid**2 * widths[-1]
        pairs = zip([3, *widths[:-1]], widths, strict=True)
        self.downs = nn.ModuleList(spectral_norm(nn.Conv2d(a, b, 4, 2, 1)) for a, b in pairs)
        self.realism, self.projection = (spectral_norm(nn.Linear(size, outputs)) for outputs in (1, labels))
        self.labeler = nn.Linear(size, labels)
        self.patches = nn.Linear(widths[-2], 1)

    def forward(self, x, centred):
        maps = []
        for down in self.downs:
            x = F.leaky_relu(down(x), 0.2, inplace=True)
            maps.append(x.permute(0, 2, 3, 1))
        summary = maps[-1].flatten(1)
        realism, match = GAIN * self.realism(summary)[:, 0], GAIN * (self.projection(summary) * centred).sum(1)
        outputs = realism, match, self.patches(maps[-2]), self.labeler(summary)
        return [output.float() for output in outputs]
