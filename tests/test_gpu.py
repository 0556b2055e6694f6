"""What happens around a GPU. tests/standin tests the plumbing; nothing here computes on a GPU."""

import os
import subprocess
import sys
from importlib import metadata

import numpy as np
import opdiff
import pytest
from helpers import NEW, OLD, ROOT, TORCH, assert_refused, case_file, cli, recipe, strict_json, targets
from opdiff import Unavailable
from opdiff.backends.targets import parse_target
from opdiff.execution import environments, gpus, runner
from opdiff.execution.gpus import Gpu
from opdiff.execution.launch import Launch
from opdiff.notebook.study import Study
from opdiff.repro import reproduction
from packaging.requirements import Requirement
from standin import machine

H100 = Gpu("GPU-0", "H100", 9.0, 550)
ONE_H100 = "echo 'GPU-0, H100, 9.0, 550.1'"
THREE_CARDS = """if [ "$1" = -L ]; then
echo 'GPU 0: A (UUID: GPU-aa)'; echo 'GPU 1: B (UUID: GPU-ab)'; echo '  MIG 1g.5gb  Device  0: (UUID: MIG-77)'
else printf 'GPU-aa, A, 8.0, 550.1\\nGPU-ab, B, 9.0, 550.1\\nGPU-c, C, [N/A], 550.1\\n'; fi"""
X = np.array([1, 2, 3], "float32")


@pytest.fixture
def with_h100(tmp_path):
    return machine.nvidia_smi(tmp_path, ONE_H100)


@pytest.fixture
def show(tmp_path, monkeypatch):
    """Gives this process a stand-in nvidia-smi."""

    def forget():
        gpus._installed.cache_clear()
        gpus._listing.cache_clear()

    def show(script, chosen="0"):
        forget()
        for name, value in (machine.nvidia_smi(tmp_path, script) | {"CUDA_VISIBLE_DEVICES": chosen}).items():
            monkeypatch.setenv(name, value)

    yield show
    forget()


@pytest.fixture(scope="module")
def standin_torch(tmp_path_factory):
    return machine.build(tmp_path_factory.mktemp("standin"), TORCH)


@pytest.fixture
def gpu(standin_torch, show):
    show(ONE_H100)
    return f"{standin_torch}:gpu"


def test_without_a_gpu_the_target_is_skipped():
    done = cli(
        "check",
        case_file("grid_half_pixel"),
        *targets("reference", "paddle:gpu"),
        "--json",
        CUDA_VISIBLE_DEVICES="",
    )
    run = strict_json(done.stdout)["runs"][1]
    assert (done.returncode, run["status"], run["version"]) == (3, "skipped", None)
    assert "no NVIDIA GPU" in run["detail"]


def test_a_cpu_build_never_answers_under_a_gpu_label(with_h100):
    environment, lease = environments.acquire(Launch.of(parse_target(NEW)).source)
    with lease:
        names = targets("reference", f"paddle@{environment.python}:gpu", f"{OLD}:gpu", "torch:gpu1")
        runs = strict_json(cli("check", case_file("grid_half_pixel"), *names, "--json", **with_h100).stdout)[
            "runs"
        ]
    assert [run["status"] for run in runs[1:]] == ["skipped"] * 3
    for run, reason in zip(
        runs[1:], ["cannot use the GPU", "H100 has 9.0", "there is no GPU 1"], strict=True
    ):
        assert reason in run["detail"]


def test_the_gpu_profile_refuses_at_once_without_one(tmp_path):
    assert_refused(
        cli("report", "--profile", "gpu", cwd=tmp_path, CUDA_VISIBLE_DEVICES=""), "GPU is required"
    )
    assert not list(tmp_path.iterdir())


@pytest.mark.releases
def test_the_gpu_profile_fails_if_nothing_ran_on_the_gpu(tmp_path, with_h100):
    done = cli("report", "poolop_export", "--profile", "gpu", "-p", "targets", OLD, cwd=tmp_path, **with_h100)
    assert (done.returncode, "no target ran on one" in done.stderr) == (4, True), done.stderr


def test_one_framework_on_the_gpu_is_not_enough(gpu):
    study = Study({"targets": [gpu, f"{OLD}:gpu"], "gpu": "require"})
    study.runs(opdiff.call("x", x=X), study.targets)
    with pytest.raises(RuntimeError, match=r"no release of paddle ran on one.*H100 has 9\.0"):
        study.finish()


