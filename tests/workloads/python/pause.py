"""pause.py SECONDS: spins under 30 distinct frames, and prints the median interruption in ns."""

import statistics
import sys
import time

SMALLEST_GAP = 2000
FRAME = """
class Layer{0}:
    def handle_request(self, seconds):
        if seconds < 0:
            raise ValueError(f"{{seconds}} is no time for {{self}}")
        return Layer{1}().handle_request(seconds)
"""


class Layer28:
    def handle_request(self, seconds):
        gaps, clock = [], time.perf_counter_ns
        last = clock()
        end = last + seconds * 1e9
        while last < end:
            now = clock()
            if now - last > SMALLEST_GAP:
                gaps.append(now - last)
            last = now
        return gaps


for depth in range(28):
    exec(compile(FRAME.format(depth, depth + 1), f"/srv/app/layers/part{depth // 3}.py", "exec"))
print(statistics.median(globals()["Layer0"]().handle_request(float(sys.argv[1]))))
