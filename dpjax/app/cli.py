"""The `dpjax` command. Heavy modules are imported inside the commands, so that help is quick."""

import atexit
import contextlib
import dataclasses
import gc
import io
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

import dpjax
from dpjax.app.processes import ending
from dpjax.core.wording import spelt_by

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

Table = Annotated[Path, Argument(metavar="DATA", help="A CSV, TSV, Parquet or xlsx file.")]
Out = Annotated[
    Path | None, Option(metavar="DIR", help="The output folder; by default one under results/.")
]
Overwrite = Annotated[
    bool, Option("--overwrite", help="Replace the results that the folder holds.")
]
Header = Annotated[
    bool | None,
    Option("--header/--no-header", help="Whether there is a header; by default detected."),
]
Decimal = Annotated[
    str | None, Option(metavar="MARK", help='The decimal mark, "." or ","; by default detected.')
]
Sheet = Annotated[str | None, Option(help="The sheet of a workbook.")]
Encoding = Annotated[
    str | None, Option(metavar="NAME", help="The encoding of a text file, such as cp1250.")
]
Seed = Annotated[int, Option(help="The seed of the random numbers.")]
Chains = Annotated[int | None, Option(help="How many chains.")]
Warmup = Annotated[int | None, Option(help="Sweeps to discard from each chain.")]
Samples = Annotated[int | None, Option(help="Draws from each chain.")]
TargetEss = Annotated[
    float | None, Option(help="Go on until every scalar has this effective sample size.")
]
TargetRhat = Annotated[float | None, Option(help="Go on until every scalar's R-hat is this low.")]
MaxSamples = Annotated[int | None, Option(help="The most draws from each chain, with a target.")]
Loss = Annotated[
    str | None, Option(help="vi, binder or pear: report the clusters under it, not the groups.")
]
Groups = Annotated[int | None, Option(help="Report this many groups, coarser or finer.")]
Discount = Annotated[float, Option(help="The Pitman-Yor discount.")]
Strata = Annotated[
    str | None,
    Option(metavar="COL", help="A column of strata, which share groups in their own proportions."),
]
StratumConcentration = Annotated[
    float | None, Option(help="How alike the strata's proportions are; by default 1.")
]
Device = Annotated[
    str | None, Option(help="cpu, gpu, or by default auto: whichever is estimated to be faster.")
]


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"dpjax {dpjax.__version__}")
        raise typer.Exit


@app.callback()
def _root(
    context: typer.Context,
    version: Annotated[
        bool, Option("--version", callback=_show_version, help="Print the version.")
    ] = False,
) -> None:
    """Dirichlet processes in JAX. A command that was interrupted continues when it is run again."""
    context.with_resource(spelt_by(lambda *option: _spelling(context.invoked_subcommand)(*option)))


@app.command()
def sweep(
    context: typer.Context,
    config: Annotated[
        Path | None, Argument(metavar="[CONFIG.toml]", help="Without one: the galaxy velocities.")
    ] = None,
    out: Out = None,
    overwrite: Overwrite = False,
    strata: Strata = None,
    stratum_concentration: StratumConcentration = None,
    device: Device = None,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Print the plan and its memory, and stop.")
    ] = False,
    distributed: Annotated[
        bool, Option("--distributed", help="Join the other tasks of a Slurm job.")
    ] = False,
    coordinator: Annotated[
        str | None,
        Option(metavar="HOST:PORT", help="Join other processes by hand: process 0's address."),
    ] = None,
    num_processes: Annotated[
        int | None, Option(help="With --coordinator: how many processes.")
    ] = None,
    process_id: Annotated[
        int | None, Option(help="With --coordinator: this one's number, from 0.")
    ] = None,
) -> None:
    """Run an urn, mixture or growth experiment over a grid of concentrations and other settings."""
    from dpjax.app.configs.config import parse_config, read_config

    flags = ("strata", "stratum_concentration", "device")
    given = {name: context.params[name] for name in flags if context.params[name] is not None}
    checked = (
        read_config(config, **given)
        if config
        else parse_config({"title": "Galaxy velocities"} | given, Path.cwd())
    )
    if (
        not distributed
        and len({value is None for value in (coordinator, num_processes, process_id)}) > 1
    ):
        raise ValueError("--coordinator, --num-processes and --process-id go together")
    commands = _commands()
    out = out or Path("results", config.stem if config else "galaxies")
    with contextlib.ExitStack() as stack:
        if distributed or coordinator:
            from dpjax.app.processes.peers import joined

            stack.enter_context(joined(coordinator, num_processes, process_id, context.obj))
        commands.run_config(checked, out, overwrite=overwrite, dry_run=dry_run)


