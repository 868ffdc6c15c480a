"""Fill in the templates. Everything is escaped unless a template says otherwise."""

from functools import cache
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from pydantic import ByteSize
from pydantic_core import to_json

from tsdar.units import counted, format_time
from tsdar_server.views import assets, figure, wording


def render(template: str, **values: Any) -> str:
    return _environment().get_template(template).render(values)


def as_json(value: Any, **_: Any) -> str:
    """Arrays become lists, and what is not finite becomes null: a gap in a figure."""
    return to_json(value, inf_nan_mode="null", fallback=lambda array: array.tolist()).decode()


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("tsdar_server"),
        autoescape=True,
        undefined=StrictUndefined,
        lstrip_blocks=True,
    )
    environment.policies["json.dumps_function"] = as_json
    environment.globals |= {"assets": assets, "say": wording, "counted": counted, "colour": figure.colour}
    environment.filters |= {
        "time": format_time,
        "bytes": lambda size: ByteSize(size).human_readable(True, " "),
    }
    return environment
