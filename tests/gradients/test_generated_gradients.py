"""Random programs' gradients against central differences. `campaign.py` runs thousands."""

import pytest

from gradients.generator import generate
from gradients.kernel_writer import Function
from gradients.programs import Launch, Program, Statement, buffers_for
from gradients.slopes import SetAside, WrongGradient, check
from lanewise.gradients.adjoint import derivatives


@pytest.mark.parametrize("seed", range(1, 5))
def test_gradients_agree_with_central_differences(device, seed):
    assert check(generate(seed)).value


def of_one_statement(text):
    kernel = Function("kernel", (Statement(text),), 16, "guarded")
    launch = Launch("kernel", 1, {"x": "a[:n]", "out": "b[:n]"})
    return Program(0, 16, (kernel,), (launch,), ("a",), ("b",))


def test_a_rule_that_is_slightly_wrong_is_caught(monkeypatch):
    program = of_one_statement("out[i] = math.atan(u) * v")
    check(program)
    monkeypatch.setitem(derivatives._OF_ONE, "atan", lambda z, x: 1.0001 / (1 + x * x))
    with pytest.raises(WrongGradient):
        check(program)


@pytest.mark.parametrize("formula", ["abs(u - {here})", "u > {here}", "math.sin(1e9 * u)"])
def test_a_kink_a_jump_and_a_steep_curve_are_set_aside(formula):
    here = buffers_for(16, 0)["a"][0]
    with pytest.raises(SetAside):
        check(of_one_statement(f"out[i] = v + ({formula.format(here=here)})"))
