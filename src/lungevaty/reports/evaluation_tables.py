"""An evaluation's findings as tables, for a paper and for the report."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import pandas as pd

from lungevaty.core.estimate import Estimate
from lungevaty.metrics.analysis import WORKLOAD, Finding, Section
from lungevaty.metrics.horizon import ALL_YEARS
from lungevaty.metrics.lung_rads import ACCEPTED_RISKS
from lungevaty.metrics.measures import FEW_CANCER_PATIENTS, Settings
from lungevaty.reports.printed_table import DOUBTFUL, PrintedTable

SYNTHETIC_NOTICE = "Synthetic data: these results say nothing about real patients."

_NAMES = {
    "roc_auc": "ROC-AUC",
    "pr_auc": "PR-AUC",
    "average_precision": "Average precision",
    "observed": "Observed",
    "expected": "Expected",
    "observed_expected": "Observed / expected",
    "calibration_slope": "Slope",
    "brier": "Brier score",
    "sensitivity": "Sensitivity",
    "specificity": "Specificity",
    "ppv": "PPV",
    "npv": "NPV",
    "flag_rate": "Flag rate",
    "net_benefit": "Net benefit",
}
_FOUR_DIGITS = ("observed", "expected", "brier", "net_benefit", "npv")
_MOST_REASONS = 4


@dataclass(frozen=True, eq=False)
class Results:
    findings: list[Finding]
    settings: Settings
    counts: pd.DataFrame  # model, fate, reason, scans, patients
    characteristics: pd.DataFrame  # as text, a column a group of scans
    warnings: pd.DataFrame  # model, warning, meaning, scans, patients
    provenance: Mapping[str, Mapping[str, str]]  # by model
    notes: list[str]
    synthetic: bool
    deaths: bool  # whether any competed
    precision_metric: str = "pr_auc"  # or average_precision, where ties would flatter the trapezoid
    lung_rads: str = ""  # the name of that model
    category_names: Mapping[float, str] | None = None

    def own(self, section: Section) -> list[Finding]:
        return [each for each in self.findings if each.section is section and not each.minus + each.minus_group]

    def paired(self, section: Section) -> list[Finding]:
        return [each for each in self.findings if each.section is section and each.minus]


def paper_tables(results: Results) -> tuple[PrintedTable, PrintedTable]:
    """Return the paper's Table 1 (ROC-AUC and C-index) and Table 2 (PR-AUC), a row for each model."""
    settings, own, precision = results.settings, results.own(Section.EVERYONE), results.precision_metric
    method = f"in the {settings.convention} convention"
    if settings.resamples:
        method += f", with 95% intervals from {settings.resamples:,} resamples of patients"
    end = f". {SYNTHETIC_NOTICE}" if results.synthetic else "."
    if len({finding.estimate.scans for finding in own if finding.key.metric == "c_index"}) > 1:
        end += " The models scored different scans; compare them by their paired differences."
    why = " It replaces the trapezoid PR-AUC, which is inflated by tied scores." * (precision != "pr_auc")
    return (
        _by_year(results, "Table 1", f"ROC-AUC by year and C-index {method}{end}", own, ["roc_auc"]),
        _by_year(results, "Table 2", f"{_NAMES[precision]} by year {method}{end}{why}", own, [precision]),
    )


