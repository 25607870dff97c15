"""faceveil audit: what protection costs on the user's data, and what an attacker gets."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from faceveil import auditing
from faceveil.cli import options
from faceveil.cli.options import SiteOption, Source
from faceveil.cli.output import JsonOption, emit, note
from faceveil.errors import InputError
from faceveil.site import Site

if TYPE_CHECKING:
    from faceveil.profile import Profile


def _limit(figure: str) -> Any:
    return typer.Option(parser=options.rate, metavar="RATE", help=f"Exit with 1 if {figure}.")


@options.with_source
def audit(
    data: Annotated[Path, typer.Argument(help="A table of people, or a folder of photos or scans.")],
    source: Source,
    output: Annotated[Path, typer.Option("--output", "-o", help="The HTML report to write.")] = Path("report.html"),
    site: SiteOption = options.DEFAULT_SITE,
    profile: Annotated[Path | None, typer.Option(help="A profile's file, in place of the site's.")] = None,
    compare: Annotated[bool, typer.Option("--compare", help="Put every scheme side by side.")] = False,
    export_scores: Annotated[
        Path | None, typer.Option(help="A folder for scores in pyeer's and bob's formats.")
    ] = None,
    max_eer: Annotated[float | None, _limit("the EER with a stolen key is higher")] = None,
    min_tmr: Annotated[float | None, _limit("the TMR at FMR 0.1% with a stolen key is lower")] = None,
    max_fmr: Annotated[float | None, _limit("the FMR at the threshold is higher")] = None,
    max_inversion: Annotated[float | None, _limit("more faces are rebuilt without a key")] = None,
    max_dsys: Annotated[float | None, _limit("linkability is higher")] = None,
    max_leakage: Annotated[float | None, _limit("attributes are guessed better with a stolen key")] = None,
    seed: Annotated[int, typer.Option(min=0, help="The same seed gives the same report.")] = 0,
    scheduler: Annotated[str | None, typer.Option(help="A Dask scheduler, for the attribute classifiers.")] = None,
    as_json: JsonOption = False,
) -> None:
    """Measure accuracy, attack the templates, and write a report. Without a site, it fits a default profile.

    Example: faceveil audit people.csv -o report.html --max-eer 3%
    """
    from faceveil.auditing.report.limits import checked_limits

    limits = checked_limits(
        {
            "max_eer": max_eer,
            "min_tmr": min_tmr,
            "max_fmr": max_fmr,
            "max_inversion": max_inversion,
            "max_dsys": max_dsys,
            "max_leakage": max_leakage,
        }
    )
    if output.suffix.lower() not in (".html", ".htm") or output.is_dir():
        raise InputError(
            f"The report is an HTML file, so it cannot be written to {output}. Name one, as in -o report.html."
        )
    chosen = _profile(profile, site)
    people = source.sample(data, chosen.model if chosen else None)
    report = auditing.audit(chosen, people, compare=compare, seed=seed, scheduler=scheduler)

    broken = report.broken_limits(limits)
    # Printed first, so that a full disk does not cost the figures too.
    emit(as_json, report.to_dict() | {"broken_limits": broken}, report.summary())
    report.save(output)
    note(f"Wrote {output}")
    if export_scores:
        note(f"Wrote {len(report.export_scores(export_scores))} files of scores to {export_scores}")
    for sentence in broken:
        note(sentence)
    if broken:
        raise typer.Exit(1)


def _profile(file: Path | None, folder: Path) -> "Profile | None":
    from faceveil.profile import Profile

    if file is not None:
        return Profile.load(file)
    site = Site(folder)
    # A site that was named but is missing is an error, or the wrong profile would pass unnoticed.
    if folder == options.DEFAULT_SITE and not site.profile_file.exists() and not site.description_file.exists():
        return None
    return site.profile()
