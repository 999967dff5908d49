import jax
import jax.numpy as jnp
import numpy as np
import pytest
from known_models import conditional_table, pgmpy_joint, random_dag, random_model

import causalgan_jax as cg
from causalgan_jax.controller.inference import elimination
from causalgan_jax.labels.kinds import Binary, Categorical

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning:pgmpy.*", "ignore::DeprecationWarning:pgmpy.*")

N = 40_000
COLLIDER = "A -> C, B -> C, C -> D"


@pytest.fixture(scope="module")
def collider():
    return random_model(COLLIDER, seed=3)


def frequencies(samples, names, shape):
    cells = np.ravel_multi_index([np.asarray(samples.labels[name]) for name in names], shape)
    return np.bincount(cells, minlength=np.prod(shape)).reshape(shape) / len(samples)


@pytest.mark.parametrize("seed", range(4))
def test_answers_and_samples_agree_with_pgmpy_on_random_dags(seed):
    model = random_model(random_dag(7, seed), seed, [Categorical("v3", (0, 1, 2))])
    a, b, c, d, e = map(str, np.random.default_rng(seed).permutation(model.graph.names)[:5])
    do = {c: 1}
    given = {d: 0, e: 1}
    truth = pgmpy_joint(model, [a, b], do, given)
    assert cg.probability(model, {a: 1, b: 0}, do, given) == pytest.approx(truth[1, 0], rel=1e-4)
    samples = cg.sample(model, do, given, n=N)
    assert all((samples.labels[name] == value).all() for name, value in (do | given).items())
    np.testing.assert_allclose(frequencies(samples, [a, b], truth.shape), truth, atol=0.01)


def test_seeing_a_collider_links_its_causes_and_setting_it_does_not(collider):
    truth = pgmpy_joint(collider, ["A"], {}, {"B": 1, "C": 1})[1]
    prior = conditional_table(collider, "A")[1, 0]
    assert abs(truth - prior) > 0.01
    assert cg.probability(collider, {"A": 1}, given={"B": 1, "C": 1}) == pytest.approx(truth, rel=1e-4)
    assert cg.probability(collider, {"A": 1}, {"C": 1}, {"B": 1}) == pytest.approx(prior, rel=1e-4)


def test_a_sparse_graph_over_forty_labels_is_exact():
    model = random_model({f"v{i}": [f"v{j}" for j in (i - 1, i - 3) if j >= 0] for i in range(40)})
    truth = pgmpy_joint(model, ["v30"], {}, {"v39": 1})[1]
    assert cg.probability(model, {"v30": 1}, given={"v39": 1}) == pytest.approx(truth, rel=1e-4)


def test_an_intractable_question_is_estimated_and_says_how_well(collider, monkeypatch):
    truth = pgmpy_joint(collider, ["A"], {}, {"D": 1})[1]
    monkeypatch.setattr(elimination, "MAX_CELLS", 1)
    with pytest.warns(cg.EstimateWarning) as caught:
        answers = [cg.probability(collider, {"A": 1}, given={"D": 1}, key=jax.random.key(i)) for i in range(12)]
    error = caught[0].message.standard_error
    assert 0.4 * error < np.sqrt(np.mean(np.square(np.array(answers) - truth))) < 2 * error
    assert cg.condition(collider, {"D": 1}, n=N).labels["A"].mean() == pytest.approx(truth, abs=0.012)


def test_evidence_too_rare_for_rejection_is_sampled_exactly(collider):
    params = jax.tree.map(np.copy, collider.controller_params)
    params["params"]["last"]["bias"][collider.graph.names.index("D")] = -25
    model = collider.replace(controller_params=params)
    assert cg.probability(model, {"D": 1}) < 1e-8
    samples = cg.condition(model, {"D": 1}, n=N)
    np.testing.assert_allclose(frequencies(samples, ["C"], (2,)), pgmpy_joint(model, ["C"], {}, {"D": 1}), atol=0.01)
    params["params"]["last"]["bias"][collider.graph.names.index("D")] = -500
    with pytest.raises(cg.QueryError, match="impossible"):
        cg.condition(model, {"D": 1})


def test_events_that_a_question_already_settles(collider):
    assert cg.probability(collider, {"D": 1}, do={"D": 1}) == 1
    assert cg.probability(collider, {"D": 0}, do={"D": 1}) == 0
    assert cg.probability(collider, {"D": 0}, given={"D": 1}) == 0
    with pytest.raises(cg.QueryError, match="D is set to one value and given as another"):
        cg.sample(collider, {"D": 1}, {"D": 0})


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m: cg.intervene(m, {"E": 1}), "Unknown label 'E'"),
        (lambda m: cg.intervene(m, {"A": 2}), "A cannot be 2"),
        (lambda m: cg.intervene(m, {"A": 0.5}), "A cannot be 0.5"),
        (lambda m: cg.intervene(m, {"A": 1, "a": 0}), "named twice"),
        (lambda m: cg.intervene(m, "A"), "give a dict"),
        (lambda m: cg.sample(m, n=0), "at least 1"),
        (lambda m: cg.sample(m, key=3), "JAX key"),
        (lambda m: cg.counterfactual(m, cg.sample(m), {"A": [0, 1]}), "one value, or 64"),
        (lambda m: cg.counterfactual(m, {"A": 1}, {}), "not samples"),
        (lambda m: cg.encode(m, np.zeros((1, 8, 8, 3), np.uint8)), "no encoder"),
    ],
)
def test_mistakes_are_named(collider, call, message):
    with pytest.raises(cg.QueryError, match=message):
        call(collider)


