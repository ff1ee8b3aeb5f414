from functools import partial
from threading import Event, get_ident

import pytest
import torch

from recsys.models import threads
from recsys.models.threads import in_order_and_apart, in_threads, torch_threads, two_at_a_time


def test_the_thread_count_is_lowered_never_raised_and_put_back(request):
    request.addfinalizer(partial(torch.set_num_threads, torch.get_num_threads()))
    torch.set_num_threads(2)
    for most, expected in [(1, 1), (5, 2)]:
        with torch_threads(most):
            assert torch.get_num_threads() == expected
        assert torch.get_num_threads() == 2


@pytest.fixture
def two_cores(monkeypatch):
    monkeypatch.setattr(threads, "THREADS", 2)


@pytest.mark.usefixtures("two_cores")
def test_the_threads_of_a_pool_start_no_more():
    def inner_threads(_):
        return {get_ident(), *in_threads(lambda _: get_ident(), range(4))}

    assert [len(each) for each in in_threads(inner_threads, range(2))] == [1, 1]


@pytest.mark.usefixtures("two_cores")
def test_parts_in_order_stay_in_this_thread_while_another_starts_on_the_rest():
    done, helped = [], Event()

    def work(part):
        if part == "x":
            helped.set()
        assert helped.wait(10)
        done.append((part, get_ident()))

    in_order_and_apart(work, "abc", "xyz")
    assert sorted(part for part, _ in done) == list("abcxyz")
    assert [part for part, thread in done if thread == get_ident()][:3] == list("abc")
    with pytest.raises(ZeroDivisionError):
        in_order_and_apart(lambda part: 1 / part, [1], [0])


@pytest.mark.usefixtures("two_cores")
def test_two_at_a_time_makes_few_arguments_ahead_and_keeps_their_order():
    done = []

    def arguments():
        for number in range(20):
            assert len(done) >= number - 2
            yield number, 2

    def work(number, factor):
        done.append(number)
        return number * factor

    assert two_at_a_time(work, arguments()) == list(range(0, 40, 2))
