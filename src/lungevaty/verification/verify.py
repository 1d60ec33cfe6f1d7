"""Whether this machine, with these weights, gives the numbers that it should."""

import platform
import sys
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import torch

from lungevaty.batch.inputs import Inputs, PathLike, gather_scans
from lungevaty.batch.pipeline import Step
from lungevaty.batch.progress import with_progress
from lungevaty.batch.runner import open_runner
from lungevaty.batch.tasks import Task
from lungevaty.cohorts.nlst_inputs import read_series_index
from lungevaty.core.atomic import write_text
from lungevaty.core.downloads import DEFAULT_MODEL, DownloadError
from lungevaty.core.errors import InputError
from lungevaty.core.options import MaskScheme, Precision, SegmenterName
from lungevaty.core.prediction import OWN_MASK, Refusal
from lungevaty.core.scan import Scan
from lungevaty.inference.model import Model, load_model
from lungevaty.inference.steps import Prepared
from lungevaty.models.folder import open_model
from lungevaty.models.sources import ModelSource, Outline, locate, outline_of
from lungevaty.reports.page import render_page
from lungevaty.segmentation.segmenter import SegmenterSettings, ensure_weights, segmenter_settings
from lungevaty.tables.table import write_table
from lungevaty.verification import checks
from lungevaty.verification.checks import Compared, Finding
from lungevaty.verification.comparing import BUILTIN, EVERY_SLICE, SEARCHED, Comparer, largest_difference
from lungevaty.verification.crops import crop_with_each
from lungevaty.verification.idc import fetch_series
from lungevaty.verification.reference import Reference


@dataclass(frozen=True)
class Verification:
    findings: list[Finding]
    notes: list[str]  # on what was not checked
    page: Path

    @property
    def passed(self) -> bool:
        return bool(self.findings) and all(finding.outcome != "FAIL" for finding in self.findings)

    @property
    def verdict(self) -> str:
        if self.passed:
            return "PASSED: every check of this set-up is within its tolerance."
        failures = dict.fromkeys(finding.check.meaning for finding in self.findings if finding.outcome == "FAIL")
        return " ".join(["FAILED:", *(failures or ["No scan could be compared."])])

    def text(self) -> str:
        lines = [
            f"{each.outcome:4}  {each.check.title}: {each.value:.2g} "
            f"(tolerance {each.check.tolerance:g}, {each.scans} compared)"
            for each in self.findings
        ]
        return "\n".join([*lines, *self.notes, self.verdict])


def verify(
    inputs: Inputs,
    out: PathLike,
    *,
    model: ModelSource = DEFAULT_MODEL,
    against: PathLike | None = None,
    scans: int = 20,
    segmenter: SegmenterName | str | None = None,
    segmenter_weights: PathLike | None = None,
    device: str = "auto",
    precision: Precision | str = Precision.AUTO,
    workers: int | None = None,
) -> Verification:
    """Compare the fast path with plain float32, the built-in crop with lungmask's, and the scores with `against`.

    With no inputs, `scans` of the series in `against` are fetched from IDC into `out`.
    """
    out, paths = Path(out).absolute(), locate(model)
    outline, reference = outline_of(paths[0]), Reference(Path(against)) if against else None
    example = outline.published.example(paths[0]) if outline.published else None
    if not (inputs or reference or example):
        raise InputError("Name some scans, or the authors' predictions with --against.")
    own, notes = SegmenterName(segmenter or outline.segmenter), []
    unet = SegmenterName.LUNGMASK if own is SegmenterName.BUILTIN else own
    ways = _segmenters(outline, segmenter_settings(unet, segmenter_weights, device, precision))
    try:
        if inputs or reference:
            ensure_weights(ways[SEARCHED])
    except DownloadError:
        if own is unet:
            raise
        ways = {BUILTIN: ways[BUILTIN]}
        notes.append("Not checked: the crop, because lungmask's weights are not on this machine.")
    tuned = load_model(paths, device=device, precision=precision)
    plain = Model(open_model(paths), torch.device("cpu"), torch.float32, tuned=False)
    comparer = Comparer(tuned, plain, SEARCHED if own is unet else BUILTIN)

    chosen = _choose_scans(inputs, reference, scans, out)
    compared: dict[str, Compared] = {}
    with open_runner(len(chosen), workers, None, device) as runner:
        step = Step(partial(crop_with_each, outline.recipe, ways))
        for task, crops in with_progress(runner.start([step], [Task(scan, "") for scan in chosen]), len(chosen)):
            crops = dict.fromkeys(ways, crops.reason) if isinstance(crops, Refusal) else crops
            compared[task.scan.scan_id] = comparer.compare(crops, reference.scores_of(task.scan) if reference else None)
    results = [compared[scan.scan_id] for scan in chosen]
    if example:
        prepared = Prepared(Scan("example"), example.input, OWN_MASK, example.input.grids[0])
        ours = tuned.score(prepared)
        difference = {checks.EXAMPLE.key: largest_difference(ours.scores, example.scores)}
        results.append(Compared(comparer.against_plain(ours, prepared) | difference))
    result = _conclude(results, tuned.precision, notes, out / "verify.html", has_reference=bool(reference))
    if own is unet and not segmenter_weights:  # other weights have no checksum, so the built-in crop must judge them
        result = _without_builtin(result)
    _write(result, results, chosen, _facts(tuned, outline, own))
    return result


