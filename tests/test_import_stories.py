"""A case tells what its script told. Each expected value is worked out by hand."""

from textwrap import dedent

import numpy as np
import opdiff
import pytest
from helpers import NEW, TORCH, cli
from opdiff.backends.targets import parse_target
from opdiff.importing import CASE_LIMIT, import_script, notes

slow = pytest.mark.releases  # it imports a second framework, exports or compiles
TO_OPENVINO = "import openvino as ov\nF32 = {'INFERENCE_PRECISION_HINT': 'f32'}\n"


@pytest.fixture
def imported(tmp_path):
    def run(script, opening=""):
        (tmp_path / "script.py").write_text(opening + dedent(script))
        return import_script(tmp_path / "script.py", [parse_target(TORCH), parse_target(NEW)])

    return run


@pytest.fixture
def checked(tmp_path):
    """Checks the case as it is read back, on the targets that the import suggests."""

    def run(found):
        found.save(tmp_path / "case.toml")
        return opdiff.check(tmp_path / "case.toml", found.targets)

    return run


def values(found):
    return [opdiff.run(found.case, each)["out"].ravel().tolist() for each in found.targets]


def facts(found, kind):
    return [each for each in found.facts if isinstance(each, kind)]


# Every comparison counts


def test_each_pass_of_a_loop_is_a_case_and_the_one_that_differs_comes_first(tmp_path):
    (tmp_path / "a.py").write_text(
        "x = torch.tensor([-5.0, 5.0])\nfor divisor in 5, 3, 1:\n"
        "    assert torch.equal(torch.fmod(x, divisor), torch.remainder(x, divisor))\n"
    )
    done = cli("import", "a.py", "-t", TORCH, cwd=tmp_path)
    calls = [opdiff.load(tmp_path / name).calls["torch.first"] for name in ("a.toml", "a-2.toml", "a-3.toml")]
    assert calls == ["torch.fmod(x, 3)", "torch.fmod(x, 5)", "torch.fmod(x, 1)"]
    assert done.stdout.index("differ") < done.stdout.index("Wrote a.toml") < done.stdout.index("agree")


def test_a_further_case_replaces_no_file_of_the_users(imported, tmp_path):
    found = imported("x = torch.ones(2)\nfor n in 1, 2:\n    print(x * n - x.mul(n))\n")
    (tmp_path / "case-2.toml").write_text("mine")
    with pytest.raises(opdiff.InputError, match=r"case-2\.toml"):
        found.save(tmp_path / "case.toml")
    assert (tmp_path / "case-2.toml").read_text() == "mine"


def test_past_the_limit_the_comparison_that_differs_is_still_kept(imported):
    found = imported("""
        x = torch.tensor([20.0])
        for top in range(40, 18, -1):
            print((x.clamp(max=top) - x * 1).abs().max())
    """)
    assert (values(found), len(found.others)) == ([[19], [20]], CASE_LIMIT - 1)
    assert facts(found, notes.TooManyComparisons) == [notes.TooManyComparisons(22 - CASE_LIMIT, 0)]


def test_a_summary_that_is_compared_too_has_a_case_of_its_own(imported):
    found = imported("""
        x = torch.tensor([1.0, 3.0])
        a, b = x * 2, x + x
        assert torch.equal(a, b)
        assert torch.equal(a.mean(), b.sum())
    """)
    assert (values(found), values(found.others[0])) == ([[4], [8]], [[2, 6], [2, 6]])


@pytest.mark.parametrize(
    ("control", "finding"),
    [
        ("print(torch.equal(a[1:], b[1:]))", "print(a)\nprint(b)"),
        ("print((a[1:] - b[1:]).abs().max())", "print(a, b)"),
        ("assert torch.equal(a[1:], b[1:])", "print((a - b).abs().max())"),
        ("np.testing.assert_allclose(a, [-2, 2])", "print(a, b)"),
    ],
)
def test_a_control_that_agrees_hides_no_difference_in_one_framework(imported, control, finding):
    found = imported(f"x = torch.tensor([-5.0, 5.0])\na, b = x.fmod(3), x % 3\n{control}\n{finding}")
    assert (values(found), len(found.others)) == ([[-2, 2], [1, 2]], 1)


