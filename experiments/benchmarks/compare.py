"""Times our workloads beside PyTorch's, taking turns in one run, and rewrites their rows in docs/performance.md.

    python experiments/benchmarks/compare.py PEERS DATA [WORKLOAD ...]

Without names it runs every GPU workload if there is an NVIDIA GPU, and otherwise every CPU one. PEERS holds
torch_peer.py and torch_race.py, which time PyTorch and print JSON. DATA holds the files that workloads.py names.
"""

import argparse
import json
import os
import re
import shutil
import statistics
import subprocess
import sys
from pathlib import Path
from typing import Any

import workloads

PAGE = Path(__file__).parents[2] / "docs/performance.md"
HEADER = "| workload | ours | peer | ratio | target | peak GiB, ours / peer | hardware |\n" + "| --- " * 7 + "|\n"


def run(*arguments: Any) -> dict[str, Any]:
    """In a process of its own, which has the whole device. On a CPU the peak is the process's resident memory."""
    process = subprocess.Popen([sys.executable, *map(str, arguments)], stdout=subprocess.PIPE)
    printed, (_, status, usage) = process.stdout.read(), os.wait4(process.pid, 0)
    if status:
        sys.exit(f"Failed: {process.args}")
    result = json.loads(printed.splitlines()[-1])
    return result | {"peak_gib": result.get("peak_gib") or usage.ru_maxrss / 2**20}


def measured(name: str, peers: Path, data: Path, turns: int) -> list[str]:
    workload = workloads.WORKLOADS[name]
    pairs = [(run(workloads.__file__, name, data, turn), run(*workload.peer(peers, data))) for turn in range(turns)]
    ours = statistics.median(own["figure"] for own, _ in pairs)
    peer = statistics.median(workload.peer_figure(theirs) for _, theirs in pairs)
    figures = [f"{figure:,.{int(figure < 1000)}f} {workload.unit}" for figure in (ours, peer)]
    if "loss" in pairs[0][0]:
        figures[0] += " to " + ", ".join(f"{own['loss']:.3f}" for own, _ in pairs)
    peaks = " / ".join(f"{max(side['peak_gib'] for side in sides):.1f}" for sides in zip(*pairs, strict=True))
    hardware = pairs[0][0]["device"] if workload.gpu else f"{len(os.sched_getaffinity(0))} CPU cores"
    return [*figures, f"**{peer / ours if workload.unit == 's' else ours / peer:.2f}**", target(name), peaks, hardware]


def target(name: str) -> str:
    return f"{workloads.WORKLOADS[name].target:.2g}"


def rewrite(name: str, cells: list[str]) -> None:
    before, _, rest = PAGE.read_text(encoding="utf-8").partition(HEADER)
    table, _, after = rest.partition("\n\n")
    rows = {other: f"| `{other}` | not measured | | | {target(other)} | | |" for other in workloads.WORKLOADS}
    rows |= {found[1]: found[0] for found in re.finditer(r"^\| `(.+?)`.*", table, re.MULTILINE) if found[1] in rows}
    rows[name] = f"| `{name}` | {' | '.join(cells)} |"
    print(rows[name], flush=True)
    PAGE.write_text(before + HEADER + "\n".join(rows.values()) + "\n\n" + after, encoding="utf-8")


def main() -> None:
    gpu = shutil.which("nvidia-smi") is not None
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("peers", type=Path)
    parser.add_argument("data", type=Path)
    parser.add_argument("names", nargs="*", help=", ".join(workloads.WORKLOADS))
    parser.add_argument("--turns", type=int, default=3, help="for each side; the table has the medians")
    flags = parser.parse_args()
    for name in flags.names or [name for name, workload in workloads.WORKLOADS.items() if workload.gpu == gpu]:
        rewrite(name, measured(name, flags.peers, flags.data, flags.turns))


if __name__ == "__main__":
    main()
