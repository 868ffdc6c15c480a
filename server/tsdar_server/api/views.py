"""What the dashboard draws."""

from fastapi import APIRouter

router = APIRouter()