@pytest.mark.parametrize("clearing", ["x.grad.zero_()", "x.grad = None"])
def test_outputs_that_agree_hide_no_printed_gradients(imported, checked, clearing):
    found = imported(f"""
        x = torch.tensor([0.0, 4.0], requires_grad=True)
        a = torch.where(x > 0, x.sqrt(), 0)
        a.sum().backward()
        first = x.grad.clone()
        {clearing}
        b = torch.where(x > 0, x, 0).sqrt()
        b.sum().backward()
        print(torch.equal(a, b))
        print(first, x.grad)
    """)
    assert (found.facts[0].differs, found.case.grad, checked(found).verdict) == (True, ("x",), "diverge")


def test_summaries_and_parts_of_what_is_compared_are_not_held_against_each_other(imported):
    found = imported("""
        x = torch.tensor([1.0, 3.0])
        p, q = x * 2, x * 3
        a, b = p + q, x * 5
        print(p, q, b.min(), b.max())
        assert torch.equal(a, b)
    """)
    assert (values(found), found.others) == ([[5, 15]] * 2, [])


def test_the_passes_of_a_loop_are_told_apart(imported):
    found = imported("x = torch.tensor([3.0])\nfor n in 4, 2:\n    print(x.clamp(max=n) - x * 1)")
    titles = [each.case.title for each in (found, *found.others)]
    assert titles == [f"script.py, line 3, comparison {n}" for n in (2, 1)]


def test_a_gradient_that_is_printed_and_compared_is_listed_once(imported):
    found = imported("""
        a, b = (torch.tensor([1.0, 3.0], requires_grad=True) for _ in range(2))
        (a * 2).sum().backward()
        (b + b).sum().backward()
        print(a.grad, b.grad)
        assert torch.equal(a.grad, b.grad)
    """)
    assert (len(found.facts[0].first), found.others) == (1, [])


# Ordinary scripts


@pytest.mark.parametrize(
    "script",
    [
        """
        import unittest
        class Remainders(unittest.TestCase):
            def setUp(self):
                self.x = torch.tensor([-5.0, 5.0])
            def test_both(self):
                self.assertTrue(self.x.is_cuda)
                with self.subTest(divisor=3):
                    self.assertTrue(torch.allclose(self.x.fmod(3), self.x.remainder(3)))
        if __name__ == "__main__":
            unittest.main()
        """,
        """
        import pytest
        @pytest.fixture
        def x():
            return torch.tensor([-5.0, 5.0])
        @pytest.mark.parametrize("divisor", [1, 3])
        def test_both(x, divisor):
            np.testing.assert_allclose(x.fmod(divisor), x.remainder(divisor))
        """,
        """
        x = torch.tensor([-5.0, 5.0])
        ways = {"truncated": torch.fmod, "floored": lambda a, b: a % b}
        results = {name: way(x, 3) for name, way in ways.items()}
        for name, y in results.items():
            print(f"{name:>10}: {y.tolist()}")
        """,
        """
        import matplotlib.pyplot as plt
        class Trial:
            def __init__(self, data):
                self.x = torch.tensor(data)
            def gap(self, divisor):
                return float((self.x.fmod(divisor) - self.x % divisor).abs().max())
        @torch.no_grad()
        def main():
            gap = Trial([-5.0, 5.0]).gap(3)
            plt.plot([gap])
            if gap > 1e-6:
                raise RuntimeError("mismatch")
        main()
        """,
        """
        x = torch.tensor([-2.5, 2.5])
        y = x
        x = x * 2
        y = y + y
        x = x.fmod(3)
        y %= 3
        torch.testing.assert_close(x, y)
        """,
        """
        def by_hand(x, divisor):
            y = x.clone()
            for at in range(len(y)):
                while y[at] < 0:
                    y[at] += divisor
                while y[at] >= divisor:
                    y[at] -= divisor
            return y
        x = torch.tensor([-5.0, 5.0])
        print(np.allclose(x.fmod(3).numpy(), by_hand(x, 3).numpy()))
        """,
    ],
    ids=["unittest", "pytest", "a dictionary", "a class", "assigned twice", "a function with loops"],
)
def test_an_ordinary_script_gives_its_two_results(imported, script):
    assert values(imported(script)) == [[-2, 2], [1, 2]]


