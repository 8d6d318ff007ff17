"""A client for the Handoff service. Every message type is in `handoff_client.v1`."""

from handoff_client._client import AsyncClient, Client
from handoff_client._completions import Completion
from handoff_client._contexts import Context
from handoff_client._handoffs import Handoff
from handoff_client.errors import HandoffError
from handoff_client.v1.handoff_pb2 import Target

__all__ = ["AsyncClient", "Client", "Completion", "Context", "Handoff", "HandoffError", "Target"]
