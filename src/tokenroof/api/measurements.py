"""The functions that compare the estimates with measurements."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from tokenroof.api.invocation import Invocation
from tokenroof.api.paths import File, path_or_frame
from tokenroof.base.errors import InputError
from tokenroof.base.files import untracked_reads
from tokenroof.deploy.profiles import add_to_profile, machines_kept_in

if TYPE_CHECKING:
    import polars as pl

    from tokenroof.calibration.calibration import Calibration
    from tokenroof.calibration.validation import Validation


def validate(
    table: "File | pl.DataFrame | None" = None,
    html: File | None = None,
    *,
    scenario: File | None = None,
    save: File | None = None,
    **options: Any,
) -> "Validation":
    """How far the estimates are from a table of measurements, overall and by group.

    Options fill the cells that the table leaves empty. `html` names a page of charts to write.
    """
    from tokenroof.calibration import sources, validation

    given = [] if table is None else [path_or_frame(table)]
    call = Invocation("validate", options, scenario, save, html, inputs=given)
    result = validation.validate(*sources.read_measurements(given, call.scenario, call.library))
    return call.finish(result, {"table": _names(given)})


def calibrate(
    *files: "File | pl.DataFrame",
    out: File | None = None,
    scenario: File | None = None,
    save: File | None = None,
    html: File | None = None,
    **options: Any,
) -> "Calibration":
    """Whether your measurements are normal, and a profile that fits the estimates to your machine.

    `files` are tables of points or benchmarks' result files. `out` or `save` names the profile.
    """
    from tokenroof.calibration import calibration, sources

    if out is not None and save is not None:
        raise InputError("out and save both name the profile; keep one.")
    target = save if out is None else out
    profile = None if target is None else Path(target)
    given = [path_or_frame(file) for file in files]
    call = Invocation("calibrate", options, scenario, None, html, outputs=[target], inputs=given)
    with untracked_reads():  # the profile is read only to add to it, so it is not an input
        kept = machines_kept_in(profile) if profile else []
    data, warnings = sources.read_measurements(given, call.scenario, call.library)
    result = calibration.calibrate(
        data, call.library.fitted.constants, str(profile) if profile else None, warnings
    )
    call.check_outputs()
    if profile and result.machines:
        add_to_profile(kept, result.machines, profile)
    return call.finish(result, {"files": _names(given)})


def _names(sources: "list[Path | pl.DataFrame]") -> list[str]:
    return [str(source) if isinstance(source, Path) else "a frame" for source in sources]