@app.command(context_settings={"allow_extra_args": True})
def mixture(
    context: typer.Context,
    data: Table,
    columns: Annotated[
        list[str] | None,
        Option(
            metavar="COL ...", help="Names or positions from 1; by default all columns of numbers."
        ),
    ] = None,
    family: Annotated[
        str | None,
        Option(
            help="gaussian, diagonal, lowrank, poisson, categorical, bernoulli, binomial or "
            "regression; by default chosen from the columns."
        ),
    ] = None,
    column_types: Annotated[
        list[str] | None,
        Option(
            metavar="COL=TYPE",
            help="continuous, categorical, ordinal, count, or levels in order such as "
            "low,mid,high. Repeat it for each column.",
        ),
    ] = None,
    bounds: Annotated[
        list[str] | None,
        Option(metavar="COL=LOW:HIGH", help="Such as share=0:1 or dose=0:. Repeat it likewise."),
    ] = None,
    method: Annotated[
        str, Option(help="auto, collapsed, slice, nuts, svi or variational.")
    ] = "auto",
    concentration: Annotated[float, Option(help="The concentration.")] = 1.0,
    strata: Strata = None,
    stratum_concentration: StratumConcentration = None,
    discount: Discount = 0.0,
    loss: Loss = None,
    num_groups: Groups = None,
    num_chains: Chains = None,
    num_warmup: Warmup = None,
    num_samples: Samples = None,
    target_ess: TargetEss = None,
    target_rhat: TargetRhat = None,
    max_samples: MaxSamples = None,
    seed: Seed = 0,
    device: Device = None,
    header: Header = None,
    decimal: Decimal = None,
    sheet: Sheet = None,
    encoding: Encoding = None,
    out: Out = None,
    overwrite: Overwrite = False,
) -> None:
    """Cluster the rows of a table."""
    stated = {
        "column_types": _by_column("--column-types", column_types, _column_type),
        "bounds": _by_column("--bounds", bounds, _ends),
    }
    _fit("mixture", context.params | stated, columns=_listed(context, "columns"))


@app.command(context_settings={"allow_extra_args": True})
def growth(
    context: typer.Context,
    data: Table,
    subject: Annotated[
        str, Option(metavar="COL", help="The column of ids: a name, or a position from 1.")
    ],
    time: Annotated[
        str,
        Option(metavar="COL", help="The column of times; if wide, times or columns, with commas."),
    ],
    value: Annotated[
        str, Option(metavar="COL", help="The column of measurements; if wide, several with commas.")
    ],
    covariates: Annotated[
        list[str] | None, Option(metavar="COL ...", help="Numbers or text with fixed effects.")
    ] = None,
    velocity_covariates: Annotated[
        list[str] | None, Option(metavar="COL,...", help="Columns that change velocities too.")
    ] = None,
    birth: Annotated[
        str | None, Option(metavar="COL", help="The column of birth dates, where times are dates.")
    ] = None,
    compare: Annotated[
        list[str] | None,
        Option(metavar="COL,...", help="Subject-level columns, or COL=VALUE, to show by group."),
    ] = None,
    by_level: Annotated[
        bool | None, Option("--by-level", help="Classify by level as well as by velocity.")
    ] = None,
    num_knots: Annotated[int | None, Option(help="How many change points; by default 2.")] = None,
    knots: Annotated[str, Option(help="random, fixed, or times separated by commas.")] = "random",
    time_range: Annotated[
        tuple[float, float] | None,
        Option(metavar="START END", help="Where knots may lie; by default the visits' range."),
    ] = None,
    prior: Annotated[str, Option(help="default or chin2019.")] = "default",
    concentration: Annotated[
        float | None, Option(help="By default learned, with a Gamma(2, 4) prior.")
    ] = None,
    discount: Discount = 0.0,
    loss: Loss = None,
    num_groups: Groups = None,
    num_chains: Chains = None,
    num_warmup: Warmup = None,
    num_samples: Samples = None,
    target_ess: TargetEss = None,
    target_rhat: TargetRhat = None,
    max_samples: MaxSamples = None,
    seed: Seed = 0,
    device: Device = None,
    header: Header = None,
    decimal: Decimal = None,
    sheet: Sheet = None,
    encoding: Encoding = None,
    out: Out = None,
    overwrite: Overwrite = False,
) -> None:
    """Classify the growth curves in a table with one row for each visit, or for each subject."""
    settings = context.params | {"time_range": time_range and list(time_range)}
    if knots not in ("random", "fixed"):
        try:
            settings["knots"] = [float(knot) for knot in knots.split(",")]
        except ValueError:
            raise ValueError(
                f"--knots must be random, fixed or a list of times; got {knots!r}"
            ) from None
    if concentration is None:
        from dpjax.growth.prior import CONCENTRATION_PRIOR

        settings["concentration"] = {"name": "Gamma", **CONCENTRATION_PRIOR}
    _fit(
        "growth",
        settings,
        subject=subject,
        time=time,
        value=value,
        covariates=_listed(context, "covariates") or [],
        velocity_covariates=list(velocity_covariates or ()) or None,
        birth=birth,
        compare=list(compare or ()) or None,
    )