def test_a_function_that_reads_a_variable_gets_the_value_of_each_call(imported):
    found = imported("""
        class Scaled(torch.nn.Module):
            def forward(self, x):
                return x * factor
        net, x = Scaled(), torch.tensor([1.0, 2.0])
        factor = 2
        a = net(x)
        factor = 5
        print(torch.equal(a, net(x)))
    """)
    assert values(found) == [[2, 4], [5, 10]]


def test_training_stays_in_the_call_and_the_first_weights_are_inputs(imported):
    found = imported("""
        def trained(momentum):
            net = torch.nn.Linear(1, 1, bias=False)
            torch.nn.init.constant_(net.weight, 2.0)
            optimizer = torch.optim.SGD(net.parameters(), lr=0.25, momentum=momentum)
            for _ in range(2):
                optimizer.zero_grad()
                net(torch.ones(1)).sum().backward()
                optimizer.step()
            return net.weight.detach()
        assert torch.equal(trained(0), trained(0.5))
    """)
    assert values(found) == [[1.5], [1.375]]  # steps of 1 and 1, against 1 and 1.5


def test_one_result_is_a_case_for_history(imported, tmp_path):
    found = imported(
        "v = torch.tensor([-2.0, 3.0], requires_grad=True)\nv.relu().sum().backward()\nprint(v.grad)"
    )
    assert (found.case.calls, found.case.grad) == ({"torch": "v.relu()"}, ("v",))
    assert found.command(tmp_path / "a.toml").startswith("opdiff history ")


def test_a_side_that_raises_inside_try_is_a_result(imported, checked):
    found = imported("""
        def doubled(v):
            return paddle.to_tensor(v.tolist()) * 2
        v = paddle.to_tensor([1.0, 4.0])
        print(doubled(v))
        try:
            got = paddle.jit.to_static(doubled, full_graph=True)(v)
            print(got)
        except Exception as error:
            print("raised", type(error))
    """)
    assert found.targets == [NEW, f"{NEW}:static"]
    assert [run.outcome.status for run in checked(found).runs] == ["ok", "error"]


def test_an_input_keeps_its_order_in_memory(imported):
    found = imported("""
        x = torch.arange(6.0).reshape(2, 3).t().requires_grad_()
        print(x.as_strided([2], [1]) - x.contiguous().as_strided([2], [1]).abs())
    """)
    assert values(found) == [[0, 1], [0, 3]]


def test_a_failure_that_nothing_is_held_against_is_only_noted(imported):
    found = imported("x = torch.ones(2)\ntorch.linalg.inv(x)\nassert torch.equal(x * 2, x + x)")
    assert (values(found), found.others, facts(found, notes.FailsAside)[0].line) == ([[2, 2]] * 2, [], 2)


def test_an_assert_that_fails_about_something_else_is_noted(imported):
    found = imported("x = torch.ones(2)\nassert x.dim() == 2\nassert torch.equal(x * 2, x + x)")
    assert facts(found, notes.AssertsOtherwise) == [notes.AssertsOtherwise(2)]


def test_a_backward_pass_is_a_result_though_nothing_is_printed(imported):
    found = imported("v = torch.ones(2, requires_grad=True)\nprint(v.t().shape)\nv.exp().sum().backward()")
    assert (found.case.calls, found.case.grad) == ({"torch": "v.exp()"}, ("v",))


def test_a_console_that_takes_turns_with_numpy_is_paired_in_turns(imported):
    rows = [
        f">>> np.float32({n}) + 1\n>>> torch.tensor({n}.0) + 1\n>>> torch.tensor({n}.0) * 2\n" for n in (1, 5)
    ]
    found = imported("".join(rows))
    assert [values(each) for each in (found, *found.others)] == [[[6], [10]], *[[[2], [2]]] * 2, [[6], [6]]]


def test_a_script_that_only_casts_compares_its_casts(imported):
    found = imported(
        "x = np.array([257.0])\nprint(torch.tensor(x).bfloat16().half(), torch.tensor(x).half())"
    )
    assert values(found) == [[256], [257]]  # a bfloat16 has 8 digits


def test_an_augmented_assignment_shows_through_another_name_only_if_it_works_in_place(imported):
    found = imported("""
        for make in paddle.to_tensor, np.float32:
            a = b = make([1.0])
            a += 1
            print(b)
    """)
    assert values(found) == [[2], [1]]


