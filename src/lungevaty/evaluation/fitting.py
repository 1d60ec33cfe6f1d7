"""What `calibrate` and `adapt` share: the checks before a fit, the judgement of it, and the files that it leaves."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from lungevaty.core.adaptation import Adaptation
from lungevaty.core.calibration import Calibration
from lungevaty.core.errors import InputError
from lungevaty.core.options import DateOrder, SegmenterName
from lungevaty.core.outcome import YEARS
from lungevaty.core.prediction import OWN_MASK
from lungevaty.core.reasons import Caution
from lungevaty.evaluation.risk import check_model_hash, made_with_text, scored_frame, with_warnings
from lungevaty.evaluation.study import load_study
from lungevaty.metrics.calibrating import FOLDS, patient_folds, usable_risk_sets
from lungevaty.metrics.follow_up import Floats, Forecast, Mask
from lungevaty.metrics.measures import Key, Settings, measure
from lungevaty.models.families import family_of
from lungevaty.models.folder import open_model, save_model
from lungevaty.models.sources import ModelSource, locate
from lungevaty.reports.evaluation_tables import SYNTHETIC_NOTICE
from lungevaty.reports.printed_table import PrintedTable
from lungevaty.store.seen_patients import SeenPatients, patients_seen_by, record_seen
from lungevaty.tables.column_names import Renames
from lungevaty.tables.prediction_rows import SCORES
from lungevaty.tables.risks import Risks
from lungevaty.tables.scan_facts import scores_in
from lungevaty.tables.table import TableSource, refuse_overwriting, write_table

RESAMPLES = 1000
CROSS_VALIDATED = f"Each patient is judged by a fit to the other {FOLDS - 1} of {FOLDS} folds."

_CHECKS = {"expected": "Mean risk", "observed": "Observed", "observed_expected": "O/E", "calibration_slope": "Slope"}


@dataclass(frozen=True, eq=False)
class Calibrated:
    calibration: Calibration | Adaptation
    check: str  # a Markdown table of the cross-validated agreement
    notes: list[str]
    counts: str  # of the scans and patients that it was fitted on
    out_of_fold: Path  # predictions for `evaluate`


class Fitting:
    """A model and its predictions for held-out scans, checked to belong together."""

    def __init__(
        self,
        predictions: TableSource,
        model: ModelSource,
        out: Path | str,
        outcomes: TableSource | None,
        split: str | None,
        columns: Renames,
        date_order: DateOrder | None,
    ) -> None:
        self.out = Path(out)
        if self.out.exists() and (not self.out.is_dir() or any(self.out.iterdir())):
            raise InputError(f"{out} already exists. Name a new folder for the model.")
        self.out_of_fold = self.out.resolve().with_name(f"{self.out.resolve().name}.out-of-fold.csv")
        refuse_overwriting(self.out_of_fold, predictions, outcomes)

        self.study = study = load_study(
            predictions, outcomes, split=split, usual_split="dev", renames=columns, date_order=date_order
        )
        if study.split == "train" and split is None:
            raise InputError("These are training scans, on which a model is overconfident. Fit on the dev split.")
        self.table, self.rows = study.files[0].table, study.rows[0]
        self.table.require(*SCORES)
        self.file_scores = scores_in(self.table)
        self.scores, self.follow_up = self.file_scores[self.rows], study.follow_up
        self.sets = usable_risk_sets(self.scores, self.follow_up)
        self.folds = patient_folds(self.follow_up)

        members = locate(model)
        self._stored = open_model(members)
        self.model_hash = self._stored.model_hash
        self._notes = check_model_hash(self.table, self.model_hash)
        self._segmenter = self._segmenter_of_scores() or self._stored.card.segmenter
        self._trained_on = patients_seen_by(members).trained_on
        learned = np.isin(np.arange(len(self.table)), self.rows[pd.Series(study.patient_ids).isin(self._trained_on)])
        if study.split != "train":
            self.table.reject(learned, "the model was trained on this patient, and is overconfident. Remove these rows")

    def finish(self, calibration: Calibration | Adaptation, held_out: Risks, groups: Mapping[str, Mask]) -> Calibrated:
        """Write the model and, beside it, the two files that name patients. `groups` each get an O/E of their own."""
        card = self._stored.card
        synthetic = card.synthetic or self.study.synthetic
        card = replace(card, calibration=calibration, synthetic=synthetic, segmenter=self._segmenter)
        if family_of(card.architecture).texts:
            card = replace(card, calibrated_with_text=made_with_text(self.table, self.rows))
        check = self._agreement(held_out.values, groups)
        write_table(self.out_of_fold, self._out_of_fold_rows(held_out))
        record_seen(self.out, SeenPatients(self._trained_on, set(self.study.patient_ids) - {""}))
        save_model(self.out, replace(self._stored, card=card))
        counts = (
            f"{len(self.scores):,} scans of {self.follow_up.patients:,} patients, with a cancer after "
            f"{self.sets.diagnosed.sum():,} scans of {self.sets.cancer_patients():,} patients"
        )
        notes = [SYNTHETIC_NOTICE] * synthetic + self._study_notes() + self._notes
        return Calibrated(calibration, check, notes, counts, self.out_of_fold)

    def _segmenter_of_scores(self) -> SegmenterName | None:
        names = sorted(set(self.table.text("segmenter").iloc[self.rows]) - {"", OWN_MASK})
        if len(names) > 1:
            raise InputError(
                f"{self.table.path} mixes the segmenters {' and '.join(names)}, whose scores differ. Keep one's rows."
            )
        return SegmenterName(names[0]) if names else None

    def _agreement(self, risks: Floats, groups: Mapping[str, Mask]) -> str:
        settings, years = Settings(resamples=RESAMPLES), range(1, self.sets.years + 1)
        header, rows = ["Year"], [[str(year)] for year in years]
        for group, scans in {"": np.ones(len(risks), dtype=bool), **groups}.items():
            if not scans.any():
                continue
            forecast = Forecast(risks, risks).where(scans)
            measures = measure(self.follow_up.where(scans), forecast, settings, settings.thresholds_of(forecast))
            for metric, heading in ({"observed_expected": f"O/E, {group}"} if group else _CHECKS).items():
                header.append(heading)
                for year, row in zip(years, rows, strict=True):
                    found, digits = measures.get(Key(metric, year)), 4 if metric in ("expected", "observed") else 2
                    row.append(found.estimate().text(digits) if found else "undefined")
        return PrintedTable("Calibration", CROSS_VALIDATED, header, rows).markdown()

    def _out_of_fold_rows(self, held_out: Risks) -> pd.DataFrame:
        """They carry their outcomes and no split, so that `evaluate` needs no option."""
        in_years, in_days = ("y", "time_at_event"), ("event", "days", "died")
        rows = scored_frame(self.table, self.file_scores).iloc[self.rows]
        rows = rows.drop(columns=["split", *in_days, *in_years], errors="ignore")
        outcomes = {
            name: np.asarray(self.study.column(name)) for name in (in_years if self.study.whole_years else in_days)
        }
        rows = rows.assign(patient_id=np.asarray(self.study.patient_ids), **outcomes, fold=self.folds + 1)
        marks = {Caution.CALIBRATED_ON: False, Caution.OTHER_SEGMENTER: False}
        synthetic = self._stored.card.synthetic or self.study.synthetic
        return held_out.added_to(with_warnings(rows, marks | {Caution.SYNTHETIC_MODEL: synthetic}))

    def _study_notes(self) -> list[str]:
        study, notes = self.study, list(self.study.notes)
        fates = study.ledger["fate"].value_counts()
        notes.append(f"Scans: {', '.join(f'{count:,} {fate}' for fate, count in fates.items())}.")
        if study.whole_years:
            notes.append("The outcomes are in whole years: a scan without cancer counts as followed through its last.")
        if study.split == "test":
            notes.append("These are test scans. Judge the model on other patients, or by its out-of-fold predictions.")
        if self.sets.years < YEARS:
            notes.append(f"Follow-up reaches only year {self.sets.years}, so later years get no risk.")
        return notes
