"""Commit timing: every ten seconds at low message rates, and immediately after a burst."""

from math import inf

# Slightly above 10 s, so that the mean stays at one fsync per 10 s with WAL checkpoints included.
COMMIT_INTERVAL_S = 10.25
MAX_BATCH_SIZE = 20_000
MIN_BURST_SIZE = 20  # Mosquitto's in-flight window under MQTT 3.1.1
MAX_IDLE_TIMEOUT_S, MIN_IDLE_TIMEOUT_S = 0.05, 0.002
IDLE_TIMEOUT_FACTOR = 20  # a burst ends after this many mean inter-arrival times without a message
# Timeouts for the next queued message: after connecting, after acknowledging a window, and after
# a batch below SMALL_WINDOW_SIZE, which could also have come from live meters.
INITIAL_REFILL_TIMEOUT_S, REFILL_TIMEOUT_S, SMALL_WINDOW_REFILL_TIMEOUT_S = 1.0, 0.3, 0.025
SMALL_WINDOW_SIZE = 5
MAX_BACKLOG_DURATION_S = 600.0  # a large fleet's live rate can equal the rate of a backlog


class CommitPolicy:
    """Computes commit times from message arrivals, and detects a broker backlog.

    All times are monotonic seconds. A full in-flight window stops delivery, so it is handled like
    the end of a burst.
    """

    def __init__(self) -> None:
        self.in_backlog = False  # incoming messages were queued while the client was offline
        self._pending_count = 0
        self._burst_size = 0  # messages since the last idle timeout
        self._burst_start_s = self._last_activity_s = self._last_commit_s = self._connected_s = -inf
        self._last_batch_size = 0
        self._more_expected = False  # the last batch was a burst, or filled Mosquitto's window
        self._refill_timeout_s = INITIAL_REFILL_TIMEOUT_S

    def record_connection(self, now_s: float, *, resumed: bool) -> None:
        """Record a connection at `now_s`. A `resumed` session starts with a backlog."""
        self.in_backlog, self._last_batch_size, self._last_activity_s = resumed, 0, now_s
        self._refill_timeout_s, self._connected_s = INITIAL_REFILL_TIMEOUT_S, now_s

    def record_messages(self, message_count: int, now_s: float) -> None:
        """Record that `message_count` messages were received at `now_s`."""
        if not self._burst_size or now_s - self._last_activity_s > MAX_IDLE_TIMEOUT_S:
            self._burst_size, self._burst_start_s = 0, now_s
        self._pending_count += message_count
        self._burst_size += message_count
        self._last_activity_s = now_s

    def record_idle(self, now_s: float) -> None:
        """Record that no message was available at `now_s`."""
        if now_s >= self.compute_backlog_deadline_s():
            self.in_backlog = False

    def compute_backlog_deadline_s(self) -> float:
        """Return the time at which the backlog ends unless a message arrives, or infinity."""
        if self.in_backlog and not self._pending_count:
            return self._last_activity_s + self._refill_timeout_s
        return inf

    def compute_commit_time_s(self) -> float:
        """Return the time at which to commit unless another message arrives."""
        periodic_commit_s = self._last_commit_s + COMMIT_INTERVAL_S
        if not self._pending_count:
            return periodic_commit_s
        if self._pending_count >= MAX_BATCH_SIZE:
            return -inf
        if self._burst_size >= MIN_BURST_SIZE:
            mean_interval_s = (self._last_activity_s - self._burst_start_s) / self._burst_size
            idle_timeout_s = max(IDLE_TIMEOUT_FACTOR * mean_interval_s, MIN_IDLE_TIMEOUT_S)
            idle_timeout_s = min(idle_timeout_s, MAX_IDLE_TIMEOUT_S)
        elif self.in_backlog or self._is_window_refill():
            idle_timeout_s = MAX_IDLE_TIMEOUT_S
        else:
            return max(periodic_commit_s, self._burst_start_s + MAX_IDLE_TIMEOUT_S)
        deadline_s = max(periodic_commit_s, self._burst_start_s + 1)
        return min(self._last_activity_s + idle_timeout_s, deadline_s)

    def record_commit(self, now_s: float) -> None:
        """Record that all pending messages were committed at `now_s`."""
        self.in_backlog = (
            self.in_backlog
            # A backlog always fills the in-flight window, so a smaller batch marks its end.
            and self._pending_count >= min(self._last_batch_size, MIN_BURST_SIZE)
            and not self._is_live_rate()
            and now_s - self._connected_s < MAX_BACKLOG_DURATION_S
        )
        self._more_expected = (
            self._burst_size >= MIN_BURST_SIZE or self._pending_count == MIN_BURST_SIZE
        )
        self._refill_timeout_s = (
            REFILL_TIMEOUT_S
            if self._pending_count >= SMALL_WINDOW_SIZE
            else SMALL_WINDOW_REFILL_TIMEOUT_S
        )
        self._last_batch_size, self._pending_count, self._burst_size = self._pending_count, 0, 0
        self._last_commit_s = self._last_activity_s = now_s

    def _is_live_rate(self) -> bool:
        """Return whether the burst was too slow for a backlog, which arrives at read speed."""
        return self._last_activity_s - self._burst_start_s > max(0.5, self._burst_size / 1000)

    def _is_window_refill(self) -> bool:
        """Return whether the last acknowledgements appear to have released these messages.

        This detects the tail of a burst, and in-flight windows smaller than MIN_BURST_SIZE.
        """
        follows_commit = self._burst_start_s - self._last_commit_s < MAX_IDLE_TIMEOUT_S
        return follows_commit and (
            self._more_expected or self._burst_size >= self._last_batch_size > 1
        )