@app.command()
def report(folder: Annotated[Path, Argument(metavar="DIR", help="The folder of a run.")]) -> None:
    """Rebuild summary.csv and report.html, also from a run that is part done."""
    _commands().rebuild_report(folder)


def _listed(context: typer.Context, option: str) -> list[str] | None:
    """The values of an option that takes several: Click leaves all but its first as extras."""
    if context.args and not context.params[option]:
        raise ValueError(f"unexpected argument {context.args[0]!r}; columns go after --{option}")
    return [*(context.params[option] or ()), *context.args] or None


def _by_column(flag: str, entries: list[str] | None, read: Callable[[str], Any]) -> Any:
    """A table of what entries such as COL=VALUE say, or None if there are none."""
    found = {}
    for entry in entries or ():
        try:
            column, value = entry.rsplit("=", 1)
            found[column] = read(value)
        except ValueError:
            example = "share=0:1" if flag == "--bounds" else "stage=ordinal"
            raise ValueError(f"{flag} takes entries such as {example}; got {entry!r}") from None
    return found or None


def _column_type(text: str) -> str | list[str]:
    return [level.strip() for level in text.split(",")] if "," in text else text


def _ends(text: str) -> list[float | None]:
    low, high = (float(end) if end.strip() else None for end in text.split(":"))
    return [low, high]


def _fit(kind: str, options: dict[str, Any], **columns: Any) -> None:
    """Run one fit as a config, so that it resumes and reports as a sweep does."""
    from dpjax.app.configs.config import parse_config

    settings = {
        name: value for name, value in options.items() if value is not None and name not in columns
    }
    path = Path(settings.pop("data"))
    out = settings.pop("out", None)
    overwrite = settings.pop("overwrite")
    reading = {
        name: settings.pop(name, None) for name in ("header", "decimal", "sheet", "encoding")
    }
    settings |= {
        "kind": kind,
        "title": path.name,
        "data": {"path": str(path), **reading, **columns},
    }
    out = Path(out or Path("results", f"{path.stem}-{kind}"))
    config = dataclasses.replace(parse_config(settings, Path.cwd()), command=kind)
    _commands().run_config(config, out, overwrite=overwrite)


def _spelling(command: str | None) -> Any:
    from dpjax.app.configs.spelling import of_command

    return of_command(command)


def _commands() -> Any:
    # JAX would take most of every card, which other processes on this host may need too.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    from dpjax.app import commands

    return commands


def main() -> None:
    """Run the command; a failure that the user can mend is one line on standard error."""
    # Imports make many lasting objects, which the collector would search again and again.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):  # its encoding may lack a letter of a user's name
        sys.stdout.reconfigure(errors="backslashreplace")
    with ending.on_signals() as end:
        end.advice += ", without --overwrite" * ("--overwrite" in sys.argv)
        try:
            app(obj=end)
        except Exception as error:
            sys.exit(ending.describe(error))
