import random

import pytest
from bs4 import BeautifulSoup

from course_lib.grading.classroom.typesetting import typeset_text
from course_lib.grading.classroom.written import read_questions
from course_lib.grading.problem_sets import list_solution_files


def parse_typeset(text):
    return BeautifulSoup(typeset_text(text), "html.parser")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (r"So $\alpha < 1$, and $2$.", ["α<1", "2"]),
        (r"$ x $ or $ a_i $ or \(b\)", ["x", "ai", "b"]),
        ("$$\nx^2\n$$ \\[y\\]", ["x2", "y"]),
        (r"\begin{aligned} a &= b \\ &= c \end{aligned}", ["a=b=c"]),
        (r"$\mathbb R$", ["ℝ"]),
        (r"It costs $5, and $n$ is large.", ["n"]),
        (r"$\text{<script>alert(1)</script>}$", ["<script>alert(1)</script>"]),
        (r"$\text{&#x3C;img&#x3E;&lt;}$", ["<img>&lt;"]),
    ],
)
def test_formulas_are_typeset(text, expected):
    page = parse_typeset(text)
    assert [formula.text for formula in page("math")] == expected
    assert not page.select("script, img")


@pytest.mark.parametrize(
    "text",
    [
        "<script>alert(1)</script> <b>&amp;</b>",
        "It costs $5 or $10.",
        "From $5-$10.",
        "5$ or 6$, 5 $ or 6 $.",
        "US$5 and 10$",
        "$a\n\nb$",
        r"$\href{javascript:alert(1)}{x}$",
        r"$\style{position:fixed}{x}$",
        r"$\class{box}{x}$",
        r"$\newcommand{\a}{\a\a}\a$",
        r"$\frac{1}{2$",
        r"$\frac{1}$",
        r"$x^$",
        r"$\left( x$",
        r"$\unknown x$",
        r"$x = 50% + y$",
        "$" + "{" * 450 + "x" + "}" * 449 + "$",
    ],
)
def test_everything_else_stays_text(text):
    page = parse_typeset(text)
    assert page.text == text and not page.find()


def test_code_and_escaped_dollars_are_not_formulas():
    assert typeset_text(r"`$x$ <b>` \$y\$") == "<code>$x$ &lt;b&gt;</code> $y$"


def test_random_input_yields_only_mathml():
    vocabulary = r"""$ $$ { } ^ _ < > " & ` x \text \href \style \color \verb \unicode \hbox \frac
        \operatorname \left \right \tag \mathbf <script> <img onerror=x> &#x3C; &lt;"""
    tokens, generator = vocabulary.split(), random.Random(0)
    for _ in range(500):
        text = "$" + "".join(generator.choices(tokens, k=generator.randint(1, 9))) + "$"
        for element in parse_typeset(text)():
            assert element.name == "code" or element.name.startswith("m"), text
            assert not {"href", "style", "class", "onerror"} & set(element.attrs), text


def test_every_formula_of_the_problem_sets_is_typeset():
    for source in list_solution_files().values():
        for question in read_questions(source).values():
            for text in (question.text, question.model_answer):
                assert "$" not in parse_typeset(text).text, source.name
