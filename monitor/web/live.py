"""A live page and its refreshed part come from one view and one template."""

from typing import Any

from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.utils.cache import add_never_cache_headers

from monitor import health


def render_live(request: HttpRequest, template: str, context: dict[str, Any]) -> HttpResponse:
    layout = "layouts/live_part.html" if getattr(request, "htmx", None) else "layouts/live.html"
    response = render(request, template, {**context, "layout": layout, "analysing": health.worker_answers()})
    add_never_cache_headers(response)
    return response
