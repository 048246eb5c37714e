import z3

from apportion.proofs.policy.model.smt import Deadline, SmtSession, call


def test_an_answer_is_kept_until_more_is_given(monkeypatch):
    ask, check, asked = SmtSession(Deadline(600)), z3.Solver.check, []
    monkeypatch.setattr(z3.Solver, "check", lambda solver: asked.append(1) or check(solver))
    five = call("=", amount := ask.amount(), 5)
    assert ask.is_possible(five)
    assert ask.is_possible(five)
    assert len(asked) == 1
    assert ask.example([five], [amount]) == {amount: 5}
    ask.given(call("<", amount, 5))
    assert not ask.is_possible(five)
