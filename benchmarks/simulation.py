"""A simulated screening cohort with known truth: do the intervals cover it?

Deaths compete, and are commoner among those at high risk of cancer. A run takes about six minutes of one core.

python benchmarks/simulation.py [--replicates 1000] [--resamples 1000]
"""

import argparse
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit, logit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import auc, average_precision_score, precision_recall_curve, roc_auc_score

from lungevaty.core.options import Convention
from lungevaty.metrics.follow_up import Floats, FollowUp, Forecast, Integers
from lungevaty.metrics.measures import Settings, measure

YEARS = np.arange(1, 7)
THRESHOLD, FLAG_RATE = 0.05, 0.1
YEARLY_MORTALITY = 0.025


@dataclass(frozen=True)
class Simulated:
    patient: Integers
    cancer_days: Floats  # the truth, which censoring hides; infinite if death comes first
    censoring_days: Floats
    forecast: Forecast
    death_days: Floats

    @property
    def follow_up(self) -> FollowUp:
        days = np.min([self.cancer_days, self.death_days, self.censoring_days], axis=0)
        return FollowUp.from_days(self.patient, self.cancer_days == days, days, self.death_days == days)


def simulate(patients: int, seed: int, mortality: float = 0) -> Simulated:
    """Three yearly scans a patient, until cancer or death. They share a hazard, an outcome and most of a score.

    The scores are flat across years and overstate risk, as the published model's do.
    """
    random = np.random.default_rng(seed)
    frailty = random.normal(size=patients)
    cancer_days = np.ceil(random.exponential(365 / (0.008 * np.exp(1.2 * frailty))))
    censoring_days = random.integers(2 * 365 + 30, 11 * 365, patients)
    impression = frailty + 0.5 * random.normal(size=patients)
    death_days = np.full(patients, np.inf)
    if mortality:
        death_days = np.ceil(random.exponential(365 / (mortality * np.exp(0.5 * frailty))))
        cancer_days[cancer_days > death_days] = np.inf
    patient, screen = np.nonzero(np.minimum(cancer_days, death_days)[:, None] > 365 * np.arange(3))
    seen = impression[patient] + 0.25 * random.normal(size=len(patient))
    risks = -np.expm1(-0.009 * np.exp(0.9 * seen)[:, None] * YEARS)
    forecast = Forecast(np.repeat(expit(seen)[:, None], len(YEARS), axis=1), risks)
    cancer, censoring, death = (days[patient] - 365.0 * screen for days in (cancer_days, censoring_days, death_days))
    return Simulated(patient, cancer, censoring, forecast, death)


def true_values(population: Simulated) -> dict[tuple[str, int | None], float]:
    """Return each metric of the standard convention in a large population, without censoring and by other code."""
    truth: dict[tuple[str, int | None], float] = {}
    days, scores = population.cancer_days, population.forecast.scores[:, 0]
    for year in YEARS.tolist():
        case, risks = days <= 365 * year, population.forecast.risks[:, year - 1]
        flagged = risks >= THRESHOLD
        precision, recall, _ = precision_recall_curve(case, scores)
        values = {
            "roc_auc": roc_auc_score(case, scores),
            "pr_auc": auc(recall, precision),
            "average_precision": average_precision_score(case, scores),
            "observed": case.mean(),
            "observed_expected": case.mean() / risks.mean(),
            "brier": np.mean((case - risks) ** 2),
            "calibration_slope": LogisticRegression(C=np.inf, tol=1e-7)
            .fit(logit(risks.clip(max=1 - 1e-7))[:, None], case)
            .coef_.item(),
            "sensitivity": flagged[case].mean(),
            "specificity": 1 - flagged[~case].mean(),
            "ppv": case[flagged].mean(),
            "npv": 1 - case[~flagged].mean(),
            "net_benefit": np.mean(flagged * np.where(case, 1, -THRESHOLD / (1 - THRESHOLD))),
            "sensitivity at a flag rate": np.mean(risks[case] >= np.quantile(risks, 1 - FLAG_RATE)),
        }
        truth |= {(metric, year): float(value) for metric, value in values.items()}
    random, pairs = np.random.default_rng(0), 10 * len(days)
    first, second = random.choice(np.flatnonzero(days < 365 * 6), pairs), random.integers(len(days), size=pairs)
    return truth | {("c_index", 6): float((scores[first] > scores[second])[days[first] < days[second]].mean())}


def coverage(
    convention: Convention, replicates: int, resamples: int, patients: int, population_size: int
) -> dict[tuple[str, int | None], float]:
    """Return, for each metric and year, the share of cohorts whose interval holds the true value."""
    population = simulate(population_size, 0, YEARLY_MORTALITY)
    settings = Settings(convention, resamples, thresholds=(THRESHOLD,), flag_rates=(FLAG_RATE,))
    if standard := convention is Convention.STANDARD:
        truth = true_values(population)
    else:  # what this convention estimates depends on the censoring, so its truth is its value in the population
        limits = measure(population.follow_up, population.forecast, replace(settings, resamples=0), None)
        truth = {(key.metric, key.year): limit.values[0] for key, limit in limits.items()}
    covered: dict[tuple[str, int | None], int] = {}
    for replicate in range(1, replicates + 1):
        cohort = simulate(patients, replicate, YEARLY_MORTALITY)
        cuts = settings.thresholds_of(cohort.forecast) if standard else None
        for key, found in measure(cohort.follow_up, cohort.forecast, settings, cuts).items():
            name = key.metric + " at a flag rate" * key.rule.startswith("flag_rate"), key.year
            if (true := truth.get(name)) is not None:
                estimate = found.estimate()
                inside = (
                    estimate.low is not None and estimate.high is not None and estimate.low <= true <= estimate.high
                )
                covered[name] = covered.get(name, 0) + inside
    return {key: count / replicates for key, count in covered.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--replicates", type=int, default=1000)
    parser.add_argument("--resamples", type=int, default=1000)
    parser.add_argument("--patients", type=int, default=2200)
    options = parser.parse_args()
    for convention in Convention:
        shares = coverage(convention, options.replicates, options.resamples, options.patients, 1_000_000)
        print(f"\nCoverage of the 95% intervals by year, {convention} convention")
        for metric in dict.fromkeys(metric for metric, _ in shares):
            print(f"{metric:28}", *(f"{share:.1%}" for key, share in shares.items() if key[0] == metric), flush=True)


if __name__ == "__main__":
    main()
