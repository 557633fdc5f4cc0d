"""The causes that the feedback names, and the printed output that it shows."""

import json

import pytest

from course_lib.grading.comparison import TaskGrader, grade_answer
from course_lib.grading.feedback import Marks, Result
from course_lib.grading.outcomes import UNDEFINED, decode_outcome, encode_outcome
from course_lib.grading.problem_sets import find_problem
from course_lib.grading.running import run_case

CRITICAL_POINTS = "def critical_points(features):\n    "
RAISE = "raise NotImplementedError"
TNET = """\
class TNet(nn.Module):
    def __init__(self, k):
        super().__init__()
        {}
    def forward(self, features):
        {}
"""
FAST_EDGE_CONV = """\
def fast_edge_conv(features, neighbours, a, b, scale, shift):
    x, a, b, scale, shift = (tensor{} for tensor in (features, a, b, scale, shift))
    n, cloud = neighbours.numpy(), np.arange(len(x))[:, None, None]
    edges = {}
    return torch.as_tensor(edges * scale + shift).relu().amax(2)
"""
OWN = " + (x @ (b - a))[:, :, None]"


def grade_source(name, source):
    problem = find_problem(name)
    return grade_answer(problem, problem.load_answer(source))


@pytest.mark.parametrize(
    ("name", "source", "cause"),
    [
        ("critical_points", f"{CRITICAL_POINTS}x = features.argmax(0)\n    {RAISE}", "left over"),
        ("critical_points", f"{CRITICAL_POINTS}{RAISE}()\n    return features", "left over"),
        ("TNet", TNET.format(f"self.layer = nn.Linear(k, k); {RAISE}", RAISE), "left over"),
        ("TNet", TNET.format("self.layer = nn.Linear(k, k)", RAISE), "`TNet.forward`, which is"),
        ("TNet", TNET.format(RAISE, "return features"), "`TNet.__init__`, which is not written"),
        ("critical_points", f"def f(): {RAISE}\n{CRITICAL_POINTS}return f()", "`f`, which is"),
        ("knn", "def knn(points, k, queries): return [points, points[0]]", "list in place of a"),
        ("critical_points", f"{CRITICAL_POINTS}return helper(features)", "A restart clears"),
        ("chamfer_distance", "def chamfer_distance(a, b): return a.numpy()", "tracks gradients"),
    ],
)
def test_a_common_cause_is_named(name, source, cause):
    result = grade_source(name, source)
    assert cause in repr(result) and not result.is_blank and not result.passed


@pytest.mark.parametrize("rest", ["", "; return features.argmax(0)"])
def test_a_leftover_raise_is_named_without_the_source(rest):
    namespace = {}
    exec(CRITICAL_POINTS + RAISE + rest, namespace)
    result = grade_answer(find_problem("critical_points"), namespace["critical_points"])
    assert (result.is_blank, "left over" in result.hint) == (not rest, bool(rest))


@pytest.mark.parametrize(
    ("name", "body"),
    [
        ("critical_points", "x.long().mean()"),  # torch raises NotImplementedError
        ("masked_pool", "x @ x"),  # a RuntimeError
        ("is_metric", "(x == x.T).all()"),
        ("euler_characteristic", "len(x.unique()) - 2 * len(x) + (len(x) > 9)"),
    ],
)
def test_a_coincidence_names_no_cause(name, body):
    result = grade_source(name, f"def {name}(x, *_): return {body}")
    assert not result.passed and not result.is_blank and not result.hint


@pytest.mark.parametrize("conversion", ["", ".double()", ".numpy()", ".double().numpy()"])
@pytest.mark.parametrize(
    ("edges", "is_right"),
    [
        ("(x @ a)[cloud, n]" + OWN, True),
        ("(x[..., None] * a).sum(2)[cloud, n]" + OWN, True),
        ("(x @ a)[cloud, n] + (x @ b - (x @ a + x @ a) / 2)[:, :, None]", True),
        ("x[cloud, n] @ a" + OWN, False),
        ("((x[cloud, n] - x[:, :, None])[..., None] * a).sum(3) + (x @ b)[:, :, None]", False),
    ],
)
def test_only_a_product_on_the_edges_is_reported_as_one(edges, is_right, conversion):
    result = grade_source("fast_edge_conv", FAST_EDGE_CONV.format(conversion, edges))
    assert (result.passed, "every edge" in result.hint) == (is_right, not is_right)


def test_an_identity_that_tracks_gradients_is_no_unregistered_layer():
    source = find_problem("TNet").solution_source
    assert grade_source("TNet", source.replace("device=features.device", "requires_grad=True"))
    source = source.replace("        self.entries =", "        self.all = [self.shared]\n&")
    source = source.replace("&", "        del self.shared\n        self.entries =")
    result = grade_source("TNet", source.replace("self.shared(", "self.all[0]("))
    assert result.fault.what.startswith("every layer is registered")


@pytest.mark.parametrize("ending", ["return features", "return 1 / 0"])
def test_printed_output_is_bounded_escaped_and_crosses_the_sandbox(ending, capsys):
    lines = ["print('<b>first', len(features), '\\x1b')", "print('x' * 10**6, 'last')", ending]
    problem = find_problem("critical_points")
    answer, task_grader = (
        problem.load_answer(CRITICAL_POINTS + "; ".join(lines)),
        TaskGrader(problem),
    )
    encoded = json.dumps(
        [encode_outcome(run_case(problem.task, answer, c)) for c in task_grader.cases]
    )
    result = task_grader.grade_outcomes(list(map(decode_outcome, json.loads(encoded))))
    assert repr(result) == repr(grade_answer(problem, answer)) and not capsys.readouterr().out
    assert "<b>first 4 \ufffd" in repr(result) and repr(result).endswith("x last")
    assert "&lt;b&gt;first 4" in result._repr_html_() and len(repr(result)) < 3000


def test_the_total_names_a_restart():
    missing = Result(find_problem("knn").task, [], UNDEFINED)
    failing = grade_source("critical_points", f"{CRITICAL_POINTS}return helper(features)")
    text = repr(Marks([missing, failing, failing], detailed=False))
    assert "knn: not defined; after a restart" in text and text.count("A restart clears") == 1
