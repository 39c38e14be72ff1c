// Stream capture and graphs. Each captured stream is a lane, and a launch replays the lanes onto streams
// of their own, so that a graph is as lazy as the calls that it was made from.
#include "tests/gpusim/driver/stream.h"

#include <pthread.h>
#include <stdlib.h>

enum { MAX_LANES = 16, NO_NODE = -1 };

// How much of each lane's work comes before a point.
typedef struct {
    int work[MAX_LANES];
} Clock;

// Work, a wait for an earlier node, or else the place of an event.
typedef struct {
    int lane, awaited;
    Work *work;
    Clock clock;
    CUevent external; // or NULL
} Node;

struct CUgraph_st {
    Handle handle;
    CUgraph next_open;
    CUstreamCaptureMode mode;
    pthread_t thread;
    bool open, spoiled;
    int lane_count, node_count;
    CUstream streams[MAX_LANES];
    Clock clocks[MAX_LANES];
    Node *nodes;
};

struct CUgraphExec_st {
    Handle handle;
    CUgraph graph; // outlives its destruction, like every handle
    CUstream lanes[MAX_LANES];
    Marker *node_ends, last_launch;
};

static CUgraph open_captures;
static _Thread_local CUstreamCaptureMode thread_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;

CUresult sim_spoil_capture(CUgraph capture, CUresult status, const char *reason) {
    sim_report("%s during a stream capture", reason);
    capture->spoiled = true;
    return status;
}

CUresult sim_check_unsafe_call(void) {
    if (thread_mode == CU_STREAM_CAPTURE_MODE_RELAXED)
        return CUDA_SUCCESS;
    for (CUgraph capture = open_captures; capture; capture = capture->next_open) {
        bool forbids = pthread_equal(capture->thread, pthread_self())
                           ? capture->mode != CU_STREAM_CAPTURE_MODE_RELAXED
                           : capture->mode == CU_STREAM_CAPTURE_MODE_GLOBAL && thread_mode == capture->mode;
        if (forbids)
            return sim_spoil_capture(capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
                                     "this call is not allowed");
    }
    return CUDA_SUCCESS;
}

static CUresult add_node(CUstream stream, int awaited, const Work *work) {
    CUgraph graph = stream->capture;
    if (graph->spoiled)
        return CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
    Clock *clock = &graph->clocks[stream->lane];
    for (int lane = 0; awaited != NO_NODE && lane < MAX_LANES; lane++)
        if (clock->work[lane] < graph->nodes[awaited].clock.work[lane])
            clock->work[lane] = graph->nodes[awaited].clock.work[lane];
    Work *copy = NULL;
    if (work) {
        copy = sim_copy(work, work->bytes);
        copy->captured = true;
        clock->work[stream->lane]++;
    }
    graph->nodes = sim_resize(graph->nodes, (graph->node_count + 1) * sizeof(Node));
    graph->nodes[graph->node_count++] = (Node){stream->lane, awaited, copy, *clock, NULL};
    return CUDA_SUCCESS;
}

static CUresult add_lane(CUgraph graph, CUstream stream) {
    REQUIRE(graph->lane_count < MAX_LANES && stream->handle.context == graph->handle.context,
            CUDA_ERROR_NOT_SUPPORTED, "a capture of several devices or over %d streams is not modelled",
            MAX_LANES);
    stream->capture = graph;
    stream->lane = graph->lane_count++;
    graph->streams[stream->lane] = stream;
    return CUDA_SUCCESS;
}

CUresult sim_capture_work(CUstream stream, const Work *work) {
    return add_node(stream, NO_NODE, work);
}

CUresult sim_capture_record(CUstream stream, CUevent event) {
    event->node = stream->capture->node_count;
    return add_node(stream, NO_NODE, NULL);
}

// It is a node, so its stream must be joined after it.
CUresult sim_capture_external_record(CUstream stream, CUevent event) {
    CUgraph graph = stream->capture;
    graph->clocks[stream->lane].work[stream->lane]++;
    PASS_ON(add_node(stream, NO_NODE, NULL));
    graph->nodes[graph->node_count - 1].external = event;
    return CUDA_SUCCESS;
}

static void add_holds(CUgraph graph, int change) {
    for (const Node *node = graph->nodes; node && node < graph->nodes + graph->node_count; node++)
        if (node->work && node->work->graph_holds)
            *node->work->graph_holds += change;
}

