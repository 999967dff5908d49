"""A study of real chest films: edit them, score the edits, and audit a classifier of effusion.

pip install scikit-learn
python examples/chest_study.py --data=DIR --workdir=runs/chest

DIR holds images.zip, and a labels.csv of `file`, `patient_id`, `sex`, `age`, `view`, `effusion`, `cardiomegaly` and
`split`. docs/guides/chest.md shows the result on films from the NIH Clinical Center.
"""

import argparse
import zipfile
from pathlib import Path

import jax
import numpy as np
import pandas as pd
from PIL import Image
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import causalgan_jax as cg

KEY = jax.random.key(0)
SHOWN = 8
THUMBNAIL = 48, 48
COMPONENTS = 200


def read(folder):
    table = pd.read_csv(folder / "labels.csv")
    archive = zipfile.Path(folder / "images.zip")
    films = np.stack([Image.open((archive / name).open("rb")).convert("L") for name in table.file])
    return table, films[..., None]


def thumbnails(films):
    """Each at a mean of 0 and a variance of 1."""
    small = np.float32([Image.fromarray(film[..., 0]).resize(THUMBNAIL) for film in np.asarray(films)])
    small = small.reshape(len(small), -1)
    return (small - small.mean(1, keepdims=True)) / (small.std(1, keepdims=True) + 1e-6)


def fitted_predictors(table, films):
    """A linear model of each label, which has seen only real films."""
    components = PCA(min(COMPONENTS, len(films) // 2), random_state=0)
    features = make_pipeline(FunctionTransformer(thumbnails), components).fit(films)
    inputs = features.transform(films)
    models = {"age": Ridge(100)}
    for name in ("sex", "view", "effusion", "cardiomegaly"):
        models[name] = LogisticRegression(C=0.02, class_weight="balanced", max_iter=1000)
    return {name: make_pipeline(features, model.fit(inputs, table[name])) for name, model in models.items()}


def draw_edits(params, people, out):
    """The first films of different patients, each under five interventions, with their difference maps."""
    labels = people.to_dataframe()
    edits = {
        "the other sex": {"sex": np.where(labels.sex == "male", "female", "male")},
        "aged 80 if under 50, or else 25": {"age": np.where(labels.age < 50, 80, 25)},
        "the other view": {"view": np.where(labels.view == "AP", "PA", "AP")},
        "effusion reversed": {"effusion": 1 - labels.effusion.to_numpy()},
        "cardiomegaly reversed": {"cardiomegaly": 1 - labels.cardiomegaly.to_numpy()},
    }
    rows = {"real films": people}
    for caption, do in edits.items():
        others = [name for name in labels if name not in do]
        rows[caption] = cg.counterfactual(params, people, do, hold=others)
    cg.grid(rows, differences=True).save(out / "edits.png")
    print(f"In edits.png:\n{labels}")


def against_both_views(params, table, films):
    """Compares do(view=AP) with the real AP film of each patient who has both views."""
    first = table.reset_index(drop=True).drop_duplicates(["patient_id", "view"])
    rows = first.reset_index().pivot(index="patient_id", columns="view", values="index").dropna().astype(int)
    standing = films[rows.PA]
    people = cg.encode(params, standing, table.iloc[rows.PA], key=KEY)
    edited = np.float32(cg.counterfactual(params, people, {"view": "AP"}).images) - standing
    real = np.float32(films[rows.AP]) - standing
    return {
        "patients": len(rows),
        "correlation of the mean changes": np.corrcoef(edited.mean(0).ravel(), real.mean(0).ravel())[0, 1],
        "distance left to the patient's own film": np.abs(real - edited).mean() / np.abs(real).mean(),
    }


def study(params, table, films, out, features="facebook/dinov2-small"):
    is_training = (table.split == "train").to_numpy()
    predictors = fitted_predictors(table[is_training], films[is_training])
    held_out = table[~is_training].reset_index(drop=True)
    held_out_films = films[~is_training]
    people = cg.encode(params, held_out_films, held_out, key=KEY)
    draw_edits(params, people[held_out.drop_duplicates("patient_id").index[:SHOWN].to_numpy()], out)

    for name in ("sex", "view"):
        other = held_out[name].map(dict(zip(held_out[name].unique(), held_out[name].unique()[::-1], strict=True)))
        edits = cg.counterfactual(params, people, {name: other.to_numpy()})
        seen = np.mean(predictors[name].predict(edits.images) == other)
        accuracy = predictors[name].score(held_out_films, held_out[name])
        print(f"Edits of {name} are seen in {seen:.0%}, by a classifier that is right on {accuracy:.0%} of real films.")

    readers = {name: predictor.predict for name, predictor in predictors.items()}
    scores = cg.score_edits(params, held_out_films, held_out, predictors=readers, features=features)
    print(f"{scores.T.round(2)}\nUnedited: {scores.attrs['originals']}")
    scores.intervals.to_csv(out / "scores.csv")

    views = pd.DataFrame({"held out": against_both_views(params, held_out, held_out_films)})
    views["all"] = pd.Series(against_both_views(params, table, films))
    print(f"do(view=AP):\n{views.round(2)}")

    def effusion(films):
        return predictors["effusion"].predict_proba(films)[:, 1]

    for name in ("sex", "view"):
        audit = cg.audit(params, effusion, name, samples=people, paths=True)
        rates = cg.audit(params, effusion, name, samples=people, by=name, target="effusion").rates
        print(f"The classifier of effusion, by {name}:\n{audit.round(3).to_string()}\n{rates.round(2)}")
    return scores


def main(data, workdir):
    config = cg.get_config("chest")
    config.data.path = str(data)
    params = cg.train(config, workdir)  # it first says whether the data contradicts the graph
    study(params, *read(data), workdir / "figures")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--workdir", type=Path, default="runs/chest")
    main(**vars(parser.parse_args()))
