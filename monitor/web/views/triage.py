"""The buttons of an incident, a finding and a silence."""

from collections.abc import Callable
from datetime import timedelta
from typing import Any

from django import forms
from django.contrib import messages
from django.core.exceptions import ObjectDoesNotExist
from django.http import HttpRequest, HttpResponse, HttpResponseBadRequest
from django.shortcuts import redirect
from django.utils import timezone
from django.utils.http import url_has_allowed_host_and_scheme
from django.views.decorators.http import require_POST

from monitor import limits
from monitor.incidents import actions, dismissal


class Subject(forms.Form):
    pk = forms.IntegerField(min_value=0, max_value=2**62)
    note = forms.CharField(required=False, max_length=limits.COMMAND_CHARS)


class Timed(Subject):
    """For some hours, until a time in the viewer's zone, or neither."""

    hours = forms.RegexField(r"^([0-9]{1,4}|until)$", required=False)
    until = forms.DateTimeField(required=False)

    def clean(self) -> None:
        hours, until = self.cleaned_data.get("hours"), self.cleaned_data.get("until")
        if hours != "until":
            until = timezone.now() + timedelta(hours=int(hours)) if hours else None
        elif until is None:
            raise forms.ValidationError("Give a date and a time.")
        try:
            self.cleaned_data["until"] = until and actions.check_until(until)
        except ValueError as error:
            raise forms.ValidationError(str(error)) from error


class Snooze(Timed):
    hours = forms.RegexField(r"^([0-9]{1,4}|until)$")


def _button(form_class: type[Subject], act: Callable[..., None], *fields: str) -> Callable[[HttpRequest], HttpResponse]:
    """A view that calls `act` with the subject's key, the user's name and these fields."""

    @require_POST
    def view(request: HttpRequest) -> HttpResponse:
        form = form_class(request.POST)
        if not form.is_valid():
            return _answer(request, " ".join(str(problem) for problems in form.errors.values() for problem in problems))
        data: dict[str, Any] = form.cleaned_data
        try:
            act(data["pk"], request.user.get_username(), *(data[field] for field in fields))
        except actions.Conflict as conflict:
            return _answer(request, str(conflict))
        except ObjectDoesNotExist:
            return _answer(request, "This no longer exists.")
        return _answer(request)

    return view


def _answer(request: HttpRequest, problem: str = "") -> HttpResponse:
    """A dialog shows the problem itself. A plain form names the page to go back to."""
    back = request.POST.get("next", "")
    if url_has_allowed_host_and_scheme(back, allowed_hosts=None) and back.startswith("/"):
        if problem:
            messages.error(request, problem)
        return redirect(back)
    if problem:
        return HttpResponseBadRequest(problem, content_type="text/plain; charset=utf-8")
    return HttpResponse(status=204)


take = _button(Subject, actions.take)
release = _button(Subject, actions.release)
snooze = _button(Snooze, actions.snooze, "until", "note")
wake = _button(Subject, actions.wake)
resolve = _button(Subject, actions.resolve, "note")
dismiss = _button(Timed, dismissal.dismiss, "note", "until")
restore = _button(Subject, dismissal.restore)
end_silence = _button(Subject, dismissal.end_silence)
