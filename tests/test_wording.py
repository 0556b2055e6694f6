"""Facts in words."""

from opdiff import operators
from opdiff.analysis import wording
from opdiff.analysis.diagnosis import Fault, Judgement
from opdiff.analysis.facts import judged, reasons, remarks
from opdiff.core.tensors import OUT, gradient
from opdiff.operators import behaviours
from opdiff.repro.report import MaintainersVoice


def test_each_value_of_a_rule_has_words_of_its_own():
    for operator in operators.catalogue().values():
        for rule, values in operator.rules.items():
            said = {behaviours.of(rule, value) for value in values}
            assert len(said) == len(values) and not any(f"{rule} = " in each for each in said), rule


def test_a_rule_is_put_into_words():
    tie = judged.PartedRule("tie", "half_away", "half_even")
    assert tie.behaviours("PyTorch") == (
        "rounds an exact half away from zero, where PyTorch rounds an exact half to even"
    )
    parted = judged.RulesDiffer((judged.PartedRule("nan", "propagate", "skip"),))
    judgement = Judgement("value", why=parted, against="torch:onnx")
    assert judgement.note == "against torch:onnx; nan = propagate for skip"
    assert "where torch:onnx skips NaN" in wording.note(judgement)
    assert wording.note(Judgement("shape", why=judged.OtherShape((2,), (1,)))) == "[2] for [1]"


def test_a_verdict_does_not_say_its_kind_twice():
    one, two = (reasons.Quoted(OUT, (), value) for value in "12")
    kinds = {
        reasons.UnlikeEager("torch", reasons.Mismatch(OUT, "value", 1, 2, 0.5), one): "export",
        reasons.SecondRunDiffers(two): "export",
        reasons.ContradictsItself("pad", "with channels first", one, two): "consistency",
    }
    for why, kind in kinds.items():
        fault = Fault("paddle", kind, why)
        [said] = wording.blame([fault])
        assert wording.kinds([kind]) in fault.reason
        assert said.count(wording.kinds([kind])) == 1 and said.endswith(f"{fault.reason.split()[-1]}.")


def test_a_voice_renames_targets_and_tensors_and_leaves_quoted_text_alone():
    voice = MaintainersVoice({"paddle": "Paddle 3.3.1"})
    obstacle = remarks.GradcheckObstacle("failed", "ValueError: paddle has no grad.x on every target")
    assert remarks.GradientUnchecked(gradient("x"), obstacle).words(voice) == (
        "`x.grad` is unchecked: ValueError: paddle has no grad.x on every target."
    )
    assert remarks.IgnoresInput("paddle", "out").words(voice) == (
        "The output of Paddle 3.3.1 does not depend on out."
    )


def test_a_fault_names_its_part_of_a_model():
    fault = Fault("paddle", "crash", reasons.Crashed("killed by SIGSEGV"), part="head.0")
    assert fault.to_json()["reason"] == "head.0: the process was killed by SIGSEGV"
    assert wording.blame([fault]) == ["At fault: paddle (crash): head.0: the process was killed by SIGSEGV."]
