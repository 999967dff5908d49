"""The examples, on the tiny run and with their own training cut short."""

import json
import re
import runpy
import string
from pathlib import Path
from types import SimpleNamespace

import jax
import numpy as np
import pandas as pd
import pytest

import causalgan_jax as cg
from causalgan_jax.data.demo import demo_people, draw_faces

EXAMPLES = Path(__file__).parents[1] / "examples"
KEY = jax.random.key(0)


def example(name):
    return SimpleNamespace(**runpy.run_path(str(EXAMPLES / f"{name}.py")))


def test_the_notebook_finds_that_seeing_is_not_doing(tiny_run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("runs").mkdir()
    Path("runs/demo").symlink_to(tiny_run)
    monkeypatch.setattr(cg, "train", lambda config, workdir: cg.load(workdir), raising=False)
    names = {}
    for cell in json.loads((EXAMPLES / "seeing_and_doing.ipynb").read_text())["cells"]:
        if cell["cell_type"] == "code":
            exec("".join(cell["source"]), names)
    np.testing.assert_allclose(names["probabilities"].iloc[0, 2:].astype(float), [0.42, 1, 0.42], atol=0.03)


def test_the_guides_generator_draws_the_true_counterfactual(tiny_run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    guide, names = (EXAMPLES.parent / "docs/guides/own-generator.md").read_text(), {"__name__": __name__}
    exec(re.findall(r"(?s)```python\n(.*?)```", guide)[0].replace('"runs/demo"', repr(str(tiny_run))), names)
    men = cg.counterfactual(names["mine"], names["women"], {"Male": 1})
    np.testing.assert_array_equal(men.images, draw_faces(men.labels, names["women"].image_noise, 32))


@pytest.mark.slow
def test_a_flow_inverts_its_own_samples(tiny_run, tmp_path):
    own = example("flow_matching")
    own.main(tiny_run, tmp_path, 20, own.Flow(shape=(16, 16, 3), width=8, blocks=1))
    model = cg.load(tmp_path, image_models=[own.Flow])
    drawn = cg.sample(model, n=4, key=KEY)
    latent = drawn.image_noise / 8  # so that no pixel is clipped
    pixels = np.round((np.asarray(cg.render(model, drawn.codes, latent)) + 1) * 127.5).astype(np.uint8)
    error = np.abs(cg.encode(model, pixels, drawn.labels).image_noise - latent).mean()
    moved = np.abs(pixels / 127.5 - 1 - np.asarray(latent)).mean()
    assert error < 0.1 * moved  # rounding to 8 bits leaves some error


def save_random_pipeline(folder):
    """Stable Diffusion's parts, tiny and untrained, with a token for each letter."""
    torch, diffusers, transformers = map(pytest.importorskip, ("torch", "diffusers", "transformers"))
    torch.manual_seed(0)
    letters = [letter + end for letter in string.ascii_lowercase for end in ("", "</w>")]
    vocabulary = {token: number for number, token in enumerate(["<|startoftext|>", "<|endoftext|>", *letters])}
    text = transformers.CLIPTextConfig(
        vocab_size=len(vocabulary),
        hidden_size=8,
        intermediate_size=8,
        num_hidden_layers=1,
        num_attention_heads=1,
        bos_token_id=0,
        eos_token_id=1,
    )
    diffusers.StableDiffusionPipeline(
        vae=diffusers.AutoencoderKL(
            down_block_types=["DownEncoderBlock2D"] * 2,
            up_block_types=["UpDecoderBlock2D"] * 2,
            block_out_channels=(8, 8),
            norm_num_groups=2,
            scaling_factor=4.0,
        ),
        text_encoder=transformers.CLIPTextModel(text),
        tokenizer=transformers.CLIPTokenizer(vocabulary, [], model_max_length=77),
        unet=diffusers.UNet2DConditionModel(
            sample_size=4,
            down_block_types=["CrossAttnDownBlock2D"],
            up_block_types=["CrossAttnUpBlock2D"],
            mid_block_type=None,
            block_out_channels=(8,),
            layers_per_block=1,
            norm_num_groups=2,
            cross_attention_dim=8,
            attention_head_dim=2,
        ),
        scheduler=diffusers.PNDMScheduler(
            beta_start=0.00085, beta_end=0.012, beta_schedule="scaled_linear", steps_offset=1, skip_prk_steps=True
        ),
        safety_checker=None,
        feature_extractor=None,
        requires_safety_checker=False,
    ).save_pretrained(folder)
    return str(folder)


@pytest.mark.slow
def test_a_text_to_image_pipeline_draws_pairs_from_one_seed_and_inverts_photographs(tmp_path):
    folder = save_random_pipeline(tmp_path / "pipeline")
    torch, own = pytest.importorskip("torch"), example("text_to_image")
    assert own.prompt([0, 1, 1, 0, 1]) == "a portrait photo of an old man with a mustache smiling"
    photos = draw_faces(*demo_people(4, seed=2), 8)
    run = Path(__file__).parent / "fixtures/format1/run"
    own.main(run, tmp_path, own.TextToImage(folder, (8, 8, 3), steps=2), list(photos))
    model = cg.load(tmp_path, image_models=[own.TextToImage])

    # Each row of a counterfactual is what the pipeline draws alone, from that row's noise and its new prompt.
    pipeline = own.load_pipeline(folder)
    women = cg.intervene(model, {"Male": 0}, n=5, key=KEY)
    men = cg.counterfactual(model, women, {"Male": 1})
    for row in (1, 4):
        prompt = own.prompt([men.labels[name][row] for name in own.WORDS])
        noise = torch.tensor(np.asarray(women.image_noise[row]))[None]
        (alone,) = pipeline(prompt, num_inference_steps=2, guidance_scale=3, latents=noise).images
        np.testing.assert_allclose(np.float32(men.images[row]), np.float32(alone), atol=1)
    assert np.abs(np.float32(men.images) - np.float32(women.images)).max() > 2

    # An untrained autoencoder loses the photograph, so the inversion can return only to its reconstruction.
    with torch.no_grad():
        expected = pipeline.vae(torch.tensor(photos / np.float32(127.5) - 1).permute(0, 3, 1, 2)).sample
    expected = expected.permute(0, 2, 3, 1).numpy().clip(-1, 1)
    model = model.replace(image_model=own.TextToImage(folder, (8, 8, 3), steps=200))  # an untrained U-Net is rough
    people = cg.encode(model, photos, {"Male": 0}, key=KEY)
    error = np.abs(cg.render(model, people.codes, people.image_noise) - expected).mean()
    of_another_prompt = np.abs(cg.render(model, 1 - people.codes, people.image_noise) - expected).mean()
    between_people = np.abs(expected - expected[::-1]).mean()
    assert error < 0.25 * min(between_people, of_another_prompt)


@pytest.mark.slow
def test_the_study_cures_a_shortcut_with_a_perfect_generator(tiny_model, tmp_path):
    class Drawing(cg.ImageModel):
        """The demo's own drawing code, with the looks of a photograph drawn anew."""

        labels, shape, jittable = tiny_model.graph.names, (16, 16, 3), False

        def sample_latent(self, weights, keys):
            return np.random.default_rng(np.asarray(jax.random.key_data(keys)).ravel()).random((len(keys), 9))

        def decode(self, weights, latent, labels):
            return draw_faces(dict(zip(self.labels, labels.T, strict=True)), latent, 16) / np.float32(127.5) - 1

        def abduct(self, weights, images, labels, keys):
            return self.sample_latent(weights, keys)

    labels, looks = demo_people(384, seed=1)
    table = pd.DataFrame(labels)
    table.loc[:255, "Smiling"] = 1 - table.Male[:256]
    photos, model = draw_faces(table, looks, 16), cg.with_generator(tiny_model, Drawing(), {})
    study = example("audit_and_retrain").study
    found = study(model, photos[:256], table[:256], photos[256:], table[256:], tmp_path, seeds=1)["worst group"]
    assert found["real"] < 0.5 < 0.8 < min(found["with samples"], found["with edits"])
