import pytest

from pytest_quarantine.bisection.failure import FailureInQuestion
from pytest_quarantine.core.attempts import Failure
from pytest_quarantine.core.error_patterns import error_pattern


def failed(signature):
    return [Failure("call", signature, signatures=(signature,))]


def total_was(number):
    return failed(f"AssertionError: assert {number} == 6 <at> assert total() == 6")


def test_another_value_is_another_failure_once_the_bad_end_has_shown_a_steady_one():
    question = FailureInQuestion()
    question.learn(total_was(0))
    assert question.may_come_to_cover(total_was(5))
    assert not question.may_come_to_cover(failed("KeyError: 'a'"))
    for _ in range(4):
        question.learn(total_was(0))
    assert not question.may_come_to_cover(total_was(5))
    assert not question.find(total_was(5))


def test_a_value_that_varies_at_the_bad_end_does_not_count():
    question = FailureInQuestion()
    for failures in (total_was(1), failed("KeyError: 'a'"), total_was(2)):
        question.learn(failures)
    assert question.find(total_was(3))
    assert not question.find(failed("KeyError: 'a'"))


def test_the_history_says_which_error_is_meant_but_does_not_widen_this_machine_s():
    question = FailureInQuestion(f"exactly: {total_was(0)[0].error}")
    question.learn(failed("KeyError: 'a'"))
    assert not question.examples
    question.learn(total_was(1))
    assert question.find(total_was(1))
    assert not question.find(total_was(2))


def test_the_user_s_error_stays_as_it_is():
    question = FailureInQuestion("== 6", is_fixed=True)
    question.learn(total_was(0))
    assert question.find(total_was(5))
    assert question.pattern_for_rule == f"exactly: {total_was(0)[0].error}"


@pytest.mark.parametrize("is_from_history", [False, True])
def test_only_the_first_of_two_failures_is_in_question_but_a_rule_covers_both(is_from_history):
    leak = failed("OSError: a socket was left open")
    both = total_was(0) + leak
    question = FailureInQuestion(error_pattern(both) if is_from_history else None)
    for _ in range(2):
        question.learn(both)
    assert question.find(total_was(0))
    assert not question.find(leak)
    assert all(failure.matches(question.pattern_for_rule) for failure in both)


@pytest.mark.parametrize(
    ("template", "is_same"),
    [
        ("DeprecationWarning: it will be removed in {}. Use b.", True),
        ("TypeError: Lib {} has no option a", True),
        ("RuntimeError: not in version {}", True),
        ("ValueError: the mean is {}", False),
    ],
)
def test_a_version_in_the_message_may_differ(template, is_same):
    question = FailureInQuestion()
    question.learn(failed(template.format("3.0")), ["lib"])
    assert bool(question.find(failed(template.format("2.4")))) is is_same
