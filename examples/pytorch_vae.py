"""A conditional VAE in PyTorch under the demo's controller. JAX cannot trace it, so it runs outside `jit`.

pip install torch
python examples/pytorch_vae.py --workdir=runs/demo --out=vae
"""

import argparse
import dataclasses
from pathlib import Path

import jax
import numpy as np
import torch
from torch import nn

import causalgan_jax as cg
from causalgan_jax.data.demo import CAUSAL_MODEL, demo_people, draw_faces

SIDE = 32  # pixels
BATCH = 32
KL_WEIGHT = 0.004  # against the mean absolute error of a pixel


class Networks(nn.Module):
    def __init__(self, latent_size, label_count):
        super().__init__()
        self.encoder = nn.Sequential(
            nn.Linear(3 * SIDE**2 + label_count, 128), nn.SiLU(), nn.Linear(128, 2 * latent_size)
        )
        self.decoder = nn.Sequential(
            nn.Linear(latent_size + label_count, 256),
            nn.SiLU(),
            nn.Linear(256, 16 * 8 * 8),
            nn.SiLU(),
            nn.Unflatten(1, (16, 8, 8)),
            nn.ConvTranspose2d(16, 24, kernel_size=4, stride=2, padding=1),
            nn.SiLU(),
            nn.ConvTranspose2d(24, 3, kernel_size=4, stride=2, padding=1),
            nn.Tanh(),
        )

    def posterior(self, images, labels):
        """The latent's mean and log-variance."""
        return self.encoder(torch.cat([images.flatten(1) / 4, labels], 1)).chunk(2, 1)

    def forward(self, latent, labels):
        return self.decoder(torch.cat([latent, 4 * labels - 2], 1)).permute(0, 2, 3, 1)


@dataclasses.dataclass(frozen=True)
class Vae(cg.ImageModel):
    """Its weights are the networks' `state_dict`, as NumPy arrays."""

    labels: tuple[str, ...] = tuple(CAUSAL_MODEL)
    latent_size: int = 12
    shape = (SIDE, SIDE, 3)
    jittable = False

    def sample_latent(self, weights, keys):
        return jax.vmap(lambda key: jax.random.normal(key, (self.latent_size,)))(keys)

    @torch.no_grad()
    def decode(self, weights, latent, labels):
        return self.networks(weights)(torch.tensor(latent), torch.tensor(labels)).numpy()

    @torch.no_grad()
    def abduct(self, weights, images, labels, keys):
        mean, _ = self.networks(weights).posterior(torch.tensor(images), torch.tensor(labels))
        return mean.numpy()

    def networks(self, weights):
        with torch.device("meta"):
            networks = Networks(self.latent_size, len(self.labels))
        networks.load_state_dict({name: torch.tensor(array) for name, array in weights.items()}, assign=True)
        return networks


def train(vae, steps):
    torch.manual_seed(0)
    table, looks = demo_people(4000, seed=0)
    images = torch.tensor(draw_faces(table, looks, SIDE)) / 127.5 - 1
    labels = torch.tensor(np.float32([table[name] for name in vae.labels]).T)
    networks = Networks(vae.latent_size, len(vae.labels))
    optimizer = torch.optim.Adam(networks.parameters(), lr=2e-3, betas=(0.9, 0.99), fused=True)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
    for rows in torch.randint(len(images), (steps, BATCH)):
        mean, log_variance = networks.posterior(images[rows], labels[rows])
        latent = mean + torch.randn_like(mean) * (log_variance / 2).exp()
        error = (networks(latent, labels[rows]) - images[rows]).abs().mean()
        kl = (mean**2 + log_variance.exp() - log_variance - 1).sum(1).mean() / 2
        optimizer.zero_grad()
        (error + KL_WEIGHT * kl).backward()
        optimizer.step()
        schedule.step()
    return {name: tensor.numpy() for name, tensor in networks.state_dict().items()}


def brightness(images):
    """A stand-in for a classifier to audit."""
    return images.mean((1, 2, 3))


def main(workdir, out, steps):
    vae = Vae()
    weights = train(vae, steps)
    cg.save(cg.with_generator(cg.load(workdir), vae, weights), out)
    params = cg.load(out, image_models=[Vae])

    key = jax.random.key(0)
    table, looks = demo_people(128, seed=1)
    photos = cg.encode(params, draw_faces(table, looks, SIDE), table, key=key)
    rows = {
        "given Mustache=1": cg.condition(params, {"Mustache": 1}, n=10, key=key),
        "do(Mustache=1)": cg.intervene(params, {"Mustache": 1}, n=10, key=key),
        "real": photos[:10],
        "had they been men": cg.counterfactual(params, photos[:10], {"Male": 1}),
    }
    cg.grid(rows).save(out / "sheet.png")
    result = cg.audit(params, brightness, "Male", samples=photos, threshold=128)
    print(result)
    return result


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workdir", default="runs/demo")
    parser.add_argument("--out", type=Path, default="vae")
    parser.add_argument("--steps", type=int, default=3000)
    main(**vars(parser.parse_args()))
