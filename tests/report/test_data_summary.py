import numpy as np

from causalgan_jax.data.dataset import Dataset
from causalgan_jax.graph import read_graph
from causalgan_jax.labels.kinds import Binary, Categorical, Continuous, Count
from causalgan_jax.report.data_summary import describe_data


def label_lines(columns):
    """The summary's line on each label, by its name."""
    graph = read_graph({label.name: [] for label in columns})
    labels = tuple(sorted(columns, key=lambda label: graph.names.index(label.name)))
    codes = np.float32([columns[label] for label in labels]).T
    lines = describe_data(graph, Dataset(labels, codes, None, "", {})).splitlines()
    return {line.split()[0]: line for line in lines if line.startswith("  ")}


def test_a_numbers_digits_follow_its_standard_deviation():
    lines = label_lines(
        {
            Count("salary", 55_000, 9000, 46_000, 64_000): [46_000, 64_000],
            Continuous("hired", 2020.5, 0.3, 2020, 2020.95): [2020, 2020.95],
        }
    )
    assert lines["salary"].endswith("mean 55000, standard deviation 9000, 46000 to 64000")
    assert lines["hired"].endswith("mean 2020.475, standard deviation 0.475, 2020 to 2020.95")


def test_words_come_largest_first_and_are_counted_where_the_line_ends():
    wards = tuple(f"General Hospital, ward {number:02}" for number in range(30))
    codes = np.array([*range(30), *[29] * 10])
    lines = label_lines({Categorical("ward", wards): codes, Categorical("digit", (0, 1, 2)): codes.clip(0, 2)})
    assert "  General Hospital, ward 29: 27.5%, " in lines["ward"] and lines["ward"].endswith(", and 27 more")
    assert lines["digit"].endswith("0: 2.5%, 1: 2.5%, 2: 95.0%")


def test_a_japanese_name_keeps_the_columns_straight():
    lines = label_lines({Binary("喫煙"): [0, 1, 1], Binary("drinks"): [0, 1, np.nan]})
    assert lines["喫煙"].startswith("  喫煙    binary") and lines["drinks"].startswith("  drinks  binary")
    assert lines["drinks"].endswith("not known in 1 row")
