import numpy as np

from lungevaty.training.sampling import balanced_batch, scan_random, shuffled_batch


def test_each_epoch_sees_every_scan_in_a_new_order():
    first, second = (np.concatenate([shuffled_batch(0, s, 10, 4) for s in steps]) for steps in (range(3), range(3, 6)))
    assert sorted(first[:10]) == sorted(second[:10]) == list(range(10))
    assert len(first) == 12
    assert first.tolist() != second.tolist()


def test_a_batch_may_be_larger_than_the_data():
    assert np.bincount(shuffled_batch(0, 0, 2, 6)).tolist() == [3, 3]


def test_rare_cancers_are_drawn_half_the_time():
    cancer = np.arange(100) < 4
    rows = np.concatenate([balanced_batch(0, step, cancer, 16) for step in range(500)])
    assert abs(cancer[rows].mean() - 0.5) < 0.02
    assert set(rows) == set(range(100))


def test_seed_step_and_place_each_give_other_numbers():
    values = [scan_random(*key).random() for key in [(0, 0, 0), (1, 0, 0), (0, 1, 0), (0, 0, 1), (0, 0, 0)]]
    assert len(set(values)) == 4
    assert values[0] == values[-1]
