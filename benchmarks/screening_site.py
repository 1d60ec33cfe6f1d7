"""A simulated screening site whose true risks are known. It does not follow the model that `adapt` fits.

Each patient has a constant hazard of lung cancer, which rises with age, smoking and two states of the lungs. The score
sees the first state with noise, so that earlier scans add to it. Only the embedding sees the second. The first scan
also finds cancers that were already there. Deaths compete, and the study ends on one date, so later scans are followed
for less time.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import expit, logit
from sklearn.metrics import roc_auc_score

YEARS = np.arange(1, 7)
SCORES, RISKS = ([f"{kind}_{year}" for year in YEARS] for kind in ("score", "risk"))
USELESS = ["bmi", "sex", "kernel", "dose"]

ROUNDS = 3
SCORE_NOISE = 0.9
PREVALENT_YEARS, PREVALENT_DAYS = 1.5, 90  # that much hazard is waiting at the first scan, and is diagnosed this soon
FACTORS = 24


@dataclass(frozen=True, eq=False)
class Site:
    table: pd.DataFrame  # predictions with clinical columns and censored outcomes, by patient and date
    cancer_days: NDArray[np.float64]  # the truth, which censoring hides; infinite for those who die first
    years_in: NDArray[np.float64]  # since the patient's first scan
    hidden: NDArray[np.float64]  # the state that only the embedding sees
    seed: int

    @property
    def first(self) -> NDArray[np.bool_]:
        return self.years_in == 0

    @property
    def cases(self) -> NDArray[np.bool_]:
        return self.cancer_days[:, None] <= 365 * YEARS

    def mean_auc(self, risks: NDArray[np.float64]) -> float:
        return float(np.mean([roc_auc_score(case, risk) for case, risk in zip(self.cases.T, risks.T, strict=True)]))

    def observed_over_expected(self, risks: NDArray[np.float64], scans: NDArray[np.bool_]) -> NDArray[np.float64]:
        return self.cases[scans].mean(axis=0) / risks[scans].mean(axis=0)

    def embeddings(self, width: int) -> dict[str, NDArray[np.float32]]:
        """Mix the score, the hidden state and each patient's anatomy into noisy columns, alike at every site."""
        random, patient = np.random.default_rng([self.seed, 1]), pd.factorize(self.table["patient_id"])[0]
        factors = random.normal(size=(patient.max() + 1, FACTORS))[patient]
        factors[:, 0], factors[:, 3] = logit(self.table["score_1"]), self.hidden
        loadings = np.random.default_rng(0).normal(size=(FACTORS, width)) / np.sqrt(np.arange(1, FACTORS + 1))[:, None]
        vectors = factors.astype(np.float32) @ loadings.astype(np.float32)
        vectors += 0.5 * random.standard_normal(vectors.shape, dtype=np.float32)
        return dict(zip(self.table["scan_id"], vectors, strict=True))

    def best_risks(self, *, priors: bool, clinical: bool, embedding: bool) -> NDArray[np.float64]:
        """Return the true chance of a diagnosis given these inputs, by Bayes' rule. No model ranks better."""
        table, random = self.table, np.random.default_rng(0)
        seen = logit(table["score_1"]).groupby(table["patient_id"] if priors else table["scan_id"], sort=False)
        precision = 1 + (seen.cumcount().to_numpy() + 1) / SCORE_NOISE**2
        mean = seen.cumsum().to_numpy() / SCORE_NOISE**2 / precision
        # Without priors, nobody knows which round a scan is, so each draw takes another scan's.
        total, weight = np.zeros((len(table), len(YEARS))), np.zeros(len(table))
        for state, hidden, age, smokes, years_in in zip(
            *random.normal(size=(2, 200)), *_people(random, 200), random.choice(self.years_in, 200), strict=True
        ):
            cancer, death = _hazards(
                mean + state / np.sqrt(precision),
                self.hidden if embedding else hidden,
                table["age"].to_numpy() if clinical else age,
                (table["smoking"] == "current").to_numpy() if clinical else smokes,
            )
            since = self.years_in if priors else years_in
            prevalent = -np.expm1(-cancer * PREVALENT_YEARS)
            returned = np.where(since == 0, 1, (1 - prevalent) * np.exp(-(cancer + death) * since))
            incident = (cancer / (cancer + death))[:, None] * -np.expm1(-np.outer(cancer + death, YEARS))
            waiting = (prevalent * (since == 0))[:, None]
            total += returned[:, None] * (waiting + (1 - waiting) * incident)
            weight += returned
        return total / weight[:, None]


def _people(random: np.random.Generator, count: int) -> tuple[NDArray[np.int64], NDArray[np.bool_]]:
    return random.integers(55, 75, count), random.random(count) < 0.45


def _hazards(state, hidden, age, smokes):  # noqa: ANN001, ANN202
    """Return the yearly hazards of lung cancer and of death."""
    cancer = 0.003 * np.exp(state + 0.6 * hidden + 0.07 * (age - 64) + 0.6 * smokes)
    return cancer, 0.018 * np.exp(0.3 * state + 0.08 * (age - 64) + 0.5 * smokes)


def simulate_site(patients: int, seed: int) -> Site:
    random = np.random.default_rng(seed)
    (state, hidden), (age, smokes) = random.normal(size=(2, patients)), _people(random, patients)
    cancer, death = _hazards(state, hidden, age, smokes)
    cancer_day, death_day = (np.ceil(random.exponential(365 / hazard)) for hazard in (cancer, death))
    prevalent = random.random(patients) < -np.expm1(-cancer * PREVALENT_YEARS)
    cancer_day[prevalent] = random.integers(1, PREVALENT_DAYS, prevalent.sum())
    cancer_day[~prevalent & (death_day < cancer_day)] = np.inf
    enrolled = random.integers(0, 4 * 365, patients)
    lost_day = np.minimum(9 * 365 - enrolled, np.ceil(random.exponential(365 / 0.03, patients)))
    ended = np.where(np.isfinite(cancer_day), cancer_day, death_day)
    last_day = np.minimum(ended, lost_day)

    scan_day = np.cumsum(random.integers(300, 550, (patients, ROUNDS)) * (np.arange(ROUNDS) > 0), axis=1)
    patient, screen = np.nonzero(scan_day < last_day[:, None])
    day, seen = scan_day[patient, screen], (ended <= lost_day)[patient]
    table = pd.DataFrame(
        {
            "scan_id": [f"scan-{seed}-{number:06}" for number in range(len(patient))],
            "patient_id": [f"patient-{seed}-{number:06}" for number in patient],
            "scan_date": (np.datetime64("2012-01-01") + (enrolled[patient] + day).astype("m8[D]")).astype(str),
            **dict.fromkeys(SCORES, expit(state[patient] + SCORE_NOISE * random.normal(size=len(patient))).round(7)),
            "event": (seen & np.isfinite(cancer_day[patient])).astype(int),
            "days": (last_day[patient] - day).astype(int),
            "died": (seen & np.isinf(cancer_day[patient])).astype(int),
            "age": age[patient],
            "smoking": np.where(smokes, "current", "former")[patient],
            "bmi": random.normal(27, 4, patients).round(1)[patient],
            "sex": random.choice(["F", "M"], patients)[patient],
            "kernel": random.choice(["soft", "standard", "sharp"], len(patient)),
            "dose": random.lognormal(0.5, 0.4, len(patient)).round(2),
        }
    )
    return Site(table, cancer_day[patient] - day, day / 365, hidden[patient], seed)
