"""The shelves of a thread's own records. Their names are part of the stored format."""

from handoff_service.core.handoff.delivery import Delivery, Rewind
from handoff_service.core.thread.model import Attempt, ProviderThread, ProviderTurn, Run
from handoff_service.store.records import RecordType

RUNS = RecordType("run", Run, lambda run: run.run_id, sequence=lambda run: run.ordinal)
ATTEMPTS = RecordType("attempt", Attempt, lambda attempt: attempt.attempt_id)
PROVIDER_THREADS = RecordType("provider_thread", ProviderThread, lambda provider: provider.provider_thread_id)
TURNS = RecordType(
    "turn",
    ProviderTurn,
    lambda turn: turn.turn_id,
    # Only these turns can count as native usage, so only they are filed under their provider thread.
    topic=lambda turn: turn.provider_thread_id if turn.attempt_id and turn.usage else "",
    sequence=lambda turn: round(turn.report_time.timestamp() * 1e6) if turn.report_time else 0,
)
REWINDS = RecordType("rewind", Rewind, lambda rewind: rewind.provider_thread_id)
DELIVERIES = RecordType("handoff", Delivery, lambda it: it.handoff_id, topic=lambda it: it.provider_thread_id)
