"""The workflows seen, and the settings of each."""

import re
from datetime import timedelta
from typing import Any

from django import forms
from django.contrib import messages
from django.db import connection
from django.db.models import Count
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.views.decorators.http import require_http_methods, require_safe

from monitor import durations, listening
from monitor.events import clean_text
from monitor.models import Trace, Workflow
from monitor.models.workflow import Patience
from monitor.workflows import configure

PAGE_SIZE = 100
POLLING_TOOLS_CHARS = 10_000
SHORTEST_LIMIT = timedelta(seconds=1)
SHORTEST_HEARTBEAT_LIMIT = timedelta(seconds=15)  # A held poll is noted only every five.

# One step along the index for each name, where DISTINCT would read every trace.
_NAMES = """
    WITH RECURSIVE seen(name) AS (
        SELECT min(workflow) FROM monitor_trace WHERE workflow >= %s
        UNION ALL
        SELECT (SELECT min(workflow) FROM monitor_trace WHERE workflow > name) FROM seen WHERE name IS NOT NULL
    )
    SELECT name FROM seen WHERE name IS NOT NULL LIMIT %s
"""


class LimitField(forms.Field):
    def __init__(self, label: str, help_text: str, default: timedelta, shortest: timedelta = SHORTEST_LIMIT) -> None:
        widget = forms.TextInput({"placeholder": f"{durations.write(default)} (default)", "autocomplete": "off"})
        super().__init__(required=False, label=label, help_text=help_text, widget=widget)
        self._shortest = shortest

    def prepare_value(self, value: Any) -> Any:
        return durations.write(value) if isinstance(value, timedelta) else value

    def to_python(self, value: str | None) -> timedelta | None:
        if not value or value.isspace():
            return None
        if (limit := durations.read(value)) is None:
            raise forms.ValidationError("Write a number and a unit, such as 90 s, 10 min, 2 h or 1 d.")
        if not self._shortest <= limit <= listening.LONGEST_LIMIT:
            shortest, longest = map(durations.write, (self._shortest, listening.LONGEST_LIMIT))
            raise forms.ValidationError(f"Choose a limit from {shortest} to {longest}.")
        return limit


class SettingsForm(forms.Form):
    _default = Patience()

    sensitivity = forms.ChoiceField(
        choices=Workflow.Sensitivity,
        help_text="Low waits for about twice as many wasted steps. High calls a loop sooner, and is wrong more often.",
    )
    polling_tools = forms.CharField(
        required=False,
        max_length=POLLING_TOOLS_CHARS,
        widget=forms.Textarea({"rows": 3, "spellcheck": "false"}),
        help_text="One name a line. Calling these again and again counts as waiting, at any pace.",
    )
    tool_call = LimitField("Tool call", "A tool call that takes longer is hung.", _default.tool_call)
    model_call = LimitField("Model call", "A model call that takes longer is hung.", _default.model_call)
    person = LimitField("Wait for a person", "A longer wait raises a finding.", _default.person)
    heartbeat = LimitField(
        "Heartbeat",
        "A trace whose process stops polling for this long is lost.",
        _default.heartbeat,
        SHORTEST_HEARTBEAT_LIMIT,
    )
    silence = LimitField(
        "Silence", "A trace silent for this long is abandoned, until its next event.", _default.silence
    )

    def clean_polling_tools(self) -> list[str]:
        names = (name.strip() for name in re.split(r"[\r\n,]", self.cleaned_data["polling_tools"]))
        return list(dict.fromkeys(filter(None, names)))


@require_safe
def workflows(request: HttpRequest) -> HttpResponse:
    with connection.cursor() as db:
        db.execute(_NAMES, [clean_text(request.GET.get("from", "")), PAGE_SIZE + 1])
        names = [name for (name,) in db]
    chosen = Workflow.by_name(names)
    running = dict(Trace.objects.filter(status="running").values_list("workflow").annotate(Count("pk")))
    rows = [(name, running.get(name, 0), chosen[name]) for name in names[:PAGE_SIZE]]
    return render(request, "workflows.html", {"rows": rows, "next": names[-1] if len(names) > PAGE_SIZE else None})


@require_http_methods(["GET", "POST"])
def workflow_settings(request: HttpRequest) -> HttpResponse:
    name = clean_text(request.GET.get("name", ""))  # Not in the path, where a browser would resolve a name like `..`.
    if not Trace.objects.filter(workflow=name).exists():
        raise Http404
    workflow = Workflow.by_name([name])[name]
    initial = {"sensitivity": workflow.sensitivity, "polling_tools": "\n".join(workflow.polling_tools)}
    form = SettingsForm(request.POST or None, initial={**initial, **workflow.own_limits})
    if form.is_valid():
        configure(name, form.cleaned_data, request.user.get_username())
        messages.info(request, f"Saved the settings of {f'“{name}”' if name else 'traces with no workflow'}.")
        return redirect("workflows")
    context = {"name": name, "form": form, "limits": [form[field] for field in Patience._fields]}
    return render(request, "workflow.html", context)
