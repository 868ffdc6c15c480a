"""Shots from any frame."""

from fastapi import APIRouter

router = APIRouter()