@pytest.mark.parametrize(
    ("chosen", "seen"),
    [
        ("2,0", ["GPU-c", "GPU-aa"]),
        ("0,-1,1", ["GPU-aa"]),
        ("1,7,0", ["GPU-ab"]),
        ("0,0", []),
        ("", []),
        ("GPU-c,GPU-ab", ["GPU-c", "GPU-ab"]),
        ("GPU-a", []),  # ambiguous
        ("GPU-c,0", ["GPU-c"]),
        ("MIG-77,MIG-78", ["MIG-77"]),
        ("MIG-GPU-ab/1/0", ["MIG-GPU-ab/1/0"]),
        ("MIG-99", []),
    ],
)
def test_visible_devices_are_read_as_cuda_does(show, chosen, seen):
    show(THREE_CARDS, chosen)
    assert [each.uuid for each in gpus.visible()] == seen
    if not seen:
        assert f"CUDA_VISIBLE_DEVICES is {chosen!r}" in opdiff.run(opdiff.call("x", x=X), "torch:gpu").detail
    elif chosen.startswith("MIG"):
        assert gpus.visible()[0].capability == 9.0


def test_a_driver_mismatch_is_told_in_nvidia_smis_words(show):
    show("echo 'Failed to initialize NVML: Driver/library version mismatch'; exit 18")
    assert "Driver/library version mismatch" in opdiff.run(opdiff.call("x", x=X), "torch:gpu").detail


def test_a_driver_without_the_compute_cap_field_still_shows_its_card(show):
    refusal = """echo 'Field "compute_cap" is not a valid field to query.'; exit 2"""
    show(f"case $1 in *compute_cap*) {refusal};; *) echo 'GPU-0, Tesla V100, 470.82.01';; esac")
    assert gpus.visible() == [Gpu("GPU-0", "Tesla V100", None, 470)]
    assert recipe("paddle", "3.3.1", gpus.require(0)).index.endswith("/cu118/")


@pytest.mark.parametrize(
    ("release", "capability", "driver", "wheel", "index"),
    [
        ("torch==2.13.0", 9.0, 580, "torch===2.13.0", ""),
        ("torch==2.13", 12.0, 580, "torch===2.13.0", ""),
        ("torch==2.13.0", 9.0, 550, "torch==2.13.0+cu126", "cu126"),
        ("torch==2.13.0", 7.0, 580, "torch==2.13.0+cu126", "cu126"),
        ("torch==2.1.0", 8.0, 470, "torch==2.1.0+cu118", "cu118"),
        ("paddle==2.6.2", 8.9, 550, "paddlepaddle-gpu==2.6.2", ""),
        ("paddle==3.3.1", 9.0, 550, "paddlepaddle-gpu==3.3.1", "cu126"),
        ("paddle==3.3.1", 12.0, 580, "paddlepaddle-gpu==3.3.1", "cu129"),
    ],
)
def test_the_wheel_fits_the_card_and_the_driver(release, capability, driver, wheel, index):
    chosen = recipe(*release.split("=="), Gpu("GPU-0", "card", capability, driver))
    assert (chosen.wheels[0], (chosen.index or "").rstrip("/").rpartition("/")[2]) == (wheel, index)
    assert chosen.folder != recipe(*release.split("==")).folder
    assert os.pathsep not in chosen.folder


@pytest.mark.parametrize(
    ("release", "capability", "driver", "reason"),
    [
        *((f"paddle=={each}", 9.0, 580, "has 9.0") for each in ("2.4.2", "2.5.0", "2.5.2", "2.6.2")),
        ("paddle==2.5.0", 6.1, 580, "7.0 to 8.9"),
        ("paddle==3.0.0", 12.0, 580, "has 12.0"),
        ("torch==1.12.1", 9.0, 580, "has 9.0"),
        ("torch==2.13.0", 8.0, 470, "driver 525 or later.*has driver 470"),
        ("torch==2.13.0", 12.0, 570, "driver 580 or later.*has driver 570"),
    ],
)
def test_a_release_with_no_such_wheel_says_why(release, capability, driver, reason):
    with pytest.raises(Unavailable, match=reason):
        recipe(*release.split("=="), Gpu("GPU-0", "card", capability, driver))


def test_a_build_that_computes_zeros_is_skipped(show, tmp_path):
    show(ONE_H100)
    outcome = opdiff.run(opdiff.call("x", x=X), f"{machine.build(tmp_path, NEW, 'STANDIN_WRONG=1')}:gpu")
    assert outcome.status == "skipped"
    assert "H100 with driver 550" in outcome.detail and "gives [0.0, 0.0, 0.0]" in outcome.detail


