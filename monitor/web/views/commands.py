"""The dialogs that halt, pause, resume and steer one trace."""

from collections.abc import Callable
from datetime import timedelta

from django import forms
from django.http import HttpRequest, HttpResponse, HttpResponseBadRequest
from django.views.decorators.http import require_POST

from monitor import limits
from monitor.control import commanding
from monitor.models import Trace


class CommandForm(forms.Form):
    trace = forms.ModelChoiceField(Trace.objects.all(), error_messages={"invalid_choice": "This trace was removed."})
    reason = forms.CharField(required=False, max_length=limits.COMMAND_CHARS)


class PauseForm(CommandForm):
    seconds = forms.IntegerField(min_value=1, max_value=limits.PAUSE_SECONDS)


class SteerForm(CommandForm):
    text = forms.CharField(max_length=limits.COMMAND_CHARS, error_messages={"required": "Write a message."})


@require_POST
def halt(request: HttpRequest) -> HttpResponse:
    form = CommandForm(request.POST)
    if not form.is_valid():
        return refusal(problems(form))
    commanding.halt(form.cleaned_data["trace"], request.user.get_username(), form.cleaned_data["reason"])
    return HttpResponse(status=204)


@require_POST
def pause(request: HttpRequest) -> HttpResponse:
    form = PauseForm(request.POST)

    def act(trace: Trace, actor: str, reason: str) -> bool:
        return commanding.pause(trace, actor, reason, timedelta(seconds=form.cleaned_data["seconds"]))

    return _while_it_runs(request, form, act)


@require_POST
def resume(request: HttpRequest) -> HttpResponse:
    return _while_it_runs(request, CommandForm(request.POST), commanding.resume)


@require_POST
def steer(request: HttpRequest) -> HttpResponse:
    return _while_it_runs(request, SteerForm(request.POST), commanding.steer, "text")


def problems(form: forms.Form) -> str:
    return " ".join(str(problem) for found in form.errors.values() for problem in found)


def refusal(why: str) -> HttpResponse:
    """A dialog shows this, and stays open."""
    return HttpResponseBadRequest(why, content_type="text/plain; charset=utf-8")


def _while_it_runs(
    request: HttpRequest, form: CommandForm, act: Callable[[Trace, str, str], bool], field: str = "reason"
) -> HttpResponse:
    """If somebody else has just done the same, that is as good. If it is too late, the dialog says so."""
    if not form.is_valid():
        return refusal(problems(form))
    trace = form.cleaned_data["trace"]
    if not act(trace, request.user.get_username(), form.cleaned_data[field]):
        if trace.halt:
            return refusal("Too late: this trace has been halted.")
        if not trace.is_open:
            return refusal("Too late: this trace has ended.")
        if not trace.haltable:
            return refusal("This trace comes only through OTLP, which cannot carry a command.")
    return HttpResponse(status=204)
