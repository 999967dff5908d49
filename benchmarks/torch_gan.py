"""The `local` recipe's losses and updates in PyTorch, for `train_step.py`. Binary labels only."""

import copy
import importlib

import torch
from torch import nn
from torch.nn import functional as F

from causalgan_jax.generators.catalogue import NETWORKS
from causalgan_jax.generators.gan.local import effect_maps, interventions, losses
from causalgan_jax.generators.gan.local import step as local
from causalgan_jax.generators.shared.recipe import LABELER_WEIGHT, LEARNING_RATE
from causalgan_jax.generators.shared.spill import STRONG_CHANGE


class Trainer:
    """Like our step, it runs each network forward once and pulls two losses back through that pass."""

    def __init__(self, network, form, labels, device, dtype, compiled):
        self.device, self.dtype, self.steps, twin = device, dtype, 0, importlib.import_module(f"torch_{network}")
        self.noise_size, self.gamma = NETWORKS[network].sizes["gated"][1], NETWORKS[network].gradient_penalty
        self.maps = torch.full((labels, 1, form.size, form.size), 0.05, device=device)
        layout = {"device": device, "memory_format": torch.channels_last}
        self.generator = twin.Generator(form, self.noise_size, labels).to(**layout)
        self.critics = twin.Critics(form, labels).to(**layout)
        self.ema = copy.deepcopy(self.generator)
        self.context = torch.zeros(labels, labels, device=device)
        self.optimizers = [
            torch.optim.Adam(network.parameters(), factor * LEARNING_RATE, (0.0, 0.99), fused=True)
            for network, factor in ((self.generator, 1), (self.critics, 2))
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
        noise, some = torch.randn(n, self.noise_size, device=self.device), slice(None, None, every)
        changed = F.one_hot(torch.rand_like(labels[some]).argmax(1), labels.shape[1]).float()
        nearby = torch.cat([real_labels[some], labels[some]])
        autocast = torch.autocast(self.device, self.dtype, self.dtype != torch.float32)
        with autocast, torch.no_grad():
            references = self.draw.eval()(noise[some].repeat(2, 1), nearby)
        with autocast, nn.utils.parametrize.cached():
            paired = torch.cat([labels, (labels[some] - changed).abs()])
            fake, partners = self.draw.train()(torch.cat([noise, noise[some]]), paired).split(n)
            real_score, real_projection, real_patches, labeler = self.judge(real, real_labels - 0.5)
            score, projection, patches, fake_labeler = self.judge(fake, labels - 0.5)
        limit, window = losses.MAX_MARGIN, fake.shape[-1] // 16 | 1
        margin = (1 - ordinary[:, None]) * (losses.MARGIN_FRACTION * labels @ self.context).clamp(-limit, limit)
        plain, sceptical = (cross_entropy(x, labels, reduction="none") for x in (fake_labeler, fake_labeler + margin))
        effects = losses.EFFECT_WEIGHT * torch.tensordot((nearby - labels[some].repeat(2, 1)).abs(), self.maps, 1)
        apart = (fake[some].repeat(2, 1, 1, 1) - references).abs().mean(1, keepdim=True) + effects
        mosaic = F.avg_pool2d(apart, window, 1, window // 2).unflatten(0, (2, -1)).amin(0).mean()
        seen, effect = (fake[some] - partners).abs().mean(1, keepdim=True), torch.tensordot(changed, self.maps, 1)
        spill = (seen / (1 + (F.avg_pool2d(effect, window, 1, window // 2) / STRONG_CHANGE) ** 2)).mean()
        self.maps = self.maps + effect_maps.EMA_RATE / n * torch.tensordot(changed.T, seen.detach() - effect, 1)
        generator_loss = (
            F.softplus(-score - ordinary * projection).mean()
            + F.softplus(-patches).mean()
            + local.LABEL_WEIGHT * torch.maximum(plain, sceptical).mean()
            + local.MOSAIC_WEIGHT / every * mosaic
            + local.SPILL_WEIGHT * spill
        )
        critics_loss = (
            F.softplus(-real_score - real_projection).mean()
            + (ordinary / ordinary.mean() * F.softplus(score + projection)).mean()
            + (F.softplus(-real_score) + F.softplus(score)).mean()
            + (F.softplus(-real_patches) + F.softplus(patches)).mean()
            + LABELER_WEIGHT * cross_entropy(labeler + real_labels @ self.context, real_labels)
        )
        generator_loss.backward(inputs=list(self.generator.parameters()), retain_graph=True)
        critics_loss.backward(inputs=list(self.critics.parameters()))
        for optimizer in self.optimizers:
            optimizer.step()
            optimizer.zero_grad()
        with torch.no_grad():
            torch._foreach_lerp_(list(self.ema.parameters()), list(self.generator.parameters()), 0.01)
        self.steps += 1
        if self.gamma and self.steps % local.PENALTY_EVERY == 0:
            with autocast:
                self.penalise(torch.cat([real, fake.detach()]), torch.cat([real_labels, labels]) - 0.5)

    def penalise(self, pictures, centred):
        """Never compiled, since a compiled graph has no second derivative."""
        realism, projection, patches, labeler = self.critics(pictures.requires_grad_(), centred)
        score = realism.sum() + projection.sum() + patches.flatten(1).mean(1).sum() + labeler.sum()
        (grad,) = torch.autograd.grad(score, pictures, create_graph=True)
        (local.PENALTY_EVERY * self.gamma * grad.square().sum((1, 2, 3)).mean()).backward()
        self.optimizers[1].step()
        self.optimizers[1].zero_grad()
