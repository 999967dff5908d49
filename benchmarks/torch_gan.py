"""The default recipe's networks, losses and updates in PyTorch, for `train_step.py`. Binary labels only."""

import copy

import torch
from torch import nn
from torch.nn import functional as F
from torch.nn.utils.parametrizations import spectral_norm

from causalgan_jax.gan import gates, interventions, locality
from causalgan_jax.gan.networks.dcgan import GAIN, NETWORK
from causalgan_jax.gan.recipes import local

NOISE_SIZE = NETWORK.sizes["gated"][1]


class GatedModulation(nn.Module):
    def __init__(self, width, side, labels):
        super().__init__()
        self.place = nn.Parameter(torch.zeros(1, labels, side, side))
        self.content, self.affine = nn.Conv2d(width, labels, 1, bias=False), nn.Conv2d(labels, 2 * width, 1)

    def forward(self, x, labels):
        gated = torch.sigmoid(gates.PLACE_GAIN * self.place + self.content(x)) * (2 * labels[:, :, None, None])
        scale, shift = self.affine(gates.EFFECT_GAIN * gated).chunk(2, 1)
        return torch.addcmul(shift, x, 1 + scale)


class Generator(nn.Module):
    def __init__(self, widths, grid, noise, labels):
        super().__init__()
        widths, self.grid = widths[::-1], grid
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
    def __init__(self, widths, grid, labels):
        super().__init__()
        size = grid * grid * widths[-1]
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


class Trainer:
    """Like our step, it runs each network forward once and pulls two losses back through that pass."""

    def __init__(self, form, labels, device, dtype, compiled):
        self.device, self.dtype = device, dtype
        self.maps = torch.full((labels, 1, form.size, form.size), 0.05, device=device)
        layout = {"device": device, "memory_format": torch.channels_last}
        self.generator = Generator(form.widths, form.grid, NOISE_SIZE, labels).to(**layout)
        self.critics = Critics(form.widths, form.grid, labels).to(**layout)
        self.averaged = copy.deepcopy(self.generator)
        self.context = torch.zeros(labels, labels, device=device)
        self.optimizers = [
            torch.optim.Adam(network.parameters(), pace * local.LEARNING_RATE, (0.0, 0.99), fused=True)
            for network, pace in ((self.generator, 1), (self.critics, 2))
        ]
        # A compiled graph has one backward for all its inputs, so the networks are compiled apart.
        torch._functorch.config.donated_buffer = False
        self.draw, self.judge = (torch.compile(net) if compiled else net for net in (self.generator, self.critics))

    def parameter_counts(self):
        return [sum(p.numel() for p in network.parameters()) for network in (self.generator, self.critics)]

    def step(self, pixels, real_labels):
        n, every, cross_entropy = len(pixels), interventions.EVERY, F.binary_cross_entropy_with_logits
        real = pixels.permute(0, 3, 1, 2).float() / 127.5 - 1
        real = torch.where(torch.rand(n, 1, 1, 1, device=self.device) < 0.5, real.flip(3), real)
        # Coin flips stand in for the controller and the search for neighbours, which only our side pays for.
        labels = torch.bernoulli(torch.full_like(real_labels, 0.5))
        ordinary = (torch.arange(n, device=self.device) % every != 0).float()
        noise, some = torch.randn(n, NOISE_SIZE, device=self.device), slice(None, None, every)
        changed = F.one_hot(torch.rand_like(labels[some]).argmax(1), labels.shape[1]).float()
        nearby = torch.cat([real_labels[some], labels[some]])
        autocast = torch.autocast(self.device, self.dtype, self.dtype != torch.float32)
        with autocast, torch.no_grad():
            pieces = self.draw.eval()(noise[some].repeat(2, 1), nearby)
        with autocast, nn.utils.parametrize.cached():
            paired = torch.cat([labels, (labels[some] - changed).abs()])
            fake, partners = self.draw.train()(torch.cat([noise, noise[some]]), paired).split(n)
            real_score, real_projection, real_patches, labeler = self.judge(real, real_labels - 0.5)
            score, projection, patches, fake_labeler = self.judge(fake, labels - 0.5)
        limit, window = interventions.MARGIN_LIMIT, fake.shape[-1] // 16 | 1
        margin = (1 - ordinary[:, None]) * (interventions.MARGIN_SHARE * labels @ self.context).clamp(-limit, limit)
        plain, sceptical = (cross_entropy(x, labels, reduction="none") for x in (fake_labeler, fake_labeler + margin))
        misfit = local.MISFIT_WEIGHT * torch.tensordot((nearby - labels[some].repeat(2, 1)).abs(), self.maps, 1)
        apart = (fake[some].repeat(2, 1, 1, 1) - pieces).abs().mean(1, keepdim=True) + misfit
        mosaic = F.avg_pool2d(apart, window, 1, window // 2).unflatten(0, (2, -1)).amin(0).mean()
        seen, effect = (fake[some] - partners).abs().mean(1, keepdim=True), torch.tensordot(changed, self.maps, 1)
        spill = (seen / (1 + (F.avg_pool2d(effect, window, 1, window // 2) / locality.STRONG) ** 2)).mean()
        self.maps = self.maps + locality.PACE / n * torch.tensordot(changed.T, seen.detach() - effect, 1)
        generator_loss = (
            F.softplus(-score - ordinary * projection).mean()
            + F.softplus(-patches).mean()
            + local.OBEDIENCE_WEIGHT * torch.maximum(plain, sceptical).mean()
            + local.MOSAIC_WEIGHT / every * mosaic
            + local.SPILL_WEIGHT * spill
        )
        critics_loss = (
            F.softplus(-real_score - real_projection).mean()
            + (ordinary / ordinary.mean() * F.softplus(score + projection)).mean()
            + (F.softplus(-real_score) + F.softplus(score)).mean()
            + (F.softplus(-real_patches) + F.softplus(patches)).mean()
            + local.LABELER_WEIGHT * cross_entropy(labeler + real_labels @ self.context, real_labels)
        )
        generator_loss.backward(inputs=list(self.generator.parameters()), retain_graph=True)
        critics_loss.backward(inputs=list(self.critics.parameters()))
        for optimizer in self.optimizers:
            optimizer.step()
            optimizer.zero_grad()
        with torch.no_grad():
            torch._foreach_lerp_(list(self.averaged.parameters()), list(self.generator.parameters()), 0.01)
