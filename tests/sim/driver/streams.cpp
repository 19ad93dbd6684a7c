// Streams, their capture into graphs, and events.
#include "base/clock.h"
#include "driver/state.h"

using namespace sim;

namespace {

template <class Predicate> bool invalidate_captures(Predicate affected) {
    bool any = false;
    for (auto &entry : driver().streams) {
        Stream &stream = entry.second;
        if (stream.capture && affected(stream, *stream.capture)) any = stream.capture->invalidated = true;
    }
    return any;
}

bool began_here(const Capture &capture) { return pthread_equal(capture.thread, pthread_self()); }
bool is_legacy(const Stream &stream) { return &stream == &stream.context->legacy_stream; }

// The legacy stream waits for all blocking streams, which one that is being captured cannot allow.
CUresult check_legacy_use(const Stream &used) {
    const auto waited_for = [&](const Stream &other, const Capture &) {
        return other.context == used.context && other.blocking;
    };
    if (!is_legacy(used) || !invalidate_captures(waited_for)) return CUDA_SUCCESS;
    return refuse(CUDA_ERROR_STREAM_CAPTURE_IMPLICIT, "the legacy stream is used while a blocking stream is captured");
}

CUresult invalidated_by(const char *function) {
    return refuse(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "%s invalidates a capture in progress", function);
}

CUresult find_event(CUevent handle, Event *&event) {
    event = driver().events.find(handle);
    if (!event) return CUDA_ERROR_INVALID_HANDLE;
    if (event->captured) return refuse(CUDA_ERROR_CAPTURED_EVENT, "the event was last recorded during a capture");
    return CUDA_SUCCESS;
}

} // namespace

CUresult sim::find_stream(CUstream handle, Stream *&stream) {
    const bool legacy = !handle || handle == CU_STREAM_LEGACY;
    stream = legacy ? &current_context()->legacy_stream : driver().streams.find(handle);
    if (stream) return CUDA_SUCCESS;
    return refuse(CUDA_ERROR_INVALID_HANDLE, "%p is not a live stream", static_cast<void *>(handle));
}

CUresult sim::submit(CUstream handle, Work work) {
    Stream *stream = nullptr;
    SIM_TRY(find_stream(handle, stream));
    SIM_TRY(check_legacy_use(*stream));
    if (!stream->capture) return work(*stream);
    if (stream->capture->invalidated) return CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
    stream->capture->graph.nodes.push_back(std::move(work));
    return CUDA_SUCCESS;
}

CUresult sim::forbid_during_capture(const char *function) {
    const auto forbids = [](const Stream &, const Capture &capture) {
        return began_here(capture) ? capture.mode != CU_STREAM_CAPTURE_MODE_RELAXED
                                   : capture.mode == CU_STREAM_CAPTURE_MODE_GLOBAL;
    };
    return invalidate_captures(forbids) ? invalidated_by(function) : CUDA_SUCCESS;
}

void sim::end_all_chains() {
    current_context()->legacy_stream.end_chain();
    for (auto &entry : driver().streams)
        if (entry.second.context == current_context()) entry.second.end_chain();
}

CUresult cuStreamCreate(CUstream *handle, unsigned flags) {
    return call(__func__, Needs::context, [&] {
        if (!handle || flags > CU_STREAM_NON_BLOCKING) return CUDA_ERROR_INVALID_VALUE;
        return give(handle, driver().streams.add({current_context(), flags == CU_STREAM_DEFAULT, {}, {}}));
    });
}

CUresult cuStreamDestroy(CUstream handle) {
    return call(__func__, Needs::initialisation, [&] { return driver().streams.remove(handle); });
}

CUresult cuStreamSynchronize(CUstream handle) {
    return call(__func__, Needs::context, [&] {
        Stream *stream = nullptr;
        SIM_TRY(find_stream(handle, stream));
        SIM_TRY(check_legacy_use(*stream));
        if (invalidate_captures([&](const Stream &other, const Capture &) { return &other == stream; }))
            return invalidated_by("cuStreamSynchronize");
        SIM_TRY(forbid_during_capture("cuStreamSynchronize"));
        stream->end_chain();
        return CUDA_SUCCESS;
    });
}

CUresult cuCtxSynchronize(void) {
    return call(__func__, Needs::context, [&] {
        if (invalidate_captures(
                [](const Stream &stream, const Capture &) { return stream.context == current_context(); }))
            return invalidated_by("cuCtxSynchronize");
        end_all_chains();
        return CUDA_SUCCESS;
    });
}