def test_a_long_loop_that_fills_a_tensor_gives_an_input(imported):
    found = imported("""
        x = torch.zeros(50)
        for at in range(50):
            x[at] = at
        print(x.flip(0))
    """)
    assert (found.case.calls, found.case.inputs["x"].tolist()) == ({"torch": "x.flip(0)"}, [*range(50)])


# The outcome is the script's


def test_numpy_is_a_peer(imported, checked):
    found = imported(
        "x = np.float32([1, 3])\nnp.testing.assert_allclose(torch.tensor(x).var().numpy(), x.var())"
    )
    result = checked(found)
    assert (values(found), result.verdict, result.at_fault) == ([[1], [2]], "diverge", ())


def test_constants_are_a_peer_too(imported, checked):
    found = imported("np.testing.assert_allclose(torch.tensor([0.5, 1.5]).round().numpy(), [1, 2])")
    result = checked(found)
    assert (values(found), result.verdict, result.at_fault) == ([[1, 2], [0, 2]], "diverge", ())


def test_a_printed_axis_of_size_1_that_comes_from_the_input_is_evened_out(imported, checked):
    found = imported("print(torch.fmod(torch.tensor([-5.0]), 3))\nprint(np.remainder(-5.0, 3))")
    assert [opdiff.run(found.case, each)["out"].shape for each in found.targets] == [(), ()]
    assert (values(found), facts(found, notes.Recast)) == ([[1], [-2]], [notes.Recast(True, True)])


@pytest.mark.parametrize("peer", ["print(-5.0 % 3)", "print(f'{-5 % 3}')", "-5.0 % 3"])
def test_a_plain_python_peer_is_said_to_be_left_out(imported, peer):
    found = imported(f"print(torch.tensor([-5]).fmod(3).item())\n{peer}")
    assert facts(found, notes.PlainNumbersLeftOut) == [notes.PlainNumbersLeftOut((2,))]


def test_a_comparison_that_fails_by_one_digit_is_not_said_to_agree(imported):
    found = imported("x = torch.tensor([1.0])\nassert torch.equal(x * 1, x + 2**-23)")
    assert (found.facts[0].stricter, "agree" in " ".join(found.notes)) == ("tolerance", False)


def test_two_orders_of_a_sum_differ_by_rounding(imported, checked):
    found = imported(
        "m = torch.rand(8, 3000)\nassert torch.equal(m.sum(1), m[:, :900].sum(1) + m[:, 900:].sum(1))"
    )
    assert (checked(found).exit_code, found.case.frameworks) == (0, ["torch"])


@pytest.mark.parametrize(
    ("comparison", "verdict"),
    [
        ("assert torch.allclose(x * 1.001, x.abs(), atol=0.01)", "agree"),
        ("assert (x * 1.001 - x.abs()).abs().max() < 0.01", "agree"),
        ("assert (x * 1.001 - x.abs()).abs().max() < 0.0001", "diverge"),
        ("import pytest\nassert (x * 1.001).tolist() == pytest.approx(x.abs().tolist(), rel=0.01)", "agree"),
        ("a, b = x.repeat(2), x.repeat(3)\nassert a.shape == b.shape", "diverge"),
        ("np.testing.assert_allclose(x * 1e-12, x * 2e-12)", "diverge"),
        ("np.testing.assert_allclose(x.double().exp(), x.exp(), rtol=1e-6)", "agree"),
        ("torch.testing.assert_close(x.double().exp(), x.exp())", "diverge"),
        ("assert torch.allclose(x.sum(), x.sum(0, keepdim=True))", "agree"),
        ("torch.testing.assert_close(x.sum(), x.sum(0, keepdim=True))", "diverge"),
    ],
)
def test_the_case_comes_out_as_the_scripts_own_test_did(imported, checked, comparison, verdict):
    assert checked(imported(f"x = torch.tensor([1.0, 2.0])\n{comparison}")).verdict == verdict


