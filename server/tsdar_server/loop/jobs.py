"""Which job the next task does: sampling by the policy, verifying, or measuring."""

from collections.abc import Callable
from dataclasses import dataclass

from sqlalchemy.orm import Session

from tsdar.estimates import better_of
from tsdar.frontier import Frontier
from tsdar.measuring_seeds import along_routes, measuring_frames
from tsdar.shares import Allowances
from tsdar.survey import Survey
from tsdar_server import campaigns
from tsdar_server.db.tables import CampaignRow, RoundRow, TaskRow
from tsdar_server.loop import bundles, rounds, shots, steering, surveys, walkers
from tsdar_server.loop.pace import BUNDLE_S, Pace

PILOT_SHARE = 0.02
PRECISE = 1.3  # measuring stops once no interval spans more than this factor


def launch_next(
    session: Session, campaign: CampaignRow, pace: Pace, frontier: Frontier | None, idle: bool
) -> bool:
    """False if nothing can start until a result is in. With nothing under way, something always can."""
    allowances = rounds.allowances_of(campaign)
    survey = _current_survey(session, campaign, allowances) if frontier else None
    if frontier is None or survey is None:
        bundles.seed(session, campaign, pace, frontier)
        return True
    launched = _Jobs(session, campaign, pace, frontier, survey, allowances).launch(idle)
    surveys.save(session, campaign, survey)
    return launched


def take(session: Session, campaign: CampaignRow, task: TaskRow) -> None:
    """Take in the result of shots or flat walkers."""
    survey = surveys.stored(session, campaign)
    assert survey is not None
    if surveys.settle(campaign, survey, task):
        (shots if task.kind == "shoot" else walkers).take(session, task, campaign, survey)
    surveys.save(session, campaign, survey)


def conclude(session: Session, campaign: CampaignRow) -> None:
    if (survey := surveys.of_round(session, campaign, campaign.round)) and survey.stints:
        walkers.update_estimates(session, campaign, survey)
        surveys.save(session, campaign, survey)


def _current_survey(session: Session, campaign: CampaignRow, allowances: Allowances) -> Survey | None:
    """A survey begins once the head start of sampling has been analysed, and again if its chart is outdated."""
    if not (allowances.verifying or allowances.measuring):
        return None
    if rounds.adopted(session, campaign).frames < allowances.head_start:
        return None
    survey = surveys.of_round(session, campaign, campaign.round)
    if survey is None or _outgrown(session, campaign, survey, allowances):
        survey = surveys.begin(session, campaign, campaign.round)
    return survey if survey and campaign.planned_frames >= survey.resting_until else None


def _outgrown(session: Session, campaign: CampaignRow, survey: Survey, allowances: Allowances) -> bool:
    """Whether its chart was drawn for a user's early shots, or for a smaller budget, and so may lack a route."""
    if survey.round == campaign.round:
        return False
    if not survey.piloted and not survey.in_flight:
        return True
    growth = allowances.head_start / session.get_one(RoundRow, (campaign.id, survey.round)).frames
    left = campaigns.schedule_of(campaign).budget_frames - campaign.planned_frames
    if min(left, allowances.most_measuring) < survey.used("measure"):
        return False
    # The more sampling the chart has missed, the more of the measuring is worth repeating.
    return survey.used("refine") + survey.used("measure") < (growth - 1) * left / 2


@dataclass
class _Jobs:
    session: Session
    campaign: CampaignRow
    pace: Pace
    frontier: Frontier
    survey: Survey
    allowances: Allowances

    def __post_init__(self) -> None:
        pace, spent = self.pace, self.survey.spent
        self.left = pace.budget_frames - self.campaign.planned_frames
        self.usual = round(BUNDLE_S / pace.segment_s * pace.frames_per_segment)
        self.to_measure = min(self.allowances.most_measuring - self.survey.used("measure"), self.left)
        self.sampled = self.campaign.planned_frames - sum(spent.values())
        self.steps_per_frame = campaigns.schedule_of(self.campaign).steps_per_frame
        wanted = self.to_measure > 0 and not self._precise()
        self.method = (
            self.survey.method(self.to_measure * self.steps_per_frame, self.steps_per_frame)
            if wanted
            else None
        )

    def launch(self, idle: bool) -> bool:
        """The job that is furthest behind its share goes first. Sampling also gets whatever no other job wants."""
        survey, allowances = self.survey, self.allowances
        if not survey.piloted and self._pilot():
            return True
        jobs: list[tuple[float, Callable[[], bool]]] = []
        if survey.pilot and allowances.verifying:
            jobs.append((survey.used("refine") / allowances.verifying, self._verify))
        if self.method:
            jobs.append((survey.used("measure") / allowances.measuring, self._measure))
        waiting = bool(self.method) or (survey.piloted and survey.pilot is None)
        if self.sampled < allowances.sampling or not waiting:
            jobs.append((self.sampled / max(allowances.sampling, 1), self._sample))
        return any(job() for _, job in sorted(jobs, key=lambda job: job[0])) or (idle and self._sample())

    def _precise(self) -> bool:
        by_markov = rounds.findings(rounds.adopted(self.session, self.campaign)).estimates
        found = better_of(self.survey.estimates, by_markov)
        return found is not None and found.widest <= PRECISE

    def _sample(self) -> bool:
        bundles.seed(self.session, self.campaign, self.pace, self.frontier)
        return True

    def _pilot(self) -> bool:
        room, length = (
            min(int(PILOT_SHARE * self.pace.budget_frames), self.left),
            self.pace.frames_per_segment,
        )
        return room >= length and shots.launch_pilot(
            self.session, self.campaign, self.survey, self.frontier, room, length
        )

    def _verify(self) -> bool:
        share = self.allowances.verifying
        named = steering.focus(
            self.session, self.campaign, self.campaign.round, self.survey.chart.pairs
        ).pairs
        self.survey.pairs = self.survey.chart.pairs if named is None else named
        return shots.launch_trials(
            self.session,
            self.campaign,
            self.survey,
            steering.steered(self.session, self.campaign, self.frontier),
            share,
            min(share - self.survey.used("refine"), self.left),
            self.usual,
            walking=self.method == "flat walkers",
            patient=2 * self.survey.used("measure") < self.allowances.measuring,
        )

    def _measure(self) -> bool:
        if self.method == "flat walkers":
            return walkers.launch(
                self.session,
                self.campaign,
                self.survey,
                self.frontier,
                self.pace.bundles_under_way,
                min(self.allowances.measuring, self.survey.used("measure") + self.left),
                self.to_measure,
                self.usual,
            )
        shot_frames = self.survey.longest_shot_steps / self.steps_per_frame
        length = measuring_frames(self.pace.frames_per_segment, shot_frames, self.allowances.measuring)
        before = self.campaign.planned_frames
        bundles.seed(
            self.session, self.campaign, self.pace, self.frontier, along_routes, self.to_measure, length
        )
        self.survey.spent["measure"] += self.campaign.planned_frames - before
        return True
