"""Grading of mathematics: notations that are equivalent, and near misses that are not."""

import pytest

from antmoot.answers import is_correct, read_answer
from antmoot.core.question import Question

MATRIX = r"\begin{pmatrix}2&4\\6&8\end{pmatrix}"


async def grade_reply(reply, gold, text="What is it?"):
    question = Question(text, kind="math")
    answer = await read_answer(reply, question)
    return await is_correct(answer and answer.text, gold, question)


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        (r"S = \sum_{k=1}^{n} k^2", r"\sum_{j=1}^n j^2", True),
        (r"S = \sum_{k=1}^{n} k^2", r"S = \sum_{k=2}^{n} k^2", False),
        (r"P = \prod_{i=1}^{n} (i+1)", r"P = \prod_{i=1}^{n} i", False),
        (r"T = \sum_{k=0}^{n} a_k", r"\sum_{k=0}^n a_{k}", True),
        (r"T = \sum_{k=0}^{n} a_k", r"T = \sum_{k=1}^{n+1} a_k", False),
        (r"\lim_{h \to 0} f(h)", r"\lim_{h \to 1} f(h)", False),
        (r"1 < t \le 4", "(1, 4]", True),
        (r"4 \ge t > 1", "(1, 4]", True),
        (r"1 < t \le 4", "[1, 4]", False),
        (r"x > 1 \text{ and } x \le 4", "(1, 4]", True),
        (r"x > 1 \text{ or } x \le 4", "(1, 4]", False),
        (r"x \le -1, x \ge \sqrt{2}", r"(-\infty, -1] \cup [\sqrt2, \infty)", True),
        (r"x < 0 \text{ or } x = 3", r"(-\infty, 0) \cup \{3\}", True),
        (r"x \ne 2", r"\mathbb{R} \setminus \{2\}", True),
        (r"x \ne 2", r"(-\infty, 2) \cup (2, \infty)", True),
        (r"x \ne 2", "2", False),
        (r"-\infty < x < 3", "x < 3", True),
        (r"\{t \in \mathbb{R} : t \ge 0\}", r"[0, \infty)", True),
        (r"\{t \in \mathbb{Z} : t \ge 0\}", r"[0, \infty)", False),
        (r"x^2 \le 9", "[-3, 3]", False),
        ("x > 2", "y > 2", False),
        ("x > 2", "2", False),
        ("3x - 2y = 6", r"y = \frac{3}{2}x - 3", True),
        ("x = 2y + 1", r"y = \frac{x-1}{2}", True),
        ("x = 2y + 1", "y = 2x + 1", False),
        ("3x - 2y = 6", "3x + 2y = 6", False),
        ("2x = 8", "x = 4", False),
        ("f(x) = 2x", "y = 2x", True),
        ("y = 2, x = 5", "(5, 2)", True),
        ("x = 2, y = 5", "(5, 2)", False),
        ("(v, u) = (4, 1)", "u = 4, v = 1", False),
        ("a = 5, b = 2", "2, 5", False),
        ("AB=4,CD=5", "5", False),
        ("x_1 = 5, x_2 = 2", "2, 5", True),
        ("x = 1, y = 2; x = 3, y = 4", "(3, 4), (1, 2)", True),
        ("x = 1, y = 2; x = 3, y = 4", "x = 1, y = 4; x = 3, y = 2", False),
        (r"\left[\begin{array}{rr}2&4\\6&8\end{array}\right]", MATRIX, True),
        (r"2\begin{bmatrix}1&2\\3&4\end{bmatrix}", MATRIX, True),
        (r"\begin{pmatrix}2&6\\4&8\end{pmatrix}", MATRIX, False),
        (r"\left|\begin{array}{rr}2&4\\6&8\end{array}\right|", MATRIX, False),
        ("{3, 1}", r"\{1, 3\}", True),
        ("{3, 1}", "(3, 1)", False),
        ("1, 1, 2", "1, 2", False),
        (r"2\sqrt3\text{ cm}", r"\sqrt{12}", True),
        (r"2\sqrt3\text{ cm}", r"\sqrt{12}\text{ km}", False),
        (r"4\pi \text{ cm}^2", r"4\pi \text{ square centimeters}", True),
        (r"4\pi \text{ cm}^2", r"4\pi \text{ cm}", False),
        ("|xy|", "xy", False),
        (r"\ln(u^4)", r"4\ln u", False),
        ("V_1:V_2 = 3:4", "3:4", True),
        ("3:4", "4:3", False),
        (r"\\left(\\frac{1}{5}, 2\\right)", "(0.2, 2)", True),
    ],
)
async def test_is_correct_compares_notations_symmetrically(first, second, expected):
    assert await grade_reply(f"Answer: ${first}$", second) is expected
    assert await grade_reply(f"Answer: ${second}$", first) is expected


@pytest.mark.parametrize(
    ("question", "reply", "gold", "expected"),
    [
        ("Let $s, t > 0$. Simplify.", r"\boxed{\sqrt{s}\sqrt{t}}", r"\sqrt{st}", True),
        (r"Let \(s\) and \(t\) be positive. Simplify.", r"\boxed{\ln(st)}", r"\ln s + \ln t", True),
        ("Let $0 < s$. Simplify.", r"\boxed{\sqrt{s^2}}", "s", True),
        ("Let $s + t > 0$. Simplify.", r"\boxed{|t|}", "t", False),
        ("Let $s > 0$. Simplify.", r"\boxed{|t|}", "t", False),
        ("Find $(q, p)$.", r"\boxed{p = 1, q = 2}", "(2, 1)", True),
        ("Find the vertical asymptote.", r"\boxed{y = 3}", "x = 3", False),
        ("Find the vertical asymptote.", r"\boxed{x = 3}", "3", True),
    ],
)
async def test_is_correct_uses_facts_of_the_question(question, reply, gold, expected):
    assert await grade_reply(reply, gold, question) is expected


@pytest.mark.parametrize(
    ("reply", "gold"),
    [
        (r"\[ \boxed{1} \qquad \textrm{or} \qquad \boxed{4} \]", "4, 1"),
        (r"$\boxed{1}$ und $\boxed{4}$", "4, 1"),
        (r"\(x = \boxed{4}\) and \(y = \boxed{4}\)", "(4, 4)"),
        (r"$\boxed{1\frac12}$ or $\boxed{\frac32}$", "1.5"),
        ("\\[\\boxed{1}\\]\n\n\\[\\boxed{4}\\]", "4"),
        (r"I had $\boxed{1}$, but it is $\boxed{4}$.", "4"),
        (r"Dividing by 2 gives \(t \leq -4\).", r"t \le -4"),
        ("So $x < -2$ or $x > 2$.", r"(-\infty, -2) \cup (2, \infty)"),
        ("Therefore 1 < x <= 4 holds.", "(1, 4]"),
        ("The minimum is $4$ for $x > 0$, and so we get 4.", "4"),
        ("Since $x > 0$, the root is $3$.", "3"),
    ],
)
async def test_read_answer_reads_the_whole_conclusion(reply, gold):
    assert await grade_reply(reply, gold)
