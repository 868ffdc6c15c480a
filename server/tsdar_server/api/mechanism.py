"""What changes on the way from state to state."""

from fastapi import APIRouter

router = APIRouter()
