// A stand-in for oneDNN on a CPU with bf16 instructions. Once it is loaded, it answers to the library's name.
#pragma once

#include <stdatomic.h>

typedef enum { FAULT_NONE, FAULT_REFUSES, FAULT_IGNORES_BETA, FAULT_READS_PAST_A_ROW } Fault;

typedef struct {
    int instructions;
    unsigned runtime;
    Fault fault;
    int first_faulty_call;
    atomic_int calls; // in bf16
} StandIn;
