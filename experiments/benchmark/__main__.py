"""Run benchmarks, each in a fresh process, and print what they measure."""

import argparse
import os

from experiments.benchmark import (
    accelerator,
    baseline,
    gradient,
    growth,
    launches,
    many,
    mixtures,
    partitions,
    strata,
    survey,
    sweeps,
    tools,
    urns,
)

SUITES = {
    "small": mixtures.small,
    "medium": mixtures.medium,
    "large": mixtures.large,
    "million": mixtures.million,
    "many": many.many,
    "sizes": many.sizes,
    "baseline": baseline.baseline,
    "partitions": partitions.partitions,
    "strata": strata.strata,
    "sweep": sweeps.sweep,
    "urns": urns.urns,
    "numpyro": gradient.numpyro_paths,
    "growth": growth.growth,
    "survey": survey.survey,
    "launches": launches.launches,
    "accelerator": accelerator.accelerator,
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m experiments.benchmark", description=__doc__)
    parser.add_argument(
        "suites", nargs="*", metavar="SUITE", help=f"{', '.join(SUITES)}; by default all"
    )
    parser.add_argument("--vellore", help="the folder of the Vellore data")
    parser.add_argument("--baseline", help="the folder of another checkout, to compare speed with")
    options = parser.parse_args()
    if unknown := set(options.suites) - set(SUITES):
        parser.error(f"unknown suite {unknown.pop()!r}")
    if options.vellore:
        os.environ["DPJAX_VELLORE"] = options.vellore
    if options.baseline:
        os.environ["DPJAX_BASELINE"] = options.baseline
    for name in options.suites or SUITES:
        print(f"\n## {name}", flush=True)
        try:
            SUITES[name]()
        except tools.Missing as reason:
            print(f"skipped: {reason}")


if __name__ == "__main__":
    main()
