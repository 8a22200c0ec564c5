"""The routes that agents call. They are plain ASGI, ahead of Django: a fleet sends many small requests,
and a Django view would hold a thread for each waiting poll.
"""

from api.agent.app import AgentRoutes

__all__ = ["AgentRoutes"]
