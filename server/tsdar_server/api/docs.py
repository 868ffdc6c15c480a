"""The API reference, with nothing loaded from elsewhere."""

from fastapi import APIRouter

router = APIRouter()
