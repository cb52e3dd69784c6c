"""The function `reason`, which prices reasoning strategies."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tokenroof.api.invocation import Invocation
from tokenroof.api.paths import File, path_or_frame, refuse_saving_frame
from tokenroof.base.files import exists

if TYPE_CHECKING:
    import polars as pl

    from tokenroof.reasoning.result import Reasoning


def reason(
    model: File | None = None,
    *,
    results: "File | pl.DataFrame | None" = None,
    html: File | None = None,
    scenario: File | None = None,
    save: File | None = None,
    **options: Any,
) -> "Reasoning":
    """What reasoning strategies cost in FLOPs, eFLOPs, seconds and dollars, and the accuracy for a budget.

    `results` is a table file or a polars frame of graded samples. `html` names a page of charts to write.
    """
    from tokenroof.reasoning import analysis

    frame = None if isinstance(results, str | os.PathLike) else results
    refuse_saving_frame(frame, save)
    named = {"model": model, "results": results if frame is None else None}
    call = Invocation("reason", named | options, scenario, save, html)
    source = call.scenario.results if frame is None else frame
    result = analysis.reason(call.scenario, None if source is None else path_or_frame(source), call.library)
    if source is not None and result.model is not None and exists(Path(result.model)):
        # MODEL may be a path relative to the table's folder, so the saved scenario gets the full path.
        call.saved = call.saved.model_copy(update={"model": result.model})
    return call.finish(result)
