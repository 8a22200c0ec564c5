from django.urls import include, path, register_converter
from django.urls.converters import StringConverter

from api import health, operator


class AnyText(StringConverter):
    """A trace id may hold slashes and line breaks."""

    regex = r"[\s\S]+"


register_converter(AnyText, "text")

urlpatterns = [
    path("healthz", health.healthz),
    path("readyz", health.readyz),
    path("api/v1/", operator.urls()),
    path("", include("monitor.web.urls")),
]
