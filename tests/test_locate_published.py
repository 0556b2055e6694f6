"""`locate` on ports that nobody here wrote. Each library is installed into an environment of its own."""

import math
import os
import runpy
import sys
from contextlib import ExitStack

import numpy as np
import opdiff
import pytest
from helpers import NEW, ROOT, TORCH
from opdiff.backends.recipe import Recipe
from opdiff.backends.targets import parse_target
from opdiff.execution import environments, scripts
from opdiff.execution.launch import Launch

pytestmark = pytest.mark.releases
PORTS = ROOT / "tests/ports"
PYTHON = ("{}.{}".format(*sys.version_info),)
FOR_PADDLENLP = (
    "huggingface-hub<0.24",
    "aistudio-sdk==0.1.7",
    "colorlog",
    "colorama",
    "tqdm",
    "scipy",
    "six",
)
FOR_PADDLENLP += ("jinja2", "sentencepiece", "rich", "pip", "numpy<2.4")
LIBRARIES = {
    "transformers": (TORCH, [Recipe("transformers", ("transformers==4.57.6",), 0.3, PYTHON)]),
    "torchvision": (
        TORCH,
        [Recipe("torchvision", ("torchvision==0.28.0", "pillow"), 0.1, PYTHON, dependencies=False)],
    ),
    "paddlenlp": (
        NEW,
        [
            Recipe("paddlenlp", ("paddlenlp==2.8.1",), 0.1, PYTHON, dependencies=False),
            Recipe("paddlenlp-needs", FOR_PADDLENLP, 0.3, PYTHON),
        ],
    ),
}


@pytest.fixture(scope="module")
def having(tmp_path_factory):
    """For a library, a target whose Python finds it."""
    folder = tmp_path_factory.mktemp("pythons")
    with ExitStack() as leases:

        def built(recipe):
            environment, lease = environments.acquire(recipe)
            leases.enter_context(lease)
            return environment

        def target(library):
            release, recipes = LIBRARIES[library]
            if not (python := folder / library).exists():
                path = os.pathsep.join(str(built(recipe).site_packages) for recipe in recipes)
                own = built(Launch.of(parse_target(release)).source).python
                python.write_text(f'#!/bin/sh\nPYTHONPATH="{path}" exec "{own}" "$@"\n')
                python.chmod(0o755)
            return f"{release.partition('=')[0]}@{python}"

        yield target


@pytest.fixture
def inputs(monkeypatch):
    monkeypatch.syspath_prepend(PORTS)
    return __import__("published").inputs


def locate(ours, theirs, inputs, targets, **options):
    return opdiff.locate(
        f"{PORTS}/published.py:{ours}", f"{PORTS}/published.py:{theirs}", inputs, targets, **options
    )


@pytest.mark.parametrize("kind", ["llama", "gpt2", "bert", "t5"])
def test_transformers_and_paddlenlp_agree_at_a_batch_of_two(having, inputs, kind):
    targets = having("transformers"), having("paddlenlp")
    located = locate(
        f"in_transformers({kind!r})", f"in_paddlenlp({kind!r})", inputs(kind), targets, grad=True
    )
    assert located.verdict == "agree", located
    assert 0 < located.error < 1e-5


def test_a_cache_that_one_side_lacks_is_named_and_may_be_left_out(having, inputs):
    arguments = "in_transformers('llama', True)", "in_paddlenlp('llama')", inputs("llama")
    targets = having("transformers"), having("paddlenlp")
    located = locate(*arguments, targets)
    assert (located.verdict, "out.past_key_values:" in located.not_run[0]) == ("incomplete", True)
    assert locate(*arguments, targets, pairs={"out.past_key_values": ""}).verdict == "agree"


def test_an_epsilon_is_found_in_every_norm_beside_the_rotary_tables(having, inputs):
    targets = having("transformers"), having("paddlenlp")
    models = "in_transformers('llama')", "in_paddlenlp('llama', rms_norm_eps=1e-5)"
    (place,) = locate(*models, inputs("llama"), targets).places
    assert (len(place.layers), "1e-05" in place.hints[0]) == (5, True)


