"""A campaign's [steering] table, worked out for its system. Doing so also checks it."""

import json
from functools import lru_cache

from sqlalchemy.orm import object_session

from tsdar.errors import InputError
from tsdar.features import FeatureSet
from tsdar.regions import Course
from tsdar.spec import ModelSpec
from tsdar.steering_spec import Steering
from tsdar_server import systems
from tsdar_server.db.tables import CampaignRow


def course_of(campaign: CampaignRow) -> Course | None:
    """None if nothing is steered, or the system is not ready."""
    table = campaign.spec.get("steering", {})
    if not any(table.values()):
        return None
    if campaign.system is None:
        raise InputError("A campaign of feature arrays has no atoms or named features to steer by.")
    if campaign.system.status != "ready":
        return None
    request = campaign.spec["model"]["features"]
    cached = _course_slot(json.dumps([campaign.id, campaign.system.id, request, table]))
    if not cached:
        from tsdar_worker.course import set_course
        from tsdar_worker.tasks.featurise import features_for

        session = object_session(campaign.system)
        assert session is not None
        system = systems.prepared(session, campaign.system.id)
        if campaign.features and campaign.features["request"] == request:
            features = FeatureSet.model_validate(campaign.features["definition"])
        else:
            features = features_for(system, ModelSpec.read(campaign.spec["model"]).features)
        cached.append(set_course(system, features, Steering.read(table)))
    return cached[0]


@lru_cache(maxsize=32)
def _course_slot(key: str) -> list[Course]:
    return []
