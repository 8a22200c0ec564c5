from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.template.defaultfilters import pluralize
from django.views.decorators.http import require_POST

from monitor.accounts.roles import Role
from monitor.retention import removal
from monitor.web.access import needs


@needs(Role.ADMIN)
@require_POST
def remove_demo(request: HttpRequest) -> HttpResponse:
    removed = removal.remove_demo(request.user.get_username())
    messages.info(request, f"Removed {removed:,} demo trace{pluralize(removed)}. Start without --demo to get no more.")
    return redirect("history")
