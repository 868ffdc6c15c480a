"""Issue and revoke named tokens."""

from fastapi import APIRouter, Request
from sqlalchemy import select

from tsdar.operations import Caller, IssuedToken, NewToken, Token, TokenName
from tsdar.schemas import Page
from tsdar_server import tokens
from tsdar_server.api.dependencies import Reading
from tsdar_server.db.access import TokenRow

router = APIRouter(prefix="/tokens", tags=["tokens"])


@router.get("/me")
async def identify_caller(request: Request) -> Caller:
    """The name and role of the token that asks."""
    return request.state.caller


@router.post("", status_code=201)
def create_token(body: NewToken, request: Request) -> IssuedToken:
    """Only the service's own token may create, list and revoke others."""
    return request.app.state.tokens.issue(body)


@router.get("")
def list_tokens(session: Reading) -> Page[Token]:
    rows = session.scalars(select(TokenRow).order_by(TokenRow.name))
    return Page(items=[tokens.describe(row) for row in rows])


@router.delete("/{token_name}", status_code=204)
def revoke_token(token_name: TokenName, request: Request) -> None:
    request.app.state.tokens.revoke(token_name)