def further_tables(results: Results) -> dict[str, PrintedTable]:
    """Return the report's other tables, leaving out those without rows."""
    everyone, ranking = results.own(Section.EVERYONE), ["roc_auc", results.precision_metric]
    calibrated = {finding.model for finding in everyone if finding.key.metric == "expected"}
    between = [finding for finding in results.findings if finding.minus_group]
    in_pairs = sorted(results.paired(Section.SUBGROUP), key=lambda finding: (finding.model, finding.minus))
    in_groups = [*ranking, "observed", "observed_expected", "sensitivity"]
    tied = any("at the threshold" in each.estimate.note for each in everyone if each.key.rule.startswith("flag_rate"))
    layouts: dict[str, tuple[str, str, Sequence[Finding], Sequence[str]]] = {
        "differences": (
            "Paired differences",
            "On the scans that both models scored.",
            results.paired(Section.EVERYONE),
            [*ranking, "sensitivity", "net_benefit"],
        ),
        "later": (
            "Without first-year cancers",
            "ROC-AUC once the scans followed by a diagnosis within a year are left out.",
            results.own(Section.LATER),
            ["roc_auc"],
        ),
        "calibration": (
            "Calibration",
            "Ideally, the ratio and the slope are 1.",
            [finding for finding in everyone if finding.model in calibrated],
            ["observed", "expected", "observed_expected", "calibration_slope", "brier"],
        ),
        "risk_groups": (
            "Risk groups" if calibrated else "Score groups",
            "The cumulative incidence of lung cancer in each group of scans.",
            results.own(Section.RISK_GROUP),
            ["observed", "expected"],
        ),
        "flags": (
            "Operating points",
            "A scan is flagged at or above the threshold."
            + " Scans tied at a flag rate's threshold are flagged in part, as if by lot, to meet the rate." * tied,
            everyone,
            ["sensitivity", "specificity", "ppv", "npv", "flag_rate", "net_benefit"],
        ),
        "categories": (
            "Within Lung-RADS categories",
            "How well each model ranks the scans of one category.",
            results.own(Section.CATEGORY),
            ["roc_auc", "observed_expected"],
        ),
        "subgroups": ("Subgroups", "Each keeps the thresholds of all scans.", results.own(Section.SUBGROUP), in_groups),
        "between": ("Differences between subgroups", "Each subgroup minus the largest.", between, in_groups),
        "within": ("Paired differences in subgroups", "", in_pairs, ["roc_auc"]),
    }
    tables = {name: _by_year(results, *layout) for name, layout in layouts.items()}
    tables |= {"workloads": _at_workloads(results), "skipping": _skipping(everyone)}
    return {name: table for name, table in tables.items() if table.rows}


def _by_year(
    results: Results, title: str, caption: str, findings: Sequence[Finding], metrics: Sequence[str]
) -> PrintedTable:
    """Lay findings out with a column a year. The C-index goes at the end of the ROC-AUC row."""
    c_index = "roc_auc" in metrics
    wanted = [*metrics, *["c_index"] * c_index]
    shown = [each for each in findings if each.key.metric in wanted and not each.key.rule.startswith(WORKLOAD)]
    sizes = _sizes(findings)
    cells: dict[tuple[str, ...], dict[str, str]] = defaultdict(dict)
    for finding in shown:
        key, grouped = finding.key, finding.section not in (Section.EVERYONE, Section.LATER)
        model = f"{finding.model} minus {finding.minus}" if finding.minus else finding.model
        group = finding.group * grouped + f" minus {finding.minus_group}" * bool(finding.minus_group)
        name = _NAMES["roc_auc" if key.metric == "c_index" else key.metric] * (len(metrics) > 1)
        rule = _rule_name(results, finding)
        if rule and (grouped or finding.minus):
            name, rule = f"{name} at {rule}", ""
        labels = (model, group, sizes.get((finding.model, finding.group), "") * grouped, rule)
        if rule and key.threshold is not None:
            cells[*labels, "Threshold"][f"Y{key.year}"] = _threshold_name(results, finding)
        text = _text(finding.estimate, 4 if key.metric in _FOUR_DIGITS else 3)
        if key.metric == "c_index":
            cells[*labels, name]["C-index"] = text + f" (to Y{key.year})" * (key.year not in (None, ALL_YEARS[-1]))
        else:
            cells[*labels, name][f"Y{key.year}"] = text
    headings = ("Model", "Group", "Scans", "Rule", "Measure")
    filled = [index for index in range(len(headings)) if any(labels[index] for labels in cells)]
    columns = [f"Y{year}" for year in ALL_YEARS] + ["C-index"] * c_index
    rows = [[labels[i] for i in filled] + [row.get(column, "") for column in columns] for labels, row in cells.items()]
    caption = " ".join([caption, *_footnotes(finding.estimate for finding in shown)]).strip()
    return PrintedTable(title, caption, [headings[index] for index in filled] + columns, rows, len(filled))


def _sizes(findings: Iterable[Finding]) -> dict[tuple[str, str], str]:
    return {
        (finding.model, finding.group): (
            f"{size.scans:,} scans of {size.patients:,} patients; "
            f"cancer within six years after {size.events:,} scans of {size.event_patients:,} patients"
        )
        for finding in findings
        if (finding.key.metric, finding.key.year) == ("observed", ALL_YEARS[-1]) and (size := finding.estimate)
    }