CUresult cuStreamBeginCapture(CUstream handle, CUstreamCaptureMode mode) {
    return call(__func__, Needs::context, [&] {
        Stream *stream = nullptr;
        SIM_TRY(find_stream(handle, stream));
        if (is_legacy(*stream))
            return refuse(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "the legacy stream cannot be captured");
        if (stream->capture) return CUDA_ERROR_ILLEGAL_STATE;
        stream->capture = Capture{{stream->context, {}}, mode, pthread_self(), false};
        return CUDA_SUCCESS;
    });
}

CUresult cuStreamIsCapturing(CUstream handle, CUstreamCaptureStatus *status) {
    return call(__func__, Needs::context, [&] {
        Stream *stream = nullptr;
        SIM_TRY(find_stream(handle, stream));
        if (!stream->capture) return give(status, CU_STREAM_CAPTURE_STATUS_NONE);
        return give(status, stream->capture->invalidated ? CU_STREAM_CAPTURE_STATUS_INVALIDATED
                                                         : CU_STREAM_CAPTURE_STATUS_ACTIVE);
    });
}

CUresult cuStreamEndCapture(CUstream handle, CUgraph *graph) {
    return call(__func__, Needs::context, [&] {
        Stream *stream = nullptr;
        SIM_TRY(find_stream(handle, stream));
        SIM_TRY(give(graph, nullptr));
        if (!stream->capture) return CUDA_ERROR_ILLEGAL_STATE;
        if (stream->capture->mode != CU_STREAM_CAPTURE_MODE_RELAXED && !began_here(*stream->capture))
            return CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD;
        Capture capture = std::move(*stream->capture);
        stream->capture.reset();
        if (capture.invalidated) return CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
        return give(graph, driver().graphs.add(std::move(capture.graph)));
    });
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec *executable, CUgraph handle, unsigned long long) {
    return call(__func__, Needs::context, [&] {
        const Graph *graph = driver().graphs.find(handle);
        if (!executable || !graph) return CUDA_ERROR_INVALID_VALUE;
        return give(executable, driver().executables.add(*graph));
    });
}

// Kernels overlap inside a graph, and not across its ends.
CUresult cuGraphLaunch(CUgraphExec executable, CUstream handle) {
    return call(__func__, Needs::context, [&] {
        const Graph *found = driver().executables.find(executable);
        if (!found) return CUDA_ERROR_INVALID_VALUE;
        return submit(handle, [graph = *found](Stream &stream) {
            stream.end_chain();
            Stream inside{graph.context, false, {}, {}};
            for (const Work &node : graph.nodes)
                if (!driver().sticky_error) SIM_TRY(node(inside));
            return CUDA_SUCCESS;
        });
    });
}

CUresult cuGraphExecDestroy(CUgraphExec executable) {
    return call(__func__, Needs::initialisation, [&] { return driver().executables.remove(executable); });
}

CUresult cuGraphDestroy(CUgraph graph) {
    return call(__func__, Needs::initialisation, [&] { return driver().graphs.remove(graph); });
}

CUresult cuEventCreate(CUevent *handle, unsigned flags) {
    return call(__func__, Needs::context, [&] {
        if (!handle) return CUDA_ERROR_INVALID_VALUE;
        return give(handle, driver().events.add({current_context(), !(flags & CU_EVENT_DISABLE_TIMING), false, {}}));
    });
}

CUresult cuEventDestroy(CUevent handle) {
    return call(__func__, Needs::initialisation, [&] { return driver().events.remove(handle); });
}

// In a capture an event only marks a dependency, and a replay does not record it.
CUresult cuEventRecord(CUevent handle, CUstream stream_handle) {
    return call(__func__, Needs::context, [&] {
        Stream *stream = nullptr;
        SIM_TRY(find_stream(stream_handle, stream));
        SIM_TRY(check_legacy_use(*stream));
        Event *event = driver().events.find(handle);
        if (!event || event->context != stream->context) return CUDA_ERROR_INVALID_HANDLE;
        event->captured = stream->capture.has_value();
        event->seconds = qk_seconds();
        return CUDA_SUCCESS;
    });
}

CUresult cuEventElapsedTime(float *milliseconds, CUevent start_handle, CUevent end_handle) {
    return call(__func__, Needs::context, [&] {
        Event *start = nullptr, *end = nullptr;
        SIM_TRY(find_event(start_handle, start));
        SIM_TRY(find_event(end_handle, end));
        if (!start->timed || !end->timed || !start->seconds || !end->seconds) return CUDA_ERROR_INVALID_HANDLE;
        return give(milliseconds, (*end->seconds - *start->seconds) * 1000);
    });
}
