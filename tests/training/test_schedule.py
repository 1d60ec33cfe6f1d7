import numpy as np
import pytest

from lungevaty.training.schedule import FinetuneSchedule, Schedule


def test_fine_tuning_has_the_papers_two_cycles():
    schedule = FinetuneSchedule()
    phases = schedule.phases(100)
    assert [(phase.steps, phase.frozen) for phase in phases] == [(range(200), True), (range(200, 1000), False)]
    for phase in phases:
        rates = np.array([schedule.rate_at(step, phase) for step in phase.steps])
        warm = len(rates) // 10
        np.testing.assert_allclose(rates[:warm], np.arange(1, warm + 1) / warm * 5e-5)
        assert (np.diff(rates[warm - 1 :]) < 0).all()
        assert rates[-1] == pytest.approx(5e-10)


def test_pretraining_is_constant():
    (phase,) = Schedule().phases(3)
    assert [Schedule().rate_at(step, phase) for step in phase.steps] == [3e-4] * 360


def test_a_phase_of_one_step_learns():
    schedule = FinetuneSchedule(frozen_epochs=1, epochs=0)
    (phase,) = schedule.phases(1)
    assert schedule.rate_at(0, phase) == 5e-5


@pytest.mark.parametrize("bad", [{"epochs": 0, "frozen_epochs": 0}, {"batch": 0}, {"warmup_fraction": 1}])
def test_senseless_schedules_are_refused(bad):
    with pytest.raises(ValueError, match="must"):
        FinetuneSchedule(**bad)
