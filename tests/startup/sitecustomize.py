"""Read by the tests' processes as they start. A short job spends a fifth of its time collecting garbage."""

import atexit
import gc

gc.set_threshold(100_000, 50, 100)
atexit.register(gc.freeze)
