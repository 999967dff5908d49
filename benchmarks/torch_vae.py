"""The `vae` network and recipe in PyTorch, for `train_step.py`. Binary labels only, and up to 64 pixels."""

import copy
import itertools

import torch
from torch import nn
from torch.nn import functional as F
from torch_dcgan import Critics

from causalgan_jax.generators.catalogue import NETWORKS
from causalgan_jax.generators.shared import muon, residual
from causalgan_jax.generators.shared.recipe import LABELER_WEIGHT, LEARNING_RATE
from causalgan_jax.generators.shared.spill import STRONG_CHANGE
from causalgan_jax.generators.vae import autoencoder, independence
from causalgan_jax.generators.vae import step as recipe

NOISE = NETWORKS["vae"].sizes["gated"][1]


def rectified(x):
    return F.leaky_relu(x, 0.2)


def mlp(inputs, hidden, outputs, activation):
    return nn.Sequential(nn.Linear(inputs, hidden), activation, nn.Linear(hidden, outputs))


def pixelwise(inputs, hidden, outputs):
    return nn.Sequential(nn.Conv2d(inputs, hidden, 1), nn.LeakyReLU(0.2, inplace=True), nn.Conv2d(hidden, outputs, 1))


class GatedShift(nn.Module):
    def __init__(self, width, side, labels):
        super().__init__()
        self.place = nn.Parameter(torch.zeros(1, labels, side, side))
        self.content, self.shift = nn.Conv2d(width, labels, 1, bias=False), nn.Conv2d(labels, width, 1, bias=False)

    def forward(self, x, labels):
        return x + self.shift(torch.sigmoid(self.place + self.content(x)) * (2 * labels[:, :, None, None]))


class Vae(nn.Module):
    def __init__(self, form, labels):
        super().__init__()
        widths, hidden, self.grid = autoencoder.level_widths(form), 16 * form.width, form.grid
        gated, flat = widths[: autoencoder.GATED_LEVELS], form.grid**2 * widths[0]
        details = {str(level): (widths[level], count) for level, count in autoencoder.DETAIL_CHANNELS.items()}
        self.from_picture = nn.ModuleList(nn.Conv2d(3, width, 4, 2, 1) for width in widths)
        self.to_picture = nn.ModuleList(nn.ConvTranspose2d(width, 3, 4, 2, 1) for width in widths)
        self.downs = nn.ModuleList(nn.Conv2d(b, a, 4, 2, 1) for a, b in itertools.pairwise(widths))
        self.ups = nn.ModuleList(nn.ConvTranspose2d(a, b, 4, 2, 1) for a, b in itertools.pairwise(widths))
        self.labeler, self.summary = nn.Linear(flat, labels), nn.Linear(flat, 2 * NOISE)
        self.labels, self.posterior = nn.Linear(labels, 2 * NOISE), mlp(2 * NOISE, hidden, 2 * NOISE, nn.SiLU())
        self.mapping, self.seed = mlp(NOISE, hidden, NOISE, nn.SiLU()), nn.Linear(NOISE, flat)
        self.gates = nn.ModuleList(GatedShift(width, form.grid << level, labels) for level, width in enumerate(gated))
        self.residuals = nn.ModuleList(pixelwise(width, 2 * width, width) for width in gated)
        self.detail_in = nn.ModuleDict({key: pixelwise(2 * w, w, 2 * count) for key, (w, count) in details.items()})
        self.detail_out = nn.ModuleDict({key: nn.Conv2d(count, w, 1) for key, (w, count) in details.items()})

    def decode(self, vector, labels, detail, detailed):
        x = self.seed(vector + self.mapping(vector)).view(len(vector), self.grid, self.grid, -1).permute(0, 3, 1, 2)
        pictures = None
        for level, to_picture in enumerate(self.to_picture):
            x = self.ups[level - 1](x) if level else x
            if level < len(self.gates):
                x = self.gates[level](x, labels)
                if str(level) in self.detail_out:
                    x = x + detailed * self.detail_out[str(level)](detail(level, x))
                x = x + self.residuals[level](x)
            x = rectified(x)
            own = to_picture(x).float()
            pictures = F.interpolate(pictures, scale_factor=2, mode="bilinear") + own if level else own
        return pictures

    def forward(self, real, labels, new_labels, samples, edited, detailed):
        """The reconstructions, the edits and samples, the labeler's outputs, and the posterior with a draw from it."""
        maps, parts, pictures = [], [], real
        for level in reversed(range(len(self.from_picture))):
            x = self.from_picture[level](pictures)
            maps.insert(0, rectified(x + self.downs[level](maps[0]) if maps else x))
            pictures = F.avg_pool2d(pictures, 2)

        def drawn(outputs):
            mean, raw = outputs.float().chunk(2, 1)
            log_spread = -F.softplus(1 - raw)
            parts.append((mean + log_spread.exp() * torch.randn_like(mean), mean, log_spread))
            return parts[-1][0]

        def inferred(level, x):
            return drawn(self.detail_in[str(level)](torch.cat([x, maps[level]], 1)))

        summary = maps[0].permute(0, 2, 3, 1).flatten(1)
        x = self.summary(summary) + self.labels(labels)
        vector = drawn(x + self.posterior(x))
        before = self.decode(vector, labels, inferred, detailed)
        vectors, kept = torch.where(edited[:, :, 0, 0], vector, samples), detailed & edited
        after = self.decode(vectors, new_labels, lambda level, _: parts[level][0], kept)
        flat = (torch.cat([part.flatten(1) for part in each], 1) for each in zip(*parts, strict=True))
        return before, after, self.labeler(summary).float(), *flat


