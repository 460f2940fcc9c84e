from itertools import pairwise

import pytest

from loadlens.daemon.commit_policy import CommitPolicy


def simulate_commit_times(arrivals_s, window=None, policy=None):
    """Return the commit times for `arrivals_s`. `window` is the broker's in-flight limit."""
    policy, commits, pending_count, now_s = policy or CommitPolicy(), [], 0, 0.0
    queue = list(reversed(arrivals_s))
    while queue or pending_count:
        next_s = max(queue[-1], now_s + 1e-5) if queue and pending_count != window else float("inf")
        if pending_count and policy.compute_commit_time_s() <= next_s:
            now_s = max(now_s, policy.compute_commit_time_s())
            policy.record_commit(now_s)
            commits.append(now_s)
            pending_count = 0
        else:
            now_s = next_s
            policy.record_idle(now_s)
            policy.record_messages(1, now_s)
            queue.pop()
            pending_count += 1
    return commits


@pytest.mark.parametrize("meter_count", [1, 10])
def test_one_hertz_meters_cause_one_commit_per_ten_seconds(meter_count):
    arrivals_s = [second + meter / 1000 for second in range(600) for meter in range(meter_count)]
    commits = simulate_commit_times(arrivals_s)
    assert all(10 <= later - earlier <= 11 for earlier, later in pairwise(commits))


def create_resumed_policy():
    policy = CommitPolicy()
    policy.record_connection(0, resumed=True)
    return policy


@pytest.mark.parametrize(
    ("meter_count", "interval_s"), [(1, 1), (1, 0.5), (1, 0.1), (3, 0.2), (12, 1)]
)
def test_live_messages_after_restart_are_not_a_backlog(meter_count, interval_s):
    policy = create_resumed_policy()
    arrivals_s = [
        step * interval_s for step in range(round(60 / interval_s)) for _ in range(meter_count)
    ]
    assert len(simulate_commit_times(arrivals_s, policy=policy)) <= 8
    assert not policy.in_backlog


@pytest.mark.parametrize("window", [1, 10, 20])
def test_a_backlog_lasts_while_the_broker_refills_its_window(window):
    policy = create_resumed_policy()
    assert simulate_commit_times([0.0] * 100, window, policy)[-1] < 6
    assert policy.in_backlog


def test_isolated_reading_is_committed_immediately():
    assert simulate_commit_times([0.0, 300.0]) == pytest.approx([0.05, 300.05], abs=1e-3)


@pytest.mark.parametrize("window", [10, 20, 1000, None])
def test_burst_is_committed_promptly_for_any_window_size(window):
    assert simulate_commit_times([0.0] * 1010, window)[-1] < 6


def test_a_backlog_ends_with_its_first_short_batch():
    policy = CommitPolicy()
    policy.record_connection(0, resumed=True)
    backlog_flags = []
    for step, count in enumerate([20, 20, 7, 20]):
        policy.record_messages(count, step / 100)
        policy.record_commit(step / 100)
        backlog_flags.append(policy.in_backlog)
    assert backlog_flags == [True, True, False, False]


def test_backlog_state_expires_at_sustained_high_rate():
    policy = create_resumed_policy()
    for second in range(0, 610, 2):
        for step in range(100):
            policy.record_messages(200, second + step / 50)
        policy.record_commit(second + 2)
    assert not policy.in_backlog
