// What streams, events and captures know of each other.
#pragma once

#include "tests/gpusim/driver/sim.h"

typedef struct Operation Operation;

struct CUstream_st {
    Handle handle;
    CUstream older;
    bool advancing;
    uint64_t issued, done, turn, time;
    uint64_t polled; // how many operations it had been given at the last poll
    Overlap overlap;
    Operation *head, *tail;
    CUgraph capture;
    int lane; // its number in the capture
};

struct CUevent_st {
    Handle handle;
    bool timed, recorded;
    Marker marker;
    CUgraph capture; // if it was last recorded in one
    int node;
};

// stream.c
CUstream sim_new_stream(CUcontext context);
Marker sim_end_of(CUstream stream);
bool sim_is_past(Marker marker);
void sim_issue_wait(CUstream stream, Marker marker);
CUresult sim_wait_for(Marker marker);
// The first poll of new work finds it unfinished, and later ones run it.
CUresult sim_poll(Marker marker);

// capture.c
// Spoils a capture, as any illegal call does, and returns the status.
CUresult sim_spoil_capture(CUgraph capture, CUresult status, const char *reason);
CUresult sim_capture_work(CUstream stream, const Work *work);
CUresult sim_capture_record(CUstream stream, CUevent event);
// Each launch of the graph records the event.
CUresult sim_capture_external_record(CUstream stream, CUevent event);
CUresult sim_capture_wait(CUstream stream, CUevent event);
