"""tidy.py BUILD SOURCE...: clang-tidy on these files, by way of the build's unity units.

Most of its time goes into the standard headers, which a unit parses once for many files. A finding
in a unit's file is reported as one in a header is, through HeaderFilterRegex.
"""

import json
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

CONFIG = Path(__file__).parents[1] / ".clang-tidy"
INCLUDED = re.compile(r'^#include "(.+)"$', re.MULTILINE)
# Of the checks in .clang-tidy, this one looks only at the main file. So each file that has a
# using-declaration is also parsed by itself, with the flags of its unit.
MAIN_FILE_CHECKS = "-*,misc-unused-using-decls"
USING = re.compile(r"^\s*using\s+(?!namespace\b|enum\b)[^=;]*::[^=;]*;", re.MULTILINE)


def members(unit: Path) -> set[Path]:
    if unit.parent.name != "Unity":
        return {unit.resolve()}
    return {Path(name).resolve() for name in INCLUDED.findall(unit.read_text())}


def main(build: str, *sources: str) -> int:
    database = json.loads(Path(build, "compile_commands.json").read_text())
    units = [(entry, members(Path(entry["file"]))) for entry in database]
    # The largest first: they cover the files that a test's target compiles again, and take longest.
    units.sort(key=lambda unit: -sum(path.stat().st_size for path in unit[1]))
    unseen = {Path(source).resolve() for source in sources}
    whole, single = [], []
    for entry, files in units:
        if new := files & unseen:
            unseen -= new
            whole.append(entry)
            single += [
                entry
                | {"file": str(path), "command": entry["command"].replace(entry["file"], str(path))}
                for path in sorted(new)
                if str(path) != entry["file"] and USING.search(path.read_text())
            ]
    if unseen:
        sys.exit(f"No target compiles {', '.join(map(str, sorted(unseen)))}")

    chosen = Path(build, "chosen")
    chosen.mkdir(exist_ok=True)
    (chosen / "compile_commands.json").write_text(json.dumps(whole + single))

    def is_clean(arguments: list[str]) -> bool:
        command = ["clang-tidy", "--quiet", f"--config-file={CONFIG}", f"-p={chosen}", *arguments]
        ran = subprocess.run(command, capture_output=True, text=True)
        if ran.returncode != 0:
            print(ran.stdout + ran.stderr, flush=True)
        return ran.returncode == 0

    jobs = [[entry["file"]] for entry in whole]
    jobs += [[f"--checks={MAIN_FILE_CHECKS}", entry["file"]] for entry in single]
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as threads:
        failures = list(threads.map(is_clean, jobs)).count(False)
    print(f"clang-tidy: {len(sources)} files in {len(jobs)} runs, of which {failures} found faults")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
