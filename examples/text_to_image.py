"""A Stable Diffusion pipeline from diffusers under a run's controller. The labels become its prompt.

pip install torch diffusers transformers
python examples/text_to_image.py --workdir=runs/celeba --pipeline=HUB_NAME_OR_FOLDER --out=diffusion [PHOTO ...]

It has been run only on a tiny pipeline with random weights, on a CPU, and never on a pretrained one.
"""

import argparse
import dataclasses
import functools
from pathlib import Path

import jax
import torch
from diffusers import DDIMInverseScheduler, DDIMScheduler, StableDiffusionPipeline

import causalgan_jax as cg

# Each label's words for the values 0 and 1, in the prompt's order. The demo and CelebA both have these labels.
WORDS = {
    "Young": ("an old", "a young"),
    "Male": ("woman", "man"),
    "Mustache": ("", "with a mustache"),
    "Eyeglasses": ("", "wearing glasses"),
    "Smiling": ("", "smiling"),
}


def prompt(codes):
    words = [choices[int(code)] for choices, code in zip(WORDS.values(), codes, strict=True)]
    return " ".join(["a portrait photo of", *filter(None, words)])


@functools.cache
def load_pipeline(name):
    pipeline = StableDiffusionPipeline.from_pretrained(name, use_safetensors=True)
    pipeline.set_progress_bar_config(disable=True)
    # DDIM adds no noise of its own, so an image depends on its first noise and its prompt alone.
    pipeline.scheduler = DDIMScheduler.from_config(
        pipeline.scheduler.config, clip_sample=False, timestep_spacing="leading"
    )
    return pipeline.to("cuda" if torch.cuda.is_available() else "cpu")


@functools.cache
def inverse_pipeline(name):
    """The same networks, with a scheduler that takes DDIM's steps in reverse."""
    components = load_pipeline(name).components
    components["scheduler"] = DDIMInverseScheduler.from_config(components["scheduler"].config)
    pipeline = StableDiffusionPipeline(**components, requires_safety_checker=False)
    pipeline.set_progress_bar_config(disable=True)
    return pipeline


@dataclasses.dataclass(frozen=True)
class TextToImage(cg.ImageModel):
    """The latent is the first noise, so the two images of a counterfactual pair share their seed.

    The weights stay with the pipeline, and a saved model holds only its name.
    """

    pipeline: str  # a name on the model hub, or a folder
    shape: tuple[int, int, int] = (512, 512, 3)
    steps: int = 50
    guidance: float = 3.0  # higher values follow the prompt more closely, and make the inversion less exact
    batch_size: int = 4
    labels = tuple(WORDS)
    jittable = False

    def sample_latent(self, weights, keys):
        pipeline = load_pipeline(self.pipeline)
        side = self.shape[0] // pipeline.vae_scale_factor
        shape = (pipeline.unet.config.in_channels, side, side)
        return jax.vmap(lambda key: jax.random.normal(key, shape))(keys)

    def decode(self, weights, latent, labels):
        images = self.run(load_pipeline(self.pipeline), torch.tensor(latent), labels, output_type="np")
        return 2 * images - 1

    @torch.no_grad()
    def abduct(self, weights, images, labels, keys):
        """DDIM inversion, from the photograph to the noise."""
        pipeline = inverse_pipeline(self.pipeline)
        channels_first = torch.tensor(images, device=pipeline.device).permute(0, 3, 1, 2)
        encoded = pipeline.vae.encode(channels_first).latent_dist.mean * pipeline.vae.config.scaling_factor
        return self.run(pipeline, encoded, labels, output_type="latent").cpu().numpy()

    def run(self, pipeline, latents, labels, output_type):
        return pipeline(
            [prompt(codes) for codes in labels],
            height=self.shape[0],
            width=self.shape[1],
            num_inference_steps=self.steps,
            guidance_scale=self.guidance,
            latents=latents,
            output_type=output_type,
        ).images


def main(workdir, out, image_model, photos):
    cg.save(cg.with_generator(cg.load(workdir), image_model, weights={}), out)
    params = cg.load(out, image_models=[TextToImage])

    key = jax.random.key(0)
    women = cg.condition(params, {"Male": 0}, n=4, key=key)
    rows = {"given Male=0": women, "had they been men": cg.counterfactual(params, women, {"Male": 1})}
    if photos:
        people = cg.encode(params, photos, key=key)  # the run's own model reads their labels
        rows["real"] = people
        rows["had they smiled"] = cg.counterfactual(params, people, {"Smiling": 1})
    cg.grid(rows).save(out / "sheet.png")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", nargs="*")
    parser.add_argument("--workdir", default="runs/celeba")
    parser.add_argument("--pipeline", required=True)
    parser.add_argument("--out", type=Path, default="diffusion")
    flags = parser.parse_args()
    main(flags.workdir, flags.out, TextToImage(flags.pipeline), flags.photos)
