"""How the commands stop when they get a signal."""

import signal

import pytest

from sceneops.cli.signals import unwinding_on_signals


@pytest.fixture(params=[signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def number(request):
    earlier = signal.signal(request.param, signal.SIG_DFL)
    yield request.param
    signal.signal(request.param, earlier)


def test_a_second_signal_lets_the_files_close(number):
    closed = []

    @unwinding_on_signals()
    def run():
        try:
            signal.raise_signal(number)
        finally:
            signal.raise_signal(number)
            closed.append(True)

    with pytest.raises(KeyboardInterrupt if number == signal.SIGINT else SystemExit):
        run()
    assert closed
    assert signal.getsignal(number) == signal.SIG_DFL


def test_an_ignored_signal_stays_ignored(number):
    signal.signal(number, signal.SIG_IGN)
    with unwinding_on_signals():
        assert signal.getsignal(number) == signal.SIG_IGN
