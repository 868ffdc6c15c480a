"""Every speed that has a target, beside its peer or baseline. This is `make bench`; it needs a quiet machine.

Usage: python -m benchmarks.speed [PART...] [--keep FOLDER]
"""

import argparse
import statistics
import tempfile
from pathlib import Path

from benchmarks import dashboard, import_speed, library_speed, mechanism_speed, throughput
from tests.server.browsing import chromium

IMPORTS = [("peptide", "xtc"), ("protein", "xtc"), ("solvated", "dcd")]


def start_up(scratch):
    yield "`tsdar --help`", f"{throughput.help_seconds():.2f} s", "", "", "≤ 0.3 s"


def campaigns(scratch):
    cases = {
        "sampling": ("Exploring and refining in vacuum", "≥ 20×", "≥ 0.75×"),
        "demo": ("The whole demo", "", ""),
        "solvated": ("Exploring and refining in water", "≥ 1.8×", "≥ 0.9×"),
    }
    for name, (label, *targets) in cases.items():
        found = throughput.measure(name, scratch)
        baselines = {"plain script": found.plain_script, "bare steps": found.bare_steps}
        for (baseline, speed), target in zip(baselines.items(), targets, strict=True):
            ours = f"{found.campaign:,.5g} ns/day"
            yield (
                f"{label}, {found.atoms:,} atoms",
                ours,
                f"{speed:,.5g}, {baseline}",
                found.campaign / speed,
                target,
            )
        if name == "demo":
            yield "From `tsdar run` to its first segment", f"{found.start_s:.1f} s", "", "", "≤ 8 s"


def training(scratch):
    seconds, ratios = library_speed.time_fits(2, list(library_speed.PEERS))
    ours = statistics.median(seconds)
    for peer, each in ratios.items():
        ratio = statistics.median(each)
        yield "`tsdar.fit`, 300,000 × 2", f"{ours:.1f} s", f"{ratio * ours:.1f} s, {peer}", ratio, "≥ 10×"
    yield (
        "An epoch of the tutorial's classes, 750,000 × 30",
        f"{library_speed.time_epochs():.1f} s",
        "",
        "",
        "≤ 2.5 s",
    )


def importing(scratch):
    for system, file_format in IMPORTS:
        bare, ours = import_speed.measure(system, file_format, scale=5, repeats=3)
        label = f"Import with features: {system}, {file_format}"
        yield label, f"{1000 * ours:.0f} ms", f"{1000 * bare:.0f} ms, mdtraj", bare / ours, "≥ 0.77×"


def mechanism(scratch):
    for name, (ours, theirs) in mechanism_speed.measure().items():
        work, _, baseline = name.partition(", beside ")
        yield f"Villin: {work}", f"{ours:.3g} ms", f"{theirs:.3g} ms, {baseline}", theirs / ours, ""


def pages(scratch):
    """Of the demo's campaign."""
    if not (scratch / "demo").exists():
        throughput.measure("demo", scratch)
    with chromium() as browser:
        found = dashboard.measure(browser, scratch / "demo", scratch)
    for name in ("dashboard's answer", "dashboard's first map"):
        yield f"The {name}", f"{found[f'{name}, s']:.1f} s", "", "", "≤ 2 s"


PARTS = {part.__name__: part for part in (start_up, campaigns, training, importing, mechanism, pages)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(PARTS), metavar="PART", help=", ".join(PARTS))
    parser.add_argument("--keep", type=Path, help="an empty folder to leave the campaigns in")
    options = parser.parse_args()
    print("| Work | tsdar | Baseline | Times as fast | Target |\n| --- | --- | --- | --- | --- |")
    with tempfile.TemporaryDirectory() as scratch:
        for name in options.parts:
            for *cells, ratio, target in PARTS[name](options.keep or Path(scratch)):
                print("|", " | ".join([*cells, ratio and f"{ratio:.3g}×", target]), "|", flush=True)


if __name__ == "__main__":
    main()
