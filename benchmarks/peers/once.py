"""Run one workload once, and print its seconds per unit: `python -m benchmarks.peers.once MODULE FUNCTION STORE N`."""

import sys

if __name__ == "__main__":
    module, function, store, size = sys.argv[1:]
    __import__(module)
    print(getattr(sys.modules[module], function)(store, int(size)))
