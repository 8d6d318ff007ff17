"""Every call that the two clients offer."""

from handoff_client import _completions, _contexts, _handoffs, _threads
from handoff_client._binding import Call, Scope
from handoff_client._rpcs import of_thread, paged, streamed, unary, unwrapped
from handoff_client.v1 import context_pb2 as contexts
from handoff_client.v1 import handoff_pb2 as handoffs
from handoff_client.v1 import knowledge_pb2 as knowledge
from handoff_client.v1 import read_pb2 as reads
from handoff_client.v1 import summaries_pb2 as summaries
from handoff_client.v1 import threads_pb2 as threads


class Calls:
    """The methods of both clients. Each is blocking on `Client`, and asynchronous on `AsyncClient`."""

    create_thread = unwrapped(threads.CreateThreadRequest, threads.CreateThreadResponse, lambda r: r.thread)
    get_thread = unary(of_thread(threads.GetThreadRequest), threads.GetThreadResponse)
    list_threads = paged(threads.ListThreadsRequest, threads.ListThreadsResponse, lambda r: r.threads)
    delete_thread = unary(of_thread(threads.DeleteThreadRequest), threads.DeleteThreadResponse)
    erase_item = unary(of_thread(threads.EraseItemRequest), threads.EraseItemResponse)
    append = _threads.appending(of_thread(threads.AppendRequest))
    record = Call(_threads.record)
    list_items = paged(of_thread(threads.ListItemsRequest), threads.ListItemsResponse, lambda r: r.items)
    fork_thread = unwrapped(of_thread(threads.ForkThreadRequest), threads.ForkThreadResponse, lambda r: r.thread)
    merge_back = unary(of_thread(threads.MergeBackRequest), threads.MergeBackResponse)
    roll_back = unary(of_thread(threads.RollBackRequest), threads.RollBackResponse)
    import_log = Call(_threads.import_log)
    export_thread = Call(_threads.export_thread)

    hand_off = Scope(_handoffs.hand_off)
    prepare_handoff = Call(_handoffs.prepare_handoff)
    record_delivery = unary(of_thread(handoffs.RecordDeliveryRequest), handoffs.RecordDeliveryResponse)
    get_handoff = unwrapped(of_thread(handoffs.GetHandoffRequest), handoffs.GetHandoffResponse, lambda r: r.handoff)
    list_handoffs = paged(of_thread(handoffs.ListHandoffsRequest), handoffs.ListHandoffsResponse, lambda r: r.handoffs)
    classify_error = Call(_handoffs.classify_error)

    thread_read = unary(of_thread(reads.ThreadReadRequest), reads.ThreadReadResponse)
    read_item = Call(_threads.read_item)
    thread_search = unary(of_thread(reads.ThreadSearchRequest), reads.ThreadSearchResponse)
    answer_tool_call = Call(_handoffs.answer_tool_call)

    complete = Call(_completions.complete)
    prepare_context = Call(_contexts.prepare_context)
    report_usage = Call(_contexts.report_usage)
    report_overflow = Call(_contexts.report_overflow)
    plan_continuation = unary(contexts.PlanContinuationRequest, contexts.PlanContinuationResponse)
    save_checkpoint = unwrapped(
        of_thread(contexts.SaveCheckpointRequest), contexts.SaveCheckpointResponse, lambda r: r.checkpoint
    )
    create_checkpoint = unary(contexts.CreateCheckpointRequest, contexts.CreateCheckpointResponse)
    list_checkpoints = paged(
        of_thread(contexts.ListCheckpointsRequest), contexts.ListCheckpointsResponse, lambda r: r.checkpoints
    )

    compact_thread = streamed(of_thread(summaries.CompactThreadRequest), summaries.CompactThreadResponse)
    cancel_compaction = unary(of_thread(summaries.CancelCompactionRequest), summaries.CancelCompactionResponse)
    list_summaries = paged(
        of_thread(summaries.ListSummariesRequest), summaries.ListSummariesResponse, lambda r: r.summaries
    )
    prune_thread = unary(of_thread(summaries.PruneThreadRequest), summaries.PruneThreadResponse)

    add_entry = unwrapped(knowledge.AddEntryRequest, knowledge.AddEntryResponse, lambda r: r.entry)
    update_entry = unwrapped(knowledge.UpdateEntryRequest, knowledge.UpdateEntryResponse, lambda r: r.entry)
    list_entries = paged(knowledge.ListEntriesRequest, knowledge.ListEntriesResponse, lambda r: r.entries)
    delete_entry = unary(knowledge.DeleteEntryRequest, knowledge.DeleteEntryResponse)
    propose_entry = unwrapped(
        of_thread(knowledge.ProposeEntryRequest), knowledge.ProposeEntryResponse, lambda r: r.entry
    )
    import_entries = unary(knowledge.ImportEntriesRequest, knowledge.ImportEntriesResponse)
    export_entries = unary(knowledge.ExportEntriesRequest, knowledge.ExportEntriesResponse)
    curate_entries = unary(of_thread(knowledge.CurateEntriesRequest), knowledge.CurateEntriesResponse)
