"""What a project keeps of its agents' text and for how long, and its share of the server."""

from itertools import combinations
from typing import Any

from django import forms
from django.conf import settings as server
from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.urls import path
from django.views.decorators.http import require_http_methods

from loopwatch.environment import MASKABLE
from monitor.accounts.roles import Role, is_server_admin
from monitor.actions import settings
from monitor.core import choices
from monitor.models import Managed, ProjectSettings
from monitor.web.access import actor_of, needs, project_of

_MASKS = {
    ",".join(kinds) or "secrets": list(kinds)
    for size in range(len(MASKABLE) + 1)
    for kinds in combinations(MASKABLE, size)
}
_OPTIONS: dict[str, dict[str, Any]] = {"mask": _MASKS, "keep_text": {"true": True, "false": False}}


def _whole(name: str, label: str, help_text: str) -> forms.IntegerField:
    wrong = dict.fromkeys(
        ("invalid", "min_value", "max_value"), f"Give a whole number from 0 to {choices.MOST[name]:,}."
    )
    limits: dict[str, Any] = {"min_value": 0, "max_value": choices.MOST[name], "error_messages": wrong}
    return forms.IntegerField(required=False, label=label, help_text=help_text, **limits)


class SettingsForm(forms.Form):
    """An empty field follows the server."""

    mask = forms.TypedChoiceField(
        required=False,
        coerce=_MASKS.get,
        empty_value=None,
        label="Mask",
        help_text="Each is replaced by a marker before it is stored. Loops are still found.",
    )
    keep_text = forms.TypedChoiceField(
        required=False,
        coerce=_OPTIONS["keep_text"].get,
        empty_value=None,
        label="Text",
        help_text="Without it only exact repeats are found, and caps and blocks by metadata do not work.",
    )
    retention_days = _whole(
        "retention_days",
        "Days to keep events",
        "0 keeps them for ever. A busy project’s may stay a thirtieth longer. Totals and findings stay.",
    )
    finding_retention_days = _whole(
        "finding_retention_days",
        "Days if the trace had a finding",
        "The longer of the two applies to such a trace. 0 keeps its events for ever.",
    )
    events_per_second = _whole(
        "events_per_second",
        "Events a second",
        "Faster senders are told to wait. Halts still reach them. 0 is no limit.",
    )
    judge_per_day = _whole("judge_per_day", "Questions to the judge", "A day. With 0, no text is sent to the judge.")

    def __init__(self, data: Any, row: ProjectSettings, may_limit: bool) -> None:
        initial = {name: getattr(row, name) for name in choices.VARIABLES}
        for name, options in _OPTIONS.items():
            initial[name] = next((word for word, value in options.items() if value == initial[name]), "")
        super().__init__(data, initial=initial)
        defaults = choices.in_force(row.project_id, {})
        for name, field in self.fields.items():
            default = f"Default: {choices.written(name, getattr(defaults, name))}"
            if isinstance(field, forms.ChoiceField):
                named = [(word, choices.written(name, value).capitalize()) for word, value in _OPTIONS[name].items()]
                field.choices = [("", default), *named]
            else:
                field.widget.attrs["placeholder"] = default
            field.disabled = name in choices.LIMITS and not may_limit
            field.show_hidden_initial = True
        days = server.FINDING_RETENTION_DAYS
        longer = "the same" if days == 1 else choices.written("finding_retention_days", days)
        self.fields["finding_retention_days"].widget.attrs["placeholder"] = f"Default: {longer}"
        if not server.JUDGE:
            del self.fields["judge_per_day"]

    @property
    def chosen(self) -> dict[str, Any]:
        """Only what was edited. A page that was left open would otherwise undo another's change, such as masking."""
        edited = [field for field in self if self.data.get(field.html_initial_name) != self.data.get(field.name)]
        return {field.name: self.cleaned_data[field.name] for field in edited if not field.field.disabled}


@needs(Role.ADMIN)
@require_http_methods(["GET", "POST"])
def settings_page(request: HttpRequest) -> HttpResponse:
    project, may_limit = project_of(request), is_server_admin(request.user)
    row = project.chosen_settings()
    form = SettingsForm(request.POST or None, row, may_limit)
    shorter = None
    if form.is_valid():
        shorter = settings.deleting(project, form.chosen)
        if not shorter or request.POST.get("confirmed") == str(shorter.days):
            settings.configure(actor_of(request), form.chosen)
            messages.info(request, "Saved. Events that arrive from now on follow these settings.")
            return redirect("settings")
    context = {"form": form, "may_limit": may_limit, "shorter": shorter}
    return render(request, "settings/page.html", context | {"marks": project.managed.marks(Managed.Kind.SETTING)})


urlpatterns = [path("settings/", settings_page, name="settings")]