@pytest.mark.parametrize(
    ("first", "second", "gradients"),
    [
        ("sum().backward()", "mean().backward()", [[2, 6], [1, 3]]),
        ("backward(torch.ones(2))", "backward(torch.tensor([1.0, 2]))", [[2, 6], [2, 12]]),
    ],
)
def test_a_backward_pass_that_is_the_difference_stays_in_the_call(imported, first, second, gradients):
    found = imported(f"""
        a, b = (torch.tensor([1.0, 3.0], requires_grad=True) for _ in range(2))
        (a * a).{first}
        (b * b).{second}
        assert torch.equal(a.grad, b.grad)
    """)
    assert (found.case.grad, values(found)) == ((), gradients)
    assert [each.kept for each in facts(found, notes.MoreLiteral)] == ["backward"]


def test_outputs_that_the_script_does_not_compare_are_not_compared(imported, checked):
    found = imported("""
        a, b = (torch.tensor([1.0, 3.0], requires_grad=True) for _ in range(2))
        (a * 2).sum().backward()
        (b * 2 + 7).sum().backward()
        print(a.grad, b.grad)
    """)
    assert (values(found), checked(found).exit_code) == ([[2, 2], [2, 2]], 0)


@slow
def test_gradients_of_a_number_and_of_one_element_agree(imported, checked):
    found = imported("""
        a = torch.tensor(3.0, requires_grad=True)
        (a * a).backward()
        print(a.grad)
        b = paddle.to_tensor([3.0], stop_gradient=False)
        (b * b).backward()
        print(b.grad)
    """)
    assert (values(found), checked(found).exit_code) == ([[6], [6]], 0)


@slow
def test_a_loop_over_two_frameworks_optimizers_gives_a_case_for_each_pair(imported):
    found = imported("""
        start = np.float32([1, -2])
        pairs = [(torch.optim.SGD, paddle.optimizer.SGD), (torch.optim.Adam, paddle.optimizer.Adam)]
        for one, other in pairs:
            t, p = torch.tensor(start, requires_grad=True), paddle.to_tensor(start, stop_gradient=False)
            for optimizer, x in (one([t], lr=0.25), t), (other(0.25, parameters=[p]), p):
                (x * x).sum().backward()
                optimizer.step()
            np.testing.assert_allclose(t.detach().numpy(), p.numpy(), rtol=1e-5)
    """)
    # SGD moves by a quarter of 2x. Adam's first step is its rate, against the gradient's sign.
    expected = [[[0.5, -1]] * 2, [[0.75, -1.75]] * 2]
    np.testing.assert_allclose([values(found), *map(values, found.others)], expected, 1e-5)


@slow
def test_layers_are_named_by_their_own_classes(imported, checked):
    found = imported("""
        import paddle.nn as layers
        x, zero = np.float32([4]), np.float32([0])
        print(torch.nn.SmoothL1Loss(beta=2.0)(torch.tensor(x), torch.tensor(zero)))
        print(layers.SmoothL1Loss(delta=2.0)(paddle.to_tensor(x), paddle.to_tensor(zero)))
    """)
    assert (values(found), checked(found).at_fault) == ([[3], [6]], ())
    assert "paddle.nn.SmoothL1Loss(delta=2.0)" in found.case.setups["paddle"]


# The route is the script's


def test_a_model_is_traced_on_the_scripts_example(imported):
    found = imported("""
        def f(x):
            return x * 2 if x.sum() > 0 else x * 3
        x = torch.tensor([-1.0])
        print(f(x), torch.jit.trace(f, torch.tensor([1.0]))(x))
    """)
    assert (found.targets, values(found)) == ([TORCH, f"{TORCH}:jit-trace"], [[-3], [-2]])


def test_results_of_different_draws_are_not_held_against_each_other(imported):
    found = imported("x = torch.ones(3)\nfor _ in range(2):\n    print(x * torch.rand(3))")
    assert (found.targets, len(opdiff.run(found.case, TORCH).outputs)) == ([TORCH], 2)


@slow
def test_a_compiler_sees_that_a_function_changes_its_input(imported, checked):
    """Inductor 2.13.0 reads the input through its other dtype only after the later write to it."""
    found = imported("""
        def f(counts):
            halves = counts.view(torch.int16) + 1
            halves.mul_(2)
            counts[1:3] = 0
            return halves.view(torch.int32)
        counts = torch.arange(3, 9, dtype=torch.int32)
        print(f(counts.clone()).tolist())
        print(torch.compile(f)(counts.clone()).tolist())
    """)
    assert values(found)[0] == [2 * (n + 1) + (2 << 16) for n in range(3, 9)]
    assert [each.target for each in checked(found).at_fault] == [f"{TORCH}:compile"]


