"""The OpenAPI document, with examples, and in the terms that most tools read."""

from typing import Any

from fastapi import FastAPI

from tsdar_server.api import examples


class DescribedApi(FastAPI):
    def openapi(self) -> dict[str, Any]:
        if self.openapi_schema is None:
            document = examples.added_to(super().openapi())
            _simplify_tuples(document)
            self.openapi_schema = document
        return super().openapi()


def _simplify_tuples(node: Any) -> None:
    """A pair of integers is a list of two. That says the same as `prefixItems`, on which schemathesis fails."""
    if (
        isinstance(node, dict)
        and (members := node.get("prefixItems"))
        and members == members[:1] * len(members)
    ):
        node["items"] = node.pop("prefixItems")[0]
    for child in node.values() if isinstance(node, dict) else node if isinstance(node, list) else ():
        _simplify_tuples(child)
