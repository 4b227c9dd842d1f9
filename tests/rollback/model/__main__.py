import argparse
import json
import logging
from collections import Counter
from random import Random

from rollback.model.machine import Machine
from rollback.model.parts import PARTS

parser = argparse.ArgumentParser(description="Prints how often each thing happened.")
parser.add_argument("--seed", type=int, default=0, help="of the first session")
parser.add_argument("--sessions", type=int, default=2, help='every other has rollback="all"')
parser.add_argument("--operations", type=int, default=100, help="in each")
parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
parser.add_argument("--vary", action="store_true", help="give each session only some of the parts")
parser.add_argument("--without", nargs="+", default=[], help="operations to leave out")
parser.add_argument("--fail", nargs="+", metavar="SCENARIO", help="inject faults in these instead")
parser.add_argument("--stride", type=int, default=1, help="fail only at every so many calls")
options = parser.parse_args()

logging.disable()
counts = Counter()
for seed in range(options.seed, options.seed + options.sessions):
    random, parts = Random(seed), options.parts
    # One part can hide a fault in another, as a busy thread does by making every query renew.
    if options.vary:
        parts = random.sample(
            parts, min(random.randint(1, len(parts)), random.randint(2, len(parts)))
        )
    machine = Machine(random, "all" if seed % 2 else True, parts)
    try:
        if options.fail:
            from rollback.model.injection import sweep

            for scenario in options.fail:
                for is_persistent in (False, True):
                    first = machine.random.randint(1, options.stride)
                    sweep(machine, scenario, is_persistent, first, options.stride)
        else:
            for _ in range(options.operations):
                machine.operate(options.without)
                counts["operations"] += 1
    except Exception as error:
        raise AssertionError(f"seed {seed}, after {counts['operations']} operations") from error
    finally:
        counts += machine.counts
        machine.close()
print(json.dumps(dict(sorted(counts.items()))))
