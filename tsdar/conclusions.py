"""What a campaign has shown: the estimates and frames to report, and what has converged."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations

import numpy as np

from tsdar import committors, verification
from tsdar.committors import FEWEST_FRAMES, HOPELESS, Outcomes
from tsdar.estimates import WIDEST, Estimates, better_of, disagree
from tsdar.findings import Findings, FoundFrame
from tsdar.plan import Schedule
from tsdar.results import Check, Committor, Estimate
from tsdar.shares import Allowances
from tsdar.state_links import Pair, joined, links_of
from tsdar.survey import Survey
from tsdar.units import format_time
from tsdar.verification import ENOUGH_TO_REPLACE, FIRST_SHOTS, Trial
from tsdar.walker_estimates import LONGER

MOST_FRAMES, USUAL_FRAMES = 100, 20  # for each pair: verified ones, and any
# To have converged:
FEWEST_VERIFIED, FEWEST_CROSSINGS = 20, 5
ROUNDS_TO_SETTLE = 30  # with the same states, where that is less than half of the sampling
MATTERS = 0.5  # of the most attention that flat walkers give a pair

MORE = "Extend the budget."
MORE_AFTER = {  # each stop_reason that a larger budget would not overcome
    "wall_time": "Raise sampling.wall_time.",
    "disk_limit": "Raise sampling.disk_limit.",
    "cancelled": "This campaign was cancelled: start a new one to go further.",
}


@dataclass(frozen=True)
class Frame:
    found: FoundFrame
    committor: Committor | None = None
    verified: bool = False


@dataclass(frozen=True)
class Barrier:
    pair: Pair
    frames: list[Frame]  # best first
    crossings: int | None
    weighted: bool = False
    tried: int = 0
    mean: Estimate | None = None
    spread: Estimate | None = None
    histogram: tuple[int, ...] = ()
    ensemble_verified: bool = False

    @property
    def verified(self) -> int:
        return sum(frame.verified for frame in self.frames)


@dataclass(frozen=True)
class Conclusions:
    findings: Findings
    survey: Survey | None
    history: list[tuple[int, int]]  # the latest rounds' frames and numbers of states
    schedule: Schedule | None  # None where nothing is simulated
    allowances: Allowances | None
    superseded: bool = False  # whether shots or walkers ran under cores that have since been drawn again
    inherited: Sequence[Trial] = ()  # those of their frames that still hold
    more: str = MORE  # how to get more data

    @cached_property
    def estimates(self) -> Estimates:
        walked, markov = self.survey.estimates if self.survey else None, self.findings.estimates
        best = better_of(walked, markov) or Estimates()
        # Where neither says anything, the reasons that matter are those of the method in use.
        given_up = self.survey and self.survey.walkers_gave_up and not best.hidden_motion
        return markov if markov and given_up and not best.known else best

    @property
    def by_walkers(self) -> bool:
        return self.survey is not None and self.estimates is self.survey.estimates

    @cached_property
    def barriers(self) -> list[Barrier]:
        found = {
            barrier.between: Barrier(
                barrier.between, [Frame(frame) for frame in barrier.frames], barrier.crossings
            )
            for barrier in self.findings.transition_states
        }
        own = self.survey.trials if self.survey else []
        if self.survey and self.survey.weighed:
            found |= {pair: _drawn(pair, offers) for pair in found if (offers := self.survey.offers(pair))}
        for pair, tried in verification.better_tested(own, self.inherited).items():
            is_own = any(tried[0] is trial for trial in own)
            if pair in found or (self.survey and pair in self.survey.chart.pairs):
                weighed = is_own and self.survey is not None and self.survey.weighed
                found[pair] = _judged(pair, tried, found.get(pair), weighed)
        return [found[pair] for pair in sorted(found)]

    @property
    def notes(self) -> list[str]:
        notes = list(self.estimates.doubts)
        walked, markov = self.survey and self.survey.estimates, self.findings.estimates
        if self.inherited or self.superseded:
            kept = " Frames between two states that did not change keep their committors."
            notes.append(
                "The states changed after shots had been run, or a larger budget had their cores drawn again. "
                f"What was measured with the old cores is left out.{kept if self.inherited else ''}"
            )
        if walked and markov and disagree(walked, markov):
            notes.append(
                "A Markov model of the sampling disagrees with the flat walkers, whose estimates are given."
            )
        if why := self._why_unmeasured():
            notes.append(why)
        for barrier in self.barriers:
            between = "between states {} and {}".format(*barrier.pair)
            if not barrier.tried:
                notes.append(
                    f"No shots have been run {between}: its committors are null, and its frames unverified."
                )
            elif not barrier.verified:
                ensemble = "passes" if barrier.ensemble_verified else "has not passed"
                notes.append(
                    f"Single frames {between} are unverified. Their ensemble {ensemble} the committor test."
                )
        return notes

    @property
    def checks(self) -> list[Check]:
        """A job that was given no share is not judged."""
        checks = [self._check_states()]
        if self.allowances is None or self.allowances.verifying:
            checks.append(self._check_barriers())
        if self.allowances is None or self.allowances.measuring or self.estimates.known:
            checks.append(self._check_estimates())
        return checks

    def _why_unmeasured(self) -> str | None:
        if self.schedule is None or self.allowances is None or (self.survey and self.survey.estimates):
            return None
        if len(self.findings.states) < 2 or self.estimates.known:
            return None
        null = "Populations, passage times and barriers are null"
        if not self.allowances.measuring:
            return f"{null}: measuring has no share of the budget."
        if self.superseded and not (self.survey and self.survey.pilot):
            return f"{null}: the states changed, so measuring must begin again. {self.more}"
        if self.survey is None or self.survey.pilot is None:
            return f"{null}: measuring has not begun. It follows exploring. {self.more}"
        if self.survey.pilot.slow or self.survey.setbacks:
            return f"{null}: flat walkers do not suit these barriers, and a Markov model needs more data. {self.more}"
        needed = format_time(
            float(f"{self.survey.pilot.fewest_walking_steps * self.schedule.timestep_ps:.2g}")
        )
        other = (
            ", and a Markov model more data" if self.survey.method(0, self.schedule.steps_per_frame) else ""
        )
        return f"{null}: flat walkers need at least {needed} of the budget to themselves{other}. {self.more}"

    def _check_states(self) -> Check:
        count = len(self.findings.states)
        if count < 2:
            advice = f"{self.more} Or give a second starting structure, or other features."
            return Check(
                subject="states", converged=False, reason="No barrier has been crossed.", advice=advice
            )
        if not self.findings.distinct:
            return Check(
                subject="states",
                converged=False,
                reason=f"{count} states were asked for, but the data does not show barriers between so many.",
                advice="Ask for fewer, or leave their number to be chosen. If there are so many, add more data.",
            )
        if self.allowances is None:
            often = bool(self.estimates.populations) and all(self.estimates.populations)
            shown = "pass often between" if often else "do not show an equilibrium between"
            reason = f"The trajectories {shown} the {count} states."
            advice = "Add unbiased trajectories, or give the campaign a budget."
            return Check(subject="states", converged=often, reason=reason, advice=None if often else advice)
        now = self.history[-1][0]
        since = min(
            frames for frames, _ in self.history if all(n == count for f, n in self.history if f >= frames)
        )
        stood = sum(frames >= since for frames, _ in self.history)
        settled = (2 * since <= now or stood >= ROUNDS_TO_SETTLE) and now >= self.allowances.head_start
        reason = f"The same {count} states have stood for the last {1 - since / now:.0%} of the sampling."
        reason = reason if since < now else f"The {count} states date from the latest round."
        return Check(
            subject="states", converged=settled, reason=reason, advice=None if settled else self.more
        )

    @cached_property
    def _pairs_that_matter(self) -> list[Pair]:
        if (survey := self.survey) is None:
            return list(combinations(range(len(self.findings.states)), 2))
        attention = dict(zip(survey.chart.pairs, survey.attention or [], strict=False))
        least = MATTERS * max((attention.get(pair, 1) for pair in survey.pairs), default=0)
        return [pair for pair in survey.pairs if attention.get(pair, 1) >= least]

    def _unjoined(self) -> Pair | None:
        """Two states that matter, with no chain of transition states between them."""
        chained = joined(links_of((barrier.pair for barrier in self.barriers), len(self.findings.states)))
        return next((pair for pair in self._pairs_that_matter if not chained[pair]), None)

    def _check_barriers(self) -> Check:
        judged = [barrier for barrier in self.barriers if barrier.pair in self._pairs_that_matter]
        unjoined = self._unjoined() if judged else None
        settled = bool(judged and not unjoined) and all(
            (barrier.verified >= FEWEST_VERIFIED or barrier.ensemble_verified)
            and (barrier.crossings or 0) >= FEWEST_CROSSINGS
            for barrier in judged
        )
        reasons = [
            f"Between {barrier.pair[0]} and {barrier.pair[1]}: {barrier.verified} verified frames of {barrier.tried} "
            f"tried{', the ensemble passes' * barrier.ensemble_verified}; independent crossings: {barrier.crossings}."
            for barrier in judged
            if barrier.tried
        ]
        none = "No shots have been run." if judged else "None has been found."
        gap = " No transition state leads from state {} to {}.".format(*unjoined) if unjoined else ""
        advice = self.more if self.allowances else "Shots need a system that can be simulated, and a budget."
        return Check(
            subject="transition states",
            converged=settled,
            reason=(" ".join(reasons) or none) + gap,
            advice=None if settled else advice,
        )

    def _check_estimates(self) -> Check:
        widest = self.estimates.widest
        reason = f"The widest interval of a population or a passage time spans a factor of {widest:.2g}."
        if widest == float("inf"):
            reason = f"{'Some' if self.estimates.known else 'All'} populations and passage times are unknown."
        advice = next(iter(self.estimates.doubts), None) if widest == float("inf") else None
        if not (self.survey and self.survey.pilot and self.survey.pilot.slow):
            advice = self._why_unmeasured() or advice
        if advice and self.more != MORE:
            advice = advice.replace(LONGER, self.more)
        more = self.more if self.allowances else "Add more trajectories."
        return Check(
            subject="estimates",
            converged=widest <= WIDEST,
            reason=reason,
            advice=None if widest <= WIDEST else advice or more,
        )


def _drawn(pair: Pair, offers: list[Trial]) -> Barrier:
    """Frames that flat walkers screened, by their weights, for a pair whose frames no shots have tested."""
    drawn = verification.choose(offers, [], USUAL_FRAMES, np.random.default_rng(0))
    crossings = len({trial.crossing for trial in drawn})
    return Barrier(pair, [Frame(_found(trial)) for trial in drawn], crossings, weighted=True)


def _found(trial: Trial) -> FoundFrame:
    return FoundFrame(segment=trial.frame[0], frame=trial.frame[1], ood_score=trial.ood_score, whole=True)


def _judged(pair: Pair, tried: list[Trial], untested: Barrier | None, weighed: bool) -> Barrier:
    """Once flat walkers have brought frames that hold up, only theirs are reported."""
    walked = [trial for trial in tried if trial.source == "walkers"]
    others_verified = len(verification.verified([trial for trial in tried if trial.source == "policy"]))
    holds_up = len(verification.verified(walked)) >= min(others_verified, ENOUGH_TO_REPLACE)
    boltzmann = len(walked) >= FEWEST_FRAMES and holds_up
    family = walked if boltzmann else [trial for trial in tried if not trial.asked]
    verified = {trial.frame for trial in verification.verified(walked if boltzmann else tried)}
    ranked = sorted(tried, key=lambda trial: -trial.outcomes.evidence)
    best = [trial for trial in ranked if trial.frame in verified]
    others = [
        t for t in ranked if t.frame not in verified and (t.source == "walkers" if boltzmann else not t.asked)
    ]
    hopeful = [trial for trial in others if trial.outcomes.evidence > HOPELESS]
    if not best and not hopeful:  # those whose shots went both ways are the nearest misses
        hopeful = [trial for trial in others if trial.outcomes.first and trial.outcomes.second] or others[:3]
    best += hopeful[: max(USUAL_FRAMES - len(best), 0)]
    best = verification.distinct(best)[:MOST_FRAMES]
    if untested and not best:
        return untested
    firsts = [Outcomes.of(trial.ends[:FIRST_SHOTS], pair) for trial in family]
    ensemble = committors.describe_ensemble(firsts)
    return Barrier(
        pair=pair,
        frames=[Frame(_found(trial), trial.outcomes.committor(), trial.frame in verified) for trial in best],
        crossings=len({trial.crossing for trial in best}),
        weighted=boltzmann and weighed,
        ensemble_verified=committors.ensemble_passes(firsts),
        tried=len(family),
        mean=ensemble and ensemble[0],
        spread=ensemble and ensemble[1],
        histogram=tuple(committors.histogram([trial.outcomes for trial in family])),
    )