def orthogonalised(update):
    matrix = update.reshape(len(update), -1)
    tall = matrix if len(matrix) >= matrix.shape[1] else matrix.T
    tall = tall / (tall.norm() + 1e-12)
    gram, identity = tall.T @ tall, torch.eye(tall.shape[1], device=update.device)
    gram, product = gram / gram.norm(), identity / gram.norm().sqrt()
    for turn in range(muon.ITERATIONS):
        factor = muon.POLYNOMIAL[0] * identity + muon.POLYNOMIAL[1] * gram + muon.POLYNOMIAL[2] * gram @ gram
        gram, product = factor @ gram @ factor if turn < muon.ITERATIONS - 1 else None, product @ factor
    return (tall @ product if len(matrix) >= matrix.shape[1] else product.T @ tall.T).reshape(update.shape)


class Trainer:
    """Its learning rates only keep the numbers finite: it is for timing."""

    def __init__(self, _, form, labels, device, dtype, compiled):
        self.device, self.dtype, layout = device, dtype, {"device": device, "memory_format": torch.channels_last}
        self.vae, self.critics = Vae(form, labels).to(**layout), Critics(form, labels).to(**layout)
        self.ema, self.context, self.dependence = copy.deepcopy(self.vae), torch.zeros(labels, labels, device=device), 0
        self.mean, self.root = torch.zeros(NOISE, device=device), torch.eye(NOISE, device=device)
        grid = torch.arange(form.size, device=device) / form.size
        self.window = torch.softmax(-0.5 * ((grid[:, None] - grid) / residual.BLUR) ** 2, 1)
        hidden = [p for p in self.vae.parameters() if p.ndim > 1 and min(p.shape[:2]) >= muon.MIN_CHANNELS]
        self.momenta = {p: torch.zeros_like(p) for p in hidden}
        self.optimizers = [
            torch.optim.Adam([p for p in self.vae.parameters() if p not in self.momenta], 1e-4, fused=True),
            torch.optim.Adam(self.critics.parameters(), 2 * LEARNING_RATE, (0.0, 0.99), fused=True),
        ]
        torch._functorch.config.donated_buffer = False
        self.draw, self.judge = (torch.compile(net) if compiled else net for net in (self.vae, self.critics))

    def parameter_counts(self):
        return [sum(p.numel() for p in network.parameters()) for network in (self.vae, self.critics)]

    def step(self, pixels, labels):
        n, cross_entropy = len(pixels), F.binary_cross_entropy_with_logits
        real = pixels.permute(0, 3, 1, 2).float() / 127.5 - 1
        real = torch.where(torch.rand(n, 1, 1, 1, device=self.device) < 0.5, real.flip(3), real)
        positions = torch.arange(n, device=self.device)[:, None, None, None]
        edited, turn = positions % 2 == 0, positions // 2 % 4
        changed = F.one_hot(torch.rand_like(labels).argmax(1), labels.shape[1]) * edited[:, :, 0, 0]
        new, samples = (labels - changed).abs(), self.mean + torch.randn(n, NOISE, device=self.device) @ self.root
        autocast = torch.autocast(self.device, self.dtype, self.dtype != torch.float32)
        with autocast:
            redrawn, after, read, latent, mean, log_spread = self.draw(real, labels, new, samples, edited, turn > 0)
        before, after = redrawn.clamp(-1, 1), after.clamp(-1, 1)
        change = (after - before).abs().mean(1, keepdim=True)
        smooth, (low, high) = self.window @ change.detach() @ self.window.T, residual.RESIDUAL_FADES
        kept = (edited & (turn > 1)) * (1 - ((smooth - low) / (high - low)).clamp(0, 1))
        with autocast, nn.utils.parametrize.cached():
            real_score, real_projection, real_patches, labeler = self.judge(real, labels - 0.5)
            score, projection, patches, seen = self.judge((after + kept * (real - before)).clamp(-1, 1), new - 0.5)
        covariance = (labels - labels.mean(0)).T @ mean / n
        generator_loss = (
            recipe.LIKENESS_WEIGHT * (redrawn - real).abs().mean()
            + recipe.KL_WEIGHT * ((mean**2 + (2 * log_spread).exp()) / 2 - log_spread).sum(1).mean()
            + recipe.INDEPENDENCE_WEIGHT * (self.dependence * covariance).sum()
            + recipe.READING_WEIGHT * cross_entropy(read, labels)
            + recipe.SPILL_WEIGHT * (edited * change / (1 + (smooth / STRONG_CHANGE) ** 2)).mean()
            + recipe.LABEL_WEIGHT * cross_entropy(seen, new)
            + F.softplus(-score - projection).mean()
            + F.softplus(-patches).mean()
        )
        critics_loss = (
            (F.softplus(-real_score - real_projection) + F.softplus(score + projection)).mean()
            + (F.softplus(-real_patches) + F.softplus(patches)).mean()
            + LABELER_WEIGHT * cross_entropy(labeler + labels @ self.context, labels)
        )
        generator_loss.backward(inputs=list(self.vae.parameters()), retain_graph=True)
        critics_loss.backward(inputs=list(self.critics.parameters()))
        self.update(covariance.detach(), latent.detach()[:, :NOISE] - self.mean)

    @torch.no_grad()
    def update(self, covariance, centred):
        for weight, momentum in self.momenta.items():
            momentum.mul_(muon.MOMENTUM).add_(weight.grad)
            weight -= 1e-3 * (orthogonalised(weight.grad + muon.MOMENTUM * momentum) + muon.WEIGHT_DECAY * weight)
            weight.grad = None
        for optimizer in self.optimizers:
            optimizer.step()
            optimizer.zero_grad()
        torch._foreach_lerp_(list(self.ema.parameters()), list(self.vae.parameters()), 0.01)
        self.dependence += independence.RATE * (covariance - self.dependence)
        self.mean += autoencoder.PRIOR_RATE * centred.mean(0)
        self.root += autoencoder.PRIOR_RATE * (centred.T @ centred / len(centred) - self.root @ self.root)
