import numpy as np
import ot
import pytest
import torch
from scipy.spatial.distance import cdist
from support.geometry import make_clouds
from torch.testing import assert_close

from course_lib.geometry import plain_definitions, sinkhorn


def test_sinkhorn_matches_pot(each_path):
    costs, rows, columns = cdist(*make_clouds(13, 21)), np.linspace(1, 2, 13), np.linspace(3, 1, 21)
    rows, columns = rows / rows.sum(), columns / columns.sum()
    result = sinkhorn(costs, 0.05, rows, columns, tolerance=1e-10)
    expected = ot.sinkhorn(rows, columns, costs, 0.05, method="sinkhorn_log", stopThr=1e-12)
    np.testing.assert_allclose(result.plan, expected, atol=1e-9)
    assert result.cost == pytest.approx((expected * costs).sum()) and result.marginal_error < 1e-10


def test_tiny_epsilon_on_large_costs(each_path):
    costs = 3 + 0.1 * cdist(*make_clouds(20, 20))
    assert sinkhorn(np.float32(costs), 1e-3).cost == pytest.approx(ot.emd2([], [], costs), abs=2e-3)
    with pytest.warns(UserWarning, match="marginal error"):
        plan, *_, error = sinkhorn(np.float32(costs), 1e-3, iterations=2)
    assert error == pytest.approx(abs(plan.sum(axis=1) - 1 / 20).sum(), abs=1e-5)


def test_zero_mass_padding_changes_neither_values_nor_gradients(each_path):
    costs = torch.rand(1, 6, 8, dtype=torch.float64, requires_grad=True)
    rows, columns = [0.25] * 4 + [0] * 2, [0.125] * 4 + [0.5] + [0] * 3
    padded = sinkhorn(costs, 0.2, [rows], [columns], iterations=30, tolerance=None)
    unpadded = sinkhorn(costs[:, :4, :5], 0.2, None, columns[:5], iterations=30, tolerance=None)
    assert_close(padded.plan[:, :4, :5], unpadded.plan)
    assert_close(torch.autograd.grad(padded.cost, costs), torch.autograd.grad(unpadded.cost, costs))


def test_kernel_gradient_matches_the_reference_where_the_exponentials_underflow():
    costs = torch.rand(4, 5, dtype=torch.float64, requires_grad=True)
    result = sinkhorn(costs, 1e-3, iterations=3, tolerance=None).cost
    with plain_definitions():
        expected = sinkhorn(costs, 1e-3, iterations=3, tolerance=None).cost
    assert_close(torch.autograd.grad(result, costs), torch.autograd.grad(expected, costs))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((np.ones(3), 1), "non-empty"),
        (([[1, np.nan]], 1), r"costs\[0, 1\]"),
        ((np.ones((2, 2)), 0), "epsilon"),
        ((np.ones((2, 2)), 1, [1, 1]), "same total"),
        ((np.ones((2, 2)), 1, [2, -1]), "non-negative"),
    ],
)
def test_invalid_input_is_rejected(arguments, message):
    with pytest.raises(ValueError, match=message):
        sinkhorn(*arguments)
