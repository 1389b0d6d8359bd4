"""The stages on other threads keep their order, their bounds and their errors."""

import itertools

import pytest

from sceneops.media import Profile, Workers, map_ahead, read_ahead


def test_reading_ahead_is_bounded_and_closes_its_source():
    produced = []

    def numbers():
        try:
            for number in itertools.count():
                produced.append(number)
                yield number
        finally:
            produced.append("closed")

    with read_ahead(numbers()) as items:
        assert list(itertools.islice(items, 20)) == list(range(20))
    assert len(produced) < 30
    assert produced[-1] == "closed"


def test_an_error_comes_after_the_results_before_it():
    with map_ahead(lambda x: 6 // x, [3, 2, 1, 0, 6], threads=4) as results:
        assert list(itertools.islice(results, 3)) == [2, 3, 6]
        with pytest.raises(ZeroDivisionError):
            next(results)


def test_workers_bound_their_backlog_and_report_the_last_jobs_error():
    done, workers = [], Workers(Profile(), "encode", threads=1)
    for number in range(50):
        workers.submit(done.append, number)
        assert number - len(done) < 5
    with pytest.raises(ZeroDivisionError), workers:
        workers.submit(divmod, 1, 0)
    assert done == list(range(50))