def test_words_go_in_and_come_out():
    kinds = [Binary("Sex", ("female", "male")), Categorical("Scanner Make", ("GE", "Philips", "Siemens"))]
    model = random_model("Sex -> Scanner Make", kinds=kinds)
    samples = cg.intervene(model, {"scanner_make": "ge"})
    assert set(samples.labels["scanner make"]) == {"GE"}
    assert set(samples.to_dataframe()["Sex"]) == {"female", "male"}
    assert set(cg.counterfactual(model, samples, {"sex": "Male"}).labels["Sex"]) == {"male"}


def test_samplers_work_under_jit_and_vmap(collider):
    key = jax.random.key(5)
    eager = cg.sample(collider, {"A": 1}, {"D": 0}, key=key)
    jitted = jax.jit(lambda params, key: cg.sample(params, {"A": 1}, {"D": 0}, key=key))(collider, key)
    np.testing.assert_array_equal(jitted.codes, eager.codes)
    both = jax.vmap(lambda value: cg.sample(collider, {"A": value}, {"D": 0}, key=key).labels)(jnp.arange(2))
    np.testing.assert_array_equal(both["C"][1], eager.labels["C"])
    assert not both["A"][0].any()
    chances = jax.jit(jax.vmap(lambda value: cg.probability(collider, {"D": 1}, {"C": value})))(jnp.arange(3))
    np.testing.assert_allclose(chances, [*conditional_table(collider, "D")[1], np.nan], rtol=1e-5)


def test_without_a_key_individuals_are_drawn_anew_and_jit_asks_for_one(collider, monkeypatch):
    monkeypatch.undo()
    person = cg.sample(collider, key=jax.random.key(0))
    np.testing.assert_array_equal(cg.sample(collider, key=jax.random.PRNGKey(0)).label_noise, person.label_noise)
    for draw in (
        lambda: cg.sample(collider).label_noise,
        lambda: cg.encode(collider, labels={"A": 1, "B": 0, "C": 1, "D": 1}).label_noise,
        lambda: cg.counterfactual(collider, person, {"A": {0: 0.5, 1: 0.5}}).codes,
    ):
        assert not np.array_equal(draw(), draw())
        with pytest.raises(cg.QueryError, match="pass key="):
            jax.jit(draw)()
    assert jax.jit(lambda people: cg.counterfactual(collider, people, {"A": 1}))(person).labels["A"].all()


def test_a_counterfactual_rate_is_the_same_one_person_at_a_time(collider):
    chances = conditional_table(collider, "D")[1]
    low, high = map(int, np.argsort(chances))
    row = {"A": 0, "B": 0, "C": low, "D": 0}
    flips = [cg.counterfactual(collider, cg.encode(collider, labels=row), {"C": high}).labels["D"] for _ in range(150)]
    assert 0 < np.mean(flips) == pytest.approx((chances[high] - chances[low]) / (1 - chances[low]), abs=0.1)


def test_another_models_samples_are_refused(collider, tmp_path):
    with pytest.raises(cg.QueryError, match="other weights"):
        cg.counterfactual(collider, cg.sample(random_model(COLLIDER, seed=4)), {"A": 1})
    cg.save(collider, tmp_path)
    assert cg.counterfactual(cg.load(tmp_path), cg.sample(collider), {"A": 1}).labels["A"].all()


def test_a_counterfactual_has_the_closed_form_of_a_threshold(collider):
    # With one noise for both worlds, P(D would be 1 had C been c | C = other, D = 0) = (p_c - p) / (1 - p).
    chances = conditional_table(collider, "D")[1]
    low, high = np.argsort(chances)
    samples = cg.condition(collider, {"C": low, "D": 0}, n=N)
    flipped = cg.counterfactual(collider, samples, {"C": high})
    expected = (chances[high] - chances[low]) / (1 - chances[low])
    assert expected > 0.05
    assert flipped.labels["D"].mean() == pytest.approx(expected, abs=0.01)
    np.testing.assert_array_equal(flipped.codes[:, :2], samples.codes[:, :2])
    np.testing.assert_array_equal(cg.counterfactual(collider, flipped, {"C": low}).codes, samples.codes)


def test_counterfactuals_of_everyone_are_an_intervention():
    model = random_model(random_dag(7, 0), 0, [Categorical("v3", (0, 1, 2))])
    first, *_, before_last, last = model.graph.names
    changed = cg.counterfactual(model, cg.sample(model, n=N), {first: 1})
    truth = pgmpy_joint(model, [before_last, last], {first: 1}, {})
    np.testing.assert_allclose(frequencies(changed, [before_last, last], truth.shape), truth, atol=0.01)


def test_an_earlier_intervention_stays_in_force(collider):
    assert cg.counterfactual(collider, cg.intervene(collider, {"D": 1}), {"C": 0}).labels["D"].all()