def _segmenters(outline: Outline, lungmask: SegmenterSettings) -> dict[str, SegmenterSettings]:
    return {
        BUILTIN: SegmenterSettings(),
        SEARCHED: replace(lungmask, detail=outline.recipe.MASK_DETAIL),
        EVERY_SLICE: replace(lungmask, precision=Precision.FLOAT32),
    }


def _choose_scans(inputs: Inputs, reference: Reference | None, count: int, out: Path) -> list[Scan]:
    if inputs:
        found, refusals = gather_scans(inputs, MaskScheme.BINARY)
        ruled_out = {refusal.scan.scan_id for refusal in refusals}
        found.sort(key=lambda scan: scan.scan_id in ruled_out)
        return (reference.among(found) if reference else found)[:count]
    if reference is None:
        return []
    urls = read_series_index().set_index("series_uid")["url"]
    series = reference.series_to_fetch(count, set(urls.index))
    for number, uid in enumerate(series, start=1):
        print(f"Fetching series {number} of {len(series)} from IDC (NLST, CC BY 4.0).", file=sys.stderr)
        fetch_series(urls[uid], out / "nlst" / uid)
    return [Scan(uid, out / "nlst" / uid, series_uid=uid) for uid in series]


def _conclude(
    results: list[Compared], precision: str, notes: list[str], page: Path, has_reference: bool
) -> Verification:
    crop = checks.SEARCH, checks.CROP_FACE, checks.CROP_SCORE, checks.CROP_REFUSAL
    published = checks.REFERENCE, checks.REFERENCE_MEDIAN, checks.EXAMPLE
    findings = checks.findings_in(results, [*checks.network_checks(precision), *crop, *published])
    refusals = Counter(refusal for result in results for refusal in result.refused)
    notes = [*notes, *(f"{count} scan{'s' * (count > 1)} refused: {how}." for how, count in refusals.items())]
    if not any(finding.check in published for finding in findings):
        notes.append("Not checked: the weights themselves, which takes the authors' predictions (--against).")
        if has_reference:
            findings.append(Finding(checks.REFERENCE, float("nan"), 0))
    return Verification(findings, notes, page)


def _without_builtin(result: Verification) -> Verification:
    """A segmenter that is not in use fails no set-up."""
    aside = checks.CROP_FACE, checks.CROP_SCORE, checks.CROP_REFUSAL
    findings = [replace(finding, decides=finding.check not in aside) for finding in result.findings]
    differs = any(finding.outcome == "note" for finding in findings)
    note = "The built-in crop differs from lungmask's on these scans, so do not score them with --segmenter builtin."
    return replace(result, findings=findings, notes=[*result.notes, *[note] * differs])


def _facts(model: Model, outline: Outline, segmenter: SegmenterName) -> dict[str, str]:
    device = torch.cuda.get_device_name(model.device) if model.device.type == "cuda" else model.device.type
    return {
        "Model": f"{outline.family.name}, hash {model.model_hash}",
        "Segmenter": segmenter.value,
        "Device": f"{device}, {model.precision}",
        "Processor": f"{platform.machine()}, {torch.backends.cpu.get_cpu_capability()}",
        "Software": f"{platform.system()}, Python {platform.python_version()}, PyTorch {torch.__version__}",
    }


def _write(result: Verification, results: list[Compared], scans: Sequence[Scan], facts: dict[str, str]) -> None:
    """The page numbers the scans, and only the table beside it says which is which."""
    columns = list(dict.fromkeys(finding.check.key for finding in result.findings))
    write_text(result.page, render_page("verify.html", result=result, scans=results, columns=columns, facts=facts))
    rows = [
        {"number": number, "scan_id": scan.scan_id, "patient_id": scan.patient_id, "series_uid": scan.series_uid}
        | {key: float(value) for key, value in each.differences.items()}
        for number, (scan, each) in enumerate(zip(scans, results, strict=False), start=1)
    ]
    if rows:
        write_table(result.page.with_name("scans.csv"), rows)
