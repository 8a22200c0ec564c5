"""The Halt button."""

from django import forms
from django.http import HttpRequest, HttpResponse, HttpResponseBadRequest
from django.views.decorators.http import require_POST

from monitor import control, limits
from monitor.models import Trace


class HaltForm(forms.Form):
    trace = forms.ModelChoiceField(Trace.objects.all(), error_messages={"invalid_choice": "This trace was removed."})
    reason = forms.CharField(required=False, max_length=limits.COMMAND_CHARS)


@require_POST
def halt(request: HttpRequest) -> HttpResponse:
    form = HaltForm(request.POST)
    if not form.is_valid():
        problems = " ".join(str(problem) for problems in form.errors.values() for problem in problems)
        return HttpResponseBadRequest(problems, content_type="text/plain; charset=utf-8")
    control.halt(form.cleaned_data["trace"], request.user.get_username(), form.cleaned_data["reason"])
    return HttpResponse(status=204)