def test_a_cuda_error_costs_only_its_own_case(gpu):
    def failing(error, at_once=True):
        return opdiff.call(f"import sitecustomize\nsitecustomize.fail({error!r}, {at_once})\nx", x=X)

    illegal, fine = "an illegal memory access was encountered", opdiff.call("x * 2", x=X)
    bad = [failing(illegal), failing(illegal, at_once=False), failing("device-side assert triggered")]
    outcomes = runner.run_batch([each for case in bad for each in (case, fine)], parse_target(gpu))
    assert [each.status for each in outcomes] == ["crash", "ok", "crash", "ok", "error", "ok"]
    assert [each.faulted for each in outcomes[::2]] == [True, True, False]


def test_a_call_makes_its_tensors_there_and_may_return_a_number(gpu):
    call = "import sitecustomize\nfloat(x.sum()), sitecustomize.state['default_device'] == 'cuda'"
    outcome = opdiff.run(opdiff.call(call, x=X), gpu)
    assert ([y.item() for y in outcome.outputs.values()], outcome.device) == ([6, True], "gpu")


@pytest.mark.releases
def test_a_script_sets_what_the_worker_set_and_noise_is_allowed_for(gpu):
    call = """import os
is_off = os.environ.get("NVIDIA_TF32_OVERRIDE") == "0" and not torch.backends.cudnn.allow_tf32
with open({counter!r}, "a") as runs:
    runs.write(".")
    turn = runs.tell()
x * is_off + 0.001 * turn"""
    case = opdiff.call(call.format(counter=parse_target(gpu).python + ".runs"), x=X)
    outcome = opdiff.run(case, gpu)
    np.testing.assert_allclose(outcome["out"], X + 0.001, rtol=1e-6)
    side = reproduction.alone(case, outcome, outcome)
    assert (side.confirmed, side.transcript.printed) == (True, "out = [1.002 2.002 3.002]")


@pytest.mark.parametrize(("offset", "is_blamed"), [(0, False), (100, True)])
def test_noise_blames_nobody_and_hides_no_larger_error(gpu, tmp_path, offset, is_blamed):
    runs = (
        f"with open({str(tmp_path / 'runs')!r}, 'a') as runs:\n    runs.write('.')\n    turn = runs.tell()\n"
    )
    case = opdiff.call(torch=f"{runs}x + {offset} + 0.1 * (1 + turn % 3)", reference="x", x=X)
    result = opdiff.check(case, ["reference", gpu])
    is_told = any("changes by up to" in note for note in result.notes)
    assert (bool(result.at_fault), is_told) == (is_blamed, not is_blamed), result


@pytest.fixture
def bare_python(tmp_path):
    """A Python with only what docs/gpu.md lists beside PyTorch, and what those packages require."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "bare"], check=True)
    site = next((tmp_path / "bare").glob("lib/*/site-packages"))
    wanted = ["numpy", "ml_dtypes", "pytest", "jinja2"]  # PyTorch requires the last
    for package in map(metadata.distribution, wanted):
        needs = map(Requirement, package.requires or ())
        wanted += [x.name for x in needs if x.name not in wanted and (not x.marker or x.marker.evaluate())]
        for top in {file.parts[0] for file in package.files} - {"..", "__pycache__"}:
            (site / top).symlink_to(package.locate_file(top))
    return tmp_path / "bare/bin/python"


def run_gpu_tests(python, *arguments, **variables):
    variables["PYTHONPATH"] = "lib"
    command = [python, "-m", "pytest", "--confcutdir", "tests/gpu", "tests/gpu", "-rs", *arguments]
    return subprocess.run(command, cwd=ROOT, env=os.environ | variables, capture_output=True, text=True)


def test_the_gpu_tests_fail_without_a_gpu(bare_python):
    done = run_gpu_tests(bare_python, CUDA_VISIBLE_DEVICES="")
    assert (done.returncode, "no NVIDIA GPU" in done.stderr) == (1, True)


def test_the_gpu_tests_need_no_other_package(tmp_path, with_h100, bare_python):
    """The sweep imports the most, and does so only once it runs."""
    chosen = "test_a_small_sweep and torch"
    done = run_gpu_tests(bare_python, f"--torch={machine.build(tmp_path, TORCH)}", "-k", chosen, **with_h100)
    assert (done.returncode, "1 passed" in done.stdout) == (0, True), done.stdout + done.stderr


@pytest.mark.releases
def test_the_gpu_tests_hold_no_plain_mistake(tmp_path, with_h100, bare_python):
    builds = [f"--torch={machine.build(tmp_path, TORCH)}", f"--paddle={machine.build(tmp_path, NEW)}"]
    done = run_gpu_tests(bare_python, *builds, "-k", "not paddle-float16", **with_h100)  # no such CPU kernels
    assert (done.returncode, " 1 skipped" in done.stdout) == (0, True), (
        done.stdout
    )  # CINN is not in a CPU build
