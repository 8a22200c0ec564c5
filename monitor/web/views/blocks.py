"""The blocks: those in force, the latest that are over, and the forms that make and lift one."""

from datetime import timedelta
from typing import Any

from django import forms
from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect
from django.utils.http import url_has_allowed_host_and_scheme
from django.views.decorators.http import require_POST, require_safe

from monitor import limits
from monitor.control import blocks
from monitor.models import Block, Trace
from monitor.web.live import render_live
from monitor.web.views.commands import problems, refusal

PAST_BLOCKS = 20


class BlockForm(forms.Form):
    """The target is typed, or else taken from a trace."""

    trace = forms.ModelChoiceField(
        Trace.objects.all(), required=False, error_messages={"invalid_choice": "This trace was removed."}
    )
    only_version = forms.BooleanField(required=False)
    workflow = forms.CharField(required=False, max_length=limits.NAME_CHARS)
    version = forms.CharField(required=False, max_length=limits.NAME_CHARS)
    environment = forms.CharField(required=False, max_length=limits.NAME_CHARS)
    seconds = forms.IntegerField(min_value=1, max_value=limits.BLOCK_SECONDS)
    reason = forms.CharField(required=False, max_length=limits.COMMAND_CHARS)

    def clean(self) -> dict[str, Any]:
        data = self.cleaned_data
        if self.errors:
            return data
        if trace := data["trace"]:
            version = trace.version if data["only_version"] else ""
            data.update(workflow=trace.workflow, version=version, environment=trace.environment)
        if not data["workflow"]:
            raise forms.ValidationError("Name a workflow.")
        # A misspelt block would look like protection and give none.
        seen = Trace.objects.filter(workflow=data["workflow"], environment=data["environment"])
        if not (seen.filter(version=data["version"]) if data["version"] else seen).exists():
            where = f"in the environment “{data['environment']}”" if data["environment"] else "without an environment"
            what = f"“{data['workflow']}”" + (f" version “{data['version']}”" if data["version"] else "")
            raise forms.ValidationError(f"No trace of {what} has been seen {where}. Check the names.")
        return data


@require_safe
def blocks_page(request: HttpRequest) -> HttpResponse:
    over = Block.objects.exclude(pk__in=Block.objects.in_force()).order_by("-pk")[:PAST_BLOCKS]
    past = Block.objects.filter(pk__in=over).counted().order_by("-pk")
    return render_live(request, "blocks.html", {"past": past, "lists_blocks": True})


@require_POST
def block(request: HttpRequest) -> HttpResponse:
    form = BlockForm(request.POST)
    if not form.is_valid():
        return refusal(problems(form))
    data = form.cleaned_data
    target = (data["workflow"], data["version"], data["environment"])
    blocks.block(*target, timedelta(seconds=data["seconds"]), request.user.get_username(), data["reason"])
    return HttpResponse(status=204)


@require_POST
def lift(request: HttpRequest, pk: int) -> HttpResponse:
    lifted = get_object_or_404(Block, pk=pk)
    if blocks.lift(lifted, request.user.get_username()):
        messages.info(request, f"Lifted the block on {lifted}.")
    else:
        messages.info(request, f"That block on {lifted} was already over.")
    back = request.POST.get("next", "")
    return redirect(back if back.startswith("/") and url_has_allowed_host_and_scheme(back, None) else "blocks")