@slow
def test_a_backend_of_the_scripts_own_stays_in_the_call(imported):
    found = imported("""
        f, x = torch.nn.ReLU(), torch.tensor([-1.0, 2.0])
        print(f(x), torch.compile(lambda v: f(v), backend=lambda graph, examples: graph.forward)(x))
    """)
    assert (found.targets[1], values(found)) == (f"{TORCH}#second", [[0, 2]] * 2)


def test_a_route_that_opdiff_lacks_stays_in_the_call(imported):
    found = imported("""
        def f(x):
            return x * 3 if torch.jit.is_scripting() else x * 2
        x = torch.tensor([1.0])
        print(f(x), torch.jit.script(f)(x))
    """)
    assert (values(found), [x.kept for x in facts(found, notes.MoreLiteral)]) == ([[2], [3]], ["route"])


def test_a_second_function_that_is_converted_stays_in_the_call(imported):
    found = imported("""
        @paddle.jit.to_static(full_graph=True)
        def fast(v, slope):
            return F.leaky_relu(v, 0.5)
        v = paddle.to_tensor([-4.0]) * 2
        for slope in 0.5, 0.25:
            print((F.leaky_relu(v, slope) - fast(v, slope)).abs().max().item())
    """)
    assert (values(found), found.others[0].targets) == ([[-2], [-4]], [NEW, f"{NEW}:static"])


@slow
def test_the_options_of_torch_compile_go_to_the_route(imported):
    found = imported("""
        class module(torch.nn.Module):
            def forward(self, counts):
                return counts + 1
        f, counts = module(), torch.arange(2)
        print(f(counts.clone()).tolist())
        print(torch.compile(f, backend="aot_eager")(counts.clone()).tolist())
    """)
    assert (found.targets[1], found.case.route_options) == (
        f"{TORCH}:compile",
        {"compile": "backend='aot_eager'"},
    )
    assert ([x.tolist() for x in found.case.inputs.values()], values(found)) == ([[0, 1]], [[1, 2]] * 2)


@slow
def test_the_default_exporter_is_the_route_and_the_control_comes_second(imported, checked):
    found = imported("""
        import onnxruntime
        def trial(divisor):
            v, net = torch.full((1, 1, 2, 2), 3.0), torch.nn.AvgPool2d(2, divisor_override=divisor).eval()
            torch.onnx.export(net, (v,), "pool.onnx", input_names=["v"])
            (got,) = onnxruntime.InferenceSession("pool.onnx").run(None, {"v": v.numpy()})
            print(divisor, np.abs(net(v).numpy() - got).max())
        trial(None)
        trial(2)
    """)
    assert [each.targets[1] for each in (found, *found.others)] == [f"{TORCH}:onnx-dynamo"] * 2
    assert (values(found), checked(found).verdict) == ([[6], [3]], "diverge")


@slow
def test_openvinos_own_frontend_is_a_route(imported):
    script = """
        v, net = torch.tensor([-1.0, 2.0]), torch.nn.ReLU()
        got = ov.compile_model(ov.convert_model(net, example_input=v), "CPU", F32)(v.numpy())[0]
        np.testing.assert_allclose(got, net(v).numpy())
    """
    found = imported(script, TO_OPENVINO)
    assert (found.targets[1], values(found)) == (f"{TORCH}:openvino-frontend", [[0, 2]] * 2)


@slow
def test_weights_that_are_saved_in_float16_are_named_as_the_cause(imported, checked):
    script = """
        v, net = torch.full((1, 8), 512.0), torch.nn.Linear(8, 8, bias=False)
        torch.nn.init.constant_(net.weight, 1 + 2**-12)
        ov.save_model(ov.convert_model(net, example_input=v), "net.xml")
        got = ov.compile_model("net.xml", "CPU", F32)(v.numpy())[0]
        np.testing.assert_allclose(got, net(v).detach().numpy(), atol=1e-3)
    """
    found = imported(script, TO_OPENVINO)
    result = checked(found)
    assert (values(found), result.verdict, result.at_fault) == ([[4097] * 8, [4096] * 8], "diverge", ())
    assert [each.option for each in facts(found, notes.OptionIsTheCause)] == ["compress_to_fp16=False"]