def test_densenet_agrees_though_its_concatenations_have_moved(having, inputs):
    targets = having("torchvision"), NEW
    located = locate("densenet_in_torchvision", "densenet_in_paddle", inputs("densenet"), targets)
    assert located.verdict == "agree", located
    located = locate("densenet_in_torchvision", "densenet_in_paddle(True)", inputs("densenet"), targets)
    # The stem has one batch norm, the first block 12 and the transition one, so this is the 17th of the next.
    assert [place.layers for place in located.places] == [("features.denseblock2.denselayer9.norm1",)], (
        located
    )


def llama(having, given, **changes):
    spelt = "".join(f", {name}={value!r}" for name, value in changes.items())
    targets = having("transformers"), having("paddlenlp")
    return locate("in_transformers('llama')", f"in_paddlenlp('llama'{spelt})", given, targets)


def test_another_rope_theta_is_found_in_the_rotary_table(having, inputs):
    located = llama(having, inputs("llama"), rope_theta=500.0)
    (place,) = located.places
    assert "rotary" in f"{place.layer} {place.other} {place.hints}", located


def test_padding_on_the_left_differs_only_where_the_mask_excludes(having, inputs):
    given = inputs("llama")
    located = llama(having, given | {"attention_mask": given["attention_mask"][:, ::-1].copy()})
    assert located.verdict == "diverge", located
    assert any("attention_mask excludes" in hint for hint in located[0].hints), located


def test_labels_that_one_side_shifts_are_named(having, inputs):
    given = inputs("llama")
    located = llama(having, given | {"labels": np.where(given["attention_mask"], given["input_ids"], -100)})
    (place,) = located.places
    assert "cross_entropy" in place.function, located
    assert any("shift" in hint for hint in place.hints), located


def test_resnet_gets_torchvisions_weights(having, inputs):
    targets = having("torchvision"), NEW
    located = locate(
        "resnet_in_torchvision", "resnet_in_paddle", inputs("densenet"), targets, copy_weights=True
    )
    assert located.verdict == "agree", located
    # 20 convolutions, as many batch norms of four weights, and the Linear's two.
    assert (len(located.weights.copied), located.weights.missing, located.weights.unused) == (102, (), ())
    assert [each.weight for each in located.weights.copied if each.is_transposed] == ["fc.weight"]


def test_llama_in_bfloat16_agrees_with_each_layers_cost(having, inputs):
    models = "in_transformers('llama')", "in_transformers('llama', dtype='bfloat16')"
    located = locate(*models, inputs("llama"), [having("transformers")] * 2)
    assert located.verdict == "agree", located
    costs = {each.layer: each.cost for each in located.costs}
    assert {"lm_head", "model.embed_tokens", "model.layers.0.self_attn", "model.layers.1.mlp.up_proj"} <= {
        *costs
    }
    assert 0 < max(costs.values()) < located.error


@pytest.fixture(scope="module")
def minilm(having):
    """Its inputs, its ONNX file and its quantised file."""
    script = f"import sys; sys.path.append({str(PORTS)!r}); import minilm; "
    script += "print('', *minilm.download(), sep='\\n')"
    ran = scripts.run(script, parse_target(having("transformers")))
    assert not ran.ending, ran.text
    paths = [line for line in ran.printed.splitlines() if line.startswith("/") and line.endswith(".onnx")]
    return runpy.run_path(str(PORTS / "minilm.py"))["inputs"](), *paths


def test_minilm_agrees_with_its_published_file_until_it_is_changed(having, minilm):
    given, file, _ = minilm
    targets = having("transformers"), "onnxruntime"
    assert opdiff.locate(f"{PORTS}/minilm.py:build", file, given, targets).verdict == "agree"
    assert [
        place.layer for place in opdiff.locate(f"{PORTS}/minilm.py:changed", file, given, targets).places
    ] == [
        "encoder.layer.1.attention.self.key",
        "encoder.layer.3.intermediate.intermediate_act_fn",
        "encoder.layer.4.output.LayerNorm",
    ]


def test_the_costs_of_minilm_in_int8_add_up_to_its_error(minilm):
    given, *files = minilm
    located = opdiff.locate(*files, given, ["onnxruntime", "onnxruntime"])
    assert len(located.costs) == 6 * 6 + 3  # the Linear layers of six blocks, and the embeddings
    assert math.hypot(*(each.cost for each in located.costs)) == pytest.approx(located.error, rel=0.15)
    assert len(located.keep) <= 4 and located.error_if_kept < 0.6 * located.error
