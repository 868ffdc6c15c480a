"""The campaign file's schema, which is also the body of POST /campaigns. None means "choose for me"."""

from typing import Annotated, Literal, Self

from pydantic import ByteSize, Field, StrictBool, StrictInt, model_validator

from tsdar.errors import InputError
from tsdar.feature_spec import FeatureSpec
from tsdar.mechanism import MechanismSpec
from tsdar.shares import Shares
from tsdar.steering_spec import Steering
from tsdar.system_spec import SystemSpec
from tsdar.table import AUTO, Table
from tsdar.units import PositiveTime, Pressure, Rate, Temperature, Time, WallTime, format_time

MAX_STATES = 12
MAX_RANDOM_SEED = 2**63 - 1


Name = Annotated[str, Field(min_length=1, max_length=200, pattern=r"^[^\x00-\x1f\x7f]*$")]
Origin = Literal["equilibrium", "seeded", "biased"]
# Looked up only where it is to run: a client need not have a plug-in, and a stored campaign outlives it.
PolicyName = Annotated[Name, Field(examples=["tsdar", "least-counts", "ood", "max-entropy", "plain"])]


class DynamicsSpec(Table):
    temperature: Temperature | None = None
    timestep: PositiveTime | None = None
    friction: Rate | None = None
    ensemble: Literal["NVT", "NPT"] | None = None
    pressure: Pressure | None = None
    minimisation_steps: StrictInt = Field(200, ge=0, le=1_000_000)
    equilibration: Annotated[Time | None, AUTO] = None


class SamplingSpec(Table):
    policy: PolicyName = "tsdar"
    segment_length: Annotated[PositiveTime | None, AUTO] = None
    frame_interval: Annotated[PositiveTime | None, AUTO] = None
    budget: Time | None = None
    shares: Shares = Shares()
    wall_time: WallTime | None = None
    stop_when_converged: StrictBool = False
    disk_limit: ByteSize | None = Field(None, gt=0)
    random_seed: StrictInt | None = Field(None, ge=0, le=MAX_RANDOM_SEED)


class ModelSpec(Table):
    features: FeatureSpec = "auto"
    n_states: Annotated[Annotated[StrictInt, Field(ge=1, le=MAX_STATES)] | None, AUTO] = None
    lag: Annotated[PositiveTime | None, AUTO] = None


class CampaignSpec(Table):
    name: Name = "campaign"
    dynamics: DynamicsSpec = DynamicsSpec()
    sampling: SamplingSpec = SamplingSpec()
    model: ModelSpec = ModelSpec()
    steering: Steering = Steering()
    mechanism: MechanismSpec = MechanismSpec()

    @model_validator(mode="after")
    def _times_fit_together(self) -> Self:
        sampling, lag = self.sampling, self.model.lag
        if lag and sampling.segment_length and lag >= sampling.segment_length:
            raise InputError(
                f"model.lag is {format_time(lag)}, but segments last {format_time(sampling.segment_length)}, "
                "so none holds a pair of frames that far apart. Shorten the lag or lengthen the segments."
            )
        timestep = ("dynamics.timestep", self.dynamics.timestep)
        interval = ("sampling.frame_interval", sampling.frame_interval)
        for longer in (("sampling.segment_length", sampling.segment_length), ("model.lag", lag), interval):
            for shorter in (timestep, interval):
                if longer[1] and shorter[1]:
                    whole_multiple(longer[0], longer[1], shorter[0], shorter[1])
        return self


class CampaignFile(CampaignSpec):
    system: SystemSpec


class ImportSettings(Table):
    """What a user says about the trajectories that they import."""

    origin: Origin = "equilibrium"
    frame_interval: PositiveTime | None = None
    stride: int | None = Field(None, ge=1, le=10**9)
    seed_segment: int | None = Field(None, ge=0, le=10**12)
    seed_frame: int | None = Field(None, ge=0, le=10**12)

    @model_validator(mode="after")
    def _seed_goes_with_origin(self) -> Self:
        given = {self.seed_segment is not None, self.seed_frame is not None}
        if True in given and (False in given or self.origin != "seeded"):
            raise InputError('seed_segment and seed_frame go together, and only with origin="seeded".')
        return self


def whole_multiple(name: str, time_ps: float, unit_name: str, unit_ps: float) -> int:
    """How many times `unit_ps` goes into `time_ps`, which it must do exactly."""
    count = max(1, round(min(time_ps / unit_ps, 1e18)))
    if abs(count * unit_ps - time_ps) > 1e-6 * time_ps:
        raise InputError(
            f"{name} is {format_time(time_ps)}, which is not a whole multiple of {unit_name} "
            f"({format_time(unit_ps)}). The nearest that is: {format_time(count * unit_ps)}."
        )
    return count
