// What a process has asked of the simulated driver.
#pragma once

#include <stdint.h>

typedef struct {
    int64_t launches; // of kernels, matmuls, memsets and collectives, but not those inside a graph
    int64_t graph_launches;
    int64_t dependent_launches;       // queued or captured
    int64_t waits;                    // blocking ones, and polls that find a stream idle
    int64_t pageable_copies;          // which may block
    int64_t bytes_to_host;            // by copies
    int64_t collective_bytes;         // that ranks give to NCCL, again at each launch of a graph
    int64_t bytes_beside;             // that go to a device while another of its streams has work
    int64_t kernels_amid_collectives; // launched when only some ranks of the process have issued one
    int64_t cudnn_plans;              // that were built
    int64_t cudnn_objects;            // handles and descriptors created, less those destroyed
} SimCounts;

// For a test that links counts.c: those since the last call. The devices must be idle.
SimCounts take_sim_counts(void);