CUresult sim_capture_wait(CUstream stream, CUevent event) {
    if (!event->recorded)
        return CUDA_SUCCESS;
    if (!event->capture)
        return sim_spoil_capture(stream->capture, CUDA_ERROR_STREAM_CAPTURE_ISOLATION,
                                 "the stream waits for an event from outside");
    REQUIRE(event->capture->open, CUDA_ERROR_CAPTURED_EVENT, "the event belongs to a capture that has ended");
    if (!stream->capture)
        PASS_ON(add_lane(event->capture, stream));
    if (stream->capture != event->capture)
        return sim_spoil_capture(stream->capture, CUDA_ERROR_STREAM_CAPTURE_MERGE,
                                 "the stream waits for another capture");
    return add_node(stream, event->node, NULL);
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode) {
    DEVICE_CALL(0);
    REQUIRE(*mode <= CU_STREAM_CAPTURE_MODE_RELAXED, CUDA_ERROR_INVALID_VALUE, "mode %d is invalid", *mode);
    CUstreamCaptureMode previous = thread_mode;
    thread_mode = *mode;
    *mode = previous;
    return CUDA_SUCCESS;
}

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode mode) {
    STREAM_CALL(stream);
    REQUIRE(mode <= CU_STREAM_CAPTURE_MODE_RELAXED, CUDA_ERROR_INVALID_VALUE, "mode %d is invalid", mode);
    REQUIRE(!stream->capture, CUDA_ERROR_ILLEGAL_STATE, "the stream is being captured already");
    CUgraph graph = sim_new_handle("graph", sizeof *graph, sim_current);
    PASS_ON(add_lane(graph, stream));
    graph->mode = mode;
    graph->thread = pthread_self();
    graph->open = true;
    graph->next_open = open_captures;
    open_captures = graph;
    return CUDA_SUCCESS;
}

static void close_capture(CUgraph graph) {
    CUgraph *link = &open_captures;
    while (*link != graph)
        link = &(*link)->next_open;
    *link = graph->next_open;
    graph->open = false;
    for (int lane = 0; lane < graph->lane_count; lane++)
        graph->streams[lane]->capture = NULL;
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph *result) {
    STREAM_CALL(stream);
    *result = NULL;
    CUgraph graph = stream->capture;
    REQUIRE(graph, CUDA_ERROR_ILLEGAL_STATE, "the stream is not being captured");
    REQUIRE(!stream->lane, CUDA_ERROR_STREAM_CAPTURE_UNMATCHED, "the capture began on another stream");
    REQUIRE(graph->mode == CU_STREAM_CAPTURE_MODE_RELAXED || pthread_equal(graph->thread, pthread_self()),
            CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD, "the capture began on another thread");
    close_capture(graph);
    REQUIRE(!graph->spoiled, CUDA_ERROR_STREAM_CAPTURE_INVALIDATED, "an illegal call spoiled the capture");
    for (int lane = 1; lane < graph->lane_count; lane++)
        REQUIRE(graph->clocks[0].work[lane] == graph->clocks[lane].work[lane],
                CUDA_ERROR_STREAM_CAPTURE_UNJOINED, "a forked stream was not joined");
    add_holds(graph, 1);
    *result = graph;
    return CUDA_SUCCESS;
}

CUresult cuGraphInstantiate(CUgraphExec *result, CUgraph graph, unsigned long long flags) {
    CONTEXT_CALL;
    PASS_ON(sim_check_own_handle(graph, "graph"));
    REQUIRE(!flags, CUDA_ERROR_NOT_SUPPORTED, "flags %#llx are not modelled", flags);
    CUgraphExec executable = sim_new_handle("executable graph", sizeof *executable, sim_current);
    executable->graph = graph;
    executable->node_ends = sim_resize(NULL, (graph->node_count + 1) * sizeof(Marker));
    for (int lane = 1; lane < graph->lane_count; lane++)
        executable->lanes[lane] = sim_new_stream(sim_current);
    add_holds(graph, 1);
    *result = executable;
    return CUDA_SUCCESS;
}

CUresult cuGraphLaunch(CUgraphExec executable, CUstream stream) {
    STREAM_CALL(stream);
    PASS_ON(sim_check_own_handle(executable, "executable graph"));
    if (stream->capture)
        return sim_spoil_capture(stream->capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
                                 "a graph is launched");
    sim_counts.graph_launches++;
    executable->lanes[0] = stream;
    sim_issue_wait(stream, executable->last_launch);
    for (int i = 0; i < executable->graph->node_count; i++) {
        const Node *node = &executable->graph->nodes[i];
        CUstream lane = executable->lanes[node->lane];
        if (node->work)
            PASS_ON(sim_enqueue(lane, node->work));
        if (node->awaited != NO_NODE)
            sim_issue_wait(lane, executable->node_ends[node->awaited]);
        executable->node_ends[i] = sim_end_of(lane);
        if (node->external) {
            PASS_ON(sim_check_handle(node->external, "event"));
            node->external->recorded = true;
            node->external->capture = NULL;
            node->external->marker = sim_end_of(lane);
        }
    }
    executable->last_launch = sim_end_of(stream);
    return CUDA_SUCCESS;
}

CUresult cuGraphDestroy(CUgraph graph) {
    CONTEXT_CALL;
    PASS_ON(sim_destroy_own_handle(graph, "graph"));
    add_holds(graph, -1);
    return CUDA_SUCCESS;
}

CUresult cuGraphExecDestroy(CUgraphExec executable) {
    CONTEXT_CALL;
    PASS_ON(sim_destroy_own_handle(executable, "executable graph"));
    add_holds(executable->graph, -1);
    return CUDA_SUCCESS;
}
