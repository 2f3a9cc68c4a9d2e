from feedcheck.loads.ramp import Ramp, fewest_near_best


def test_threads_are_raised_past_one_unlucky_trial_and_the_fewest_that_do_are_chosen():
    rates, ramp = {1: 50, 2: 100, 4: 95, 8: 190, 16: 180, 32: 195, 64: 900}, Ramp(factor=2, gain=1.05, patience=2)
    assert list(ramp.climb(rates.get, 1, 256)) == [1, 2, 4, 8, 16, 32]
    assert list(ramp.climb(lambda in_flight: in_flight, 2, 12)) == [2, 4, 8, 12]
    assert list(ramp.climb(rates.get, 2, 256, to_beat=99)) == [2, 4]
    assert fewest_near_best({1: 50, 2: 100, 4: 199, 8: 201, 16: 200}) == 4
