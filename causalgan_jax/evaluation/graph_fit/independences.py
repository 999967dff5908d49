"""Tests of the conditional independences that a graph implies.

Given its parents, a label should be independent of every other label before it. With hidden causes, its
`Graph.screens` take the place of its parents.
"""

from typing import NamedTuple

import numpy as np

from causalgan_jax.evaluation.graph_fit.cells import CodeTable
from causalgan_jax.evaluation.graph_fit.contingency import g_test
from causalgan_jax.evaluation.graph_fit.strata import Strata, stratify
from causalgan_jax.graph.dag import Graph
from causalgan_jax.labels.kinds import Label

FALSE_ALARM = 0.001  # the family-wise error rate
CONFIRMATION = 0.01  # the p-value that a dependence must keep in narrower bins
MIN_BITS = 0.001  # a weaker dependence is not reported
MIN_BITS_IN_BINS = 0.01  # given a continuous label, whose bins always leave a trace of dependence
MAX_TESTS = 1600


class Dependence(NamedTuple):
    first: str
    second: str
    given: list[str]
    bits: float  # the conditional mutual information, less its bias under independence


class IndependenceCheck(NamedTuple):
    claims: int
    tested: int
    untestable: int  # too few rows have equal parents
    contradicted: list[Dependence]  # the strongest first


def check_independences(graph: Graph, labels: tuple[Label, ...], codes: CodeTable) -> IndependenceCheck:
    codes = np.asfortranarray(codes)
    random = np.random.default_rng(0)
    non_parents = [sorted(set(range(index)) - set(screen)) for index, screen in enumerate(graph.screens)]
    claims = sum(map(len, non_parents))
    tests_per_label = max(MAX_TESTS // len(labels), 1)
    tested = 0
    untestable = 0
    contradicted = []
    for index, (others, parents) in enumerate(zip(non_parents, graph.screens, strict=True)):
        if not others:
            continue
        strata = stratify(labels, codes, parents)
        if not len(strata.rows):
            untestable += len(others)
            continue
        min_bits = MIN_BITS if strata.narrower is None else MIN_BITS_IN_BINS
        classes = strata.classes(labels[index], codes[:, index])
        for other in _likeliest_dependent(strata, codes, index, others, tests_per_label):
            tested += 1
            other_classes = strata.classes(labels[other], codes[:, other])
            excess, p_value = g_test(classes, other_classes, strata.numbers, random)
            # Rows that could not be compared count as showing no dependence.
            bits = float(excess / (2 * len(codes) * np.log(2)))
            if p_value * claims >= FALSE_ALARM or bits < min_bits:
                continue
            if strata.narrower is not None:
                # A dependence that comes from the width of the bins fades in narrower ones.
                if g_test(classes, other_classes, strata.narrower, random).p_value >= CONFIRMATION:
                    continue
                # Two functions of the parents satisfy the claim, yet move together in bins of any width.
                if strata.determines(codes[:, index]) and strata.determines(codes[:, other]):
                    continue
            given = [graph.names[parent] for parent in parents]
            contradicted.append(Dependence(graph.names[other], graph.names[index], given, bits))
    contradicted.sort(key=lambda dependence: -dependence.bits)
    return IndependenceCheck(claims, tested, untestable, contradicted)


def _likeliest_dependent(strata: Strata, codes: CodeTable, index: int, others: list[int], count: int) -> list[int]:
    """In a large graph, the labels that correlate most with what the parents leave unexplained."""
    if len(others) <= count:
        return others
    residual = np.zeros(len(codes), codes.dtype)
    residual[strata.rows] = strata.residual(codes[strata.rows, index])
    earlier = codes[:, :index]
    std = np.maximum(earlier[:2000].std(0), 1e-6)  # a rough one is enough for a ranking
    strength = np.abs(np.einsum("n,nl->l", residual, earlier)) / std
    return sorted(others, key=lambda other: -strength[other])[:count]
