import time


def wait_for(condition, what, timeout=120, period=0.1):
    """Returns the first true value of `condition()`. `what` may be a function, to describe the last state."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {timeout} s for {what() if callable(what) else what}")
        time.sleep(period)
    return value
