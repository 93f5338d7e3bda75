import threading

from fairdomain_hf.threads import in_threads


def test_threads_keep_the_order_and_read_only_a_few_items_ahead():
    items = iter(range(100))
    squares = in_threads(lambda item: item**2, items, threads=2)
    assert [next(squares) for _ in range(3)] == [0, 1, 4]
    assert next(items) == 5
    assert list(squares) == [item**2 for item in range(3, 100) if item != 5]


def test_one_thread_can_work_ahead_of_its_caller():
    items = iter(range(100))
    workers = in_threads(lambda _: threading.current_thread(), items, threads=1, ahead=8)
    assert next(workers) is not threading.current_thread() and next(items) == 9
