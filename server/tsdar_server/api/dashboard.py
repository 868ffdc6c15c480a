"""The live dashboard."""

from fastapi import APIRouter

router = APIRouter()
