"""The default recipe's networks, losses and updates in PyTorch, for `train_step.py`. Binary labels only."""

import copy
import math

import torch
from causalgan_jax.gan.step import ODDS_LIMIT
from torch import nn
from torch.nn import functional as F
from torch.nn.utils.parametrizations import spectral_norm

from causalgan_jax.gan.networks.dcgan import GAIN


class Generator(nn.Module):
    def __init__(self, widths, grid, noise, labels):
        super().__init__()
        widths, self.grid = widths[::-1], grid
        self.seed = nn.Linear(noise + labels, grid * grid * widths[0])
        self.norms = nn.ModuleList(nn.BatchNorm2d(width, affine=False) for width in widths)
        self.affines = nn.ModuleList(nn.Linear(labels, 2 * width) for width in widths)
        self.skips = nn.ModuleList(nn.Conv2d(width, 3, 1, bias=False) for width in widths)
        self.ups = nn.ModuleList(
            nn.ConvTranspose2d(a, b, 4, 2, 1, bias=b == 3) for a, b in zip(widths, [*widths[1:], 3], strict=True)
        )

    def forward(self, noise, labels):
        x = self.seed(torch.cat([noise, labels], 1)).view(len(noise), self.grid, self.grid, -1).permute(0, 3, 1, 2)
        coarse = 0
        for norm, affine, skip, up in zip(self.norms, self.affines, self.skips, self.ups, strict=True):
            scale, shift = affine(labels)[:, :, None, None].chunk(2, 1)
            x = torch.addcmul(shift, norm(x), 1 + scale).relu_()
            x, coarse = up(x), F.interpolate(coarse + skip(x).float(), scale_factor=2, mode="bilinear")
        return (x + coarse).tanh()


class Critics(nn.Module):
    def __init__(self, widths, grid, labels):
        super().__init__()
        size = grid * grid * widths[-1]
        pairs = zip([3, *widths[:-1]], widths, strict=True)
        self.downs = nn.ModuleList(spectral_norm(nn.Conv2d(a, b, 4, 2, 1)) for a, b in pairs)
        self.realism, self.projection = (spectral_norm(nn.Linear(size, outputs)) for outputs in (1, labels))
        self.labelers = nn.Linear(size, 2 * labels)
        self.patches = nn.Linear(widths[-2], 1)

    def forward(self, x, centred):
        maps = []
        for down in self.downs:
            x = F.leaky_relu(down(x), 0.2, inplace=True)
            maps.append(x.permute(0, 2, 3, 1))
        summary = maps[-1].flatten(1)
        realism, match = GAIN * self.realism(summary)[:, 0], GAIN * (self.projection(summary) * centred).sum(1)
        outputs = realism, match, self.patches(maps[-2]), *self.labelers(summary).chunk(2, 1)
        return [output.float() for output in outputs]


class Trainer:
    """Like our step, it runs each network forward once and pulls two losses back through that pass."""

    def __init__(self, recipe, form, labels, device, dtype, compiled):
        self.recipe, self.device, self.dtype = recipe, device, dtype
        layout = {"device": device, "memory_format": torch.channels_last}
        self.generator = Generator(form.widths, form.grid, recipe.noise_size, labels).to(**layout)
        self.critics = Critics(form.widths, form.grid, labels).to(**layout)
        self.averaged = copy.deepcopy(self.generator)
        self.context = torch.zeros(labels, labels, device=device)
        self.optimizers = [
            torch.optim.Adam(network.parameters(), pace * recipe.learning_rate, recipe.betas, fused=True)
            for network, pace in ((self.generator, 1), (self.critics, recipe.critic_pace))
        ]
        # A compiled graph has one backward for all its inputs, so the networks are compiled apart.
        torch._functorch.config.donated_buffer = False
        self.draw, self.judge = (torch.compile(net) if compiled else net for net in (self.generator, self.critics))
        self.steps = 0

    def parameter_counts(self):
        return [sum(p.numel() for p in network.parameters()) for network in (self.generator, self.critics)]

    def step(self, pixels, real_labels):
        recipe, n, cross_entropy = self.recipe, len(pixels), F.binary_cross_entropy_with_logits
        real = pixels.permute(0, 3, 1, 2).float() / 127.5 - 1
        real = torch.where(torch.rand(n, 1, 1, 1, device=self.device) < 0.5, real.flip(3), real)
        # Coin flips stand in for the controller and the search for neighbours, which only our side pays for.
        labels = torch.bernoulli(torch.full_like(real_labels, 0.5))
        ordinary = (torch.arange(n, device=self.device) % recipe.intervene_every != 0).float()
        noise, some = torch.randn(n, recipe.noise_size, device=self.device), slice(None, None, recipe.intervene_every)
        autocast = torch.autocast(self.device, self.dtype, self.dtype != torch.float32)
        with autocast, torch.no_grad():
            twins = self.draw.eval()(noise[some].repeat(2, 1), torch.cat([real_labels[some], labels[some]]))
        with autocast, nn.utils.parametrize.cached():
            fake = self.draw.train()(noise, labels)
            real_score, real_match, real_patches, labeler, _ = self.judge(real, real_labels - 0.5)
            score, match, patches, fake_labeler, anti_labeler = self.judge(fake, labels - 0.5)
        k = math.exp(-self.steps / recipe.anti_labeler_steps)
        odds = (1 - ordinary[:, None]) * (recipe.odds_share * labels @ self.context).clamp(-ODDS_LIMIT, ODDS_LIMIT)
        plain, sceptical = (cross_entropy(x, labels, reduction="none") for x in (fake_labeler, fake_labeler + odds))
        apart = (fake[some] - twins.unflatten(0, (2, -1))).abs().mean(2)
        window = fake.shape[-1] // 16 | 1
        mosaic = F.avg_pool2d(apart, window, 1, window // 2).amin(0).mean()
        generator_loss = (
            F.softplus(-score - ordinary * match).mean()
            + recipe.mosaic_weight / recipe.intervene_every * mosaic
            + F.softplus(-patches).mean()
            + recipe.obedience_weight
            * (torch.maximum(plain, sceptical).mean() - k * cross_entropy(anti_labeler, labels))
        )
        critics_loss = (
            (F.softplus(-real_score - real_match) + ordinary / ordinary.mean() * F.softplus(score + match)).mean()
            + recipe.unconditional_weight * (F.softplus(-real_score) + F.softplus(score)).mean()
            + (F.softplus(-real_patches) + F.softplus(patches)).mean()
            + recipe.label_weight * cross_entropy(labeler + real_labels @ self.context, real_labels)
            + recipe.label_weight * cross_entropy(anti_labeler + labels @ self.context, labels)
        )
        generator_loss.backward(inputs=list(self.generator.parameters()), retain_graph=True)
        critics_loss.backward(inputs=list(self.critics.parameters()))
        for optimizer in self.optimizers:
            optimizer.step()
            optimizer.zero_grad()
        with torch.no_grad():
            torch._foreach_lerp_(list(self.averaged.parameters()), list(self.generator.parameters()), 0.01)
        self.steps += 1
