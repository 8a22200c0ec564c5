"""The dialog that erases a trace."""

from django import forms
from django.http import HttpRequest, HttpResponse
from django.views.decorators.http import require_POST

from monitor.accounts.roles import Role
from monitor.retention import erasure
from monitor.web.access import needs
from monitor.web.views.commands import CommandForm, problems, refusal


class EraseForm(CommandForm):
    descendants = forms.BooleanField(required=False)


@needs(Role.ADMIN)
@require_POST
def erase(request: HttpRequest) -> HttpResponse:
    form = EraseForm(request.POST)
    if not form.is_valid():
        return refusal(problems(form))
    asked = form.cleaned_data
    erasure.erase(asked["trace"], request.user.get_username(), asked["reason"], with_descendants=asked["descendants"])
    return HttpResponse(status=204)
