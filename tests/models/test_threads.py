from functools import partial

import torch

from recsys.models.threads import torch_threads


def test_the_thread_count_is_lowered_never_raised_and_put_back(request):
    request.addfinalizer(partial(torch.set_num_threads, torch.get_num_threads()))
    torch.set_num_threads(2)
    for most, expected in [(1, 1), (5, 2)]:
        with torch_threads(most):
            assert torch.get_num_threads() == expected
        assert torch.get_num_threads() == 2