def _threshold_name(results: Results, finding: Finding) -> str:
    threshold = finding.key.threshold or 0.0
    names = results.category_names if finding.model == results.lung_rads else None
    return (names or {}).get(threshold, f"{threshold:.4g}")


def _rule_name(results: Results, finding: Finding) -> str:
    if finding.key.rule.startswith("threshold=") and finding.model == results.lung_rads:
        return f"threshold {_threshold_name(results, finding)}"
    return finding.key.rule.replace("_", " ").replace("=", " ")


def _at_workloads(results: Results) -> PrintedTable:
    """The first year is the one that a Lung-RADS category is meant to act on."""
    paired = [each for each in results.paired(Section.EVERYONE) if each.minus == results.lung_rads]
    found = {
        (each.key.rule, each.model, each.key.metric, bool(each.minus)): each.estimate
        for each in (*results.own(Section.EVERYONE), *paired)
        if each.key.rule.startswith(WORKLOAD) and each.key.year == 1
    }
    columns = {"Sensitivity": ("sensitivity", False), "Minus Lung-RADS": ("sensitivity", True), "PPV": ("ppv", False)}
    columns |= {"NPV": ("npv", False), "Net benefit": ("net_benefit", False), "Minus Lung-RADS ": ("net_benefit", True)}
    rows = []
    for rule, model in sorted(dict.fromkeys(key[:2] for key in found), key=lambda pair: pair[0]):
        category, flagged = rule.removeprefix(WORKLOAD), found[rule, model, "flag_rate", False]
        share = "" if flagged.value is None else f" flags {flagged.value:.1%} of {flagged.scans:,} scans"
        label = f"Lung-RADS {category} or above{share}; net benefit at {ACCEPTED_RISKS[category]:.0%}"
        estimates = [(found.get((rule, model, *key)), 4 if key[0] in _FOUR_DIGITS else 3) for key in columns.values()]
        rows.append([label, model, *(_text(estimate, digits) if estimate else "" for estimate, digits in estimates)])
    caption = "Cancers within one year, when each model flags as many scans as Lung-RADS does."
    caption = " ".join([caption, *_footnotes(found.values())])
    return PrintedTable("At the workload of Lung-RADS", caption, ["Workload", "Model", *columns], rows, 2)


def _skipping(findings: Iterable[Finding]) -> PrintedTable:
    found = {(f.model, f.key.rule, f.key.metric): f.estimate for f in findings if f.key.rule.startswith("skip=")}
    columns = {
        "Scans saved": ("scans_saved", 0, 1000),
        "Cancers delayed": ("cancers_delayed", 1, 1000),
        "Share of year 2's cancers": ("share_delayed", 3, 1),
        "Cancers before the skipped round": ("cancers_before_skip", 1, 1000),
    }
    rows = [
        [model, f"Lowest {float(rule.removeprefix('skip=')):.0%}"]
        + [_text(found[model, rule, metric], digits, scale) for metric, digits, scale in columns.values()]
        for model, rule in dict.fromkeys(key[:2] for key in found)
    ]
    caption = (
        "For each 1,000 scans, if the patients with the lowest values for year 2 skipped the next yearly round. "
        "A cancer counts as delayed if it was diagnosed in the second year."
    )
    caption = " ".join([caption, *_footnotes(found.values())])
    return PrintedTable("Skipping a year", caption, ["Model", "Skipping", *columns], rows, 2)


def _text(estimate: Estimate, digits: int, scale: float = 1) -> str:
    return estimate.text(digits, scale) + DOUBTFUL * estimate.doubtful


def _footnotes(estimates: Iterable[Estimate]) -> list[str]:
    noted = [estimate for estimate in estimates if estimate.note]
    reasons = list(dict.fromkeys(estimate.note for estimate in noted if estimate.value is None))
    if len(reasons) > _MOST_REASONS:
        reasons[_MOST_REASONS:] = ["and other reasons, which metrics.csv gives"]
    footnotes = [f"Undefined: {'; '.join(reasons)}."] if reasons else []
    if any(estimate.doubtful for estimate in noted):
        footnotes.append(
            f"{DOUBTFUL} Too few events to trust (under {FEW_CANCER_PATIENTS} patients with cancer), or to resample."
        )
    return footnotes
