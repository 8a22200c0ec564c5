from django.apps import AppConfig
from django.urls import register_converter
from django.urls.converters import StringConverter


class AnyText(StringConverter):
    """A trace id in a route: it may hold slashes and line breaks."""

    regex = r"[\s\S]+"


class MonitorConfig(AppConfig):
    name = "monitor"

    def ready(self) -> None:
        register_converter(AnyText, "text")
