"""Pin and ban seeds in a running campaign."""

from fastapi import APIRouter

router = APIRouter()
